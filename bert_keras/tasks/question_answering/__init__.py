"""The span of a context that answers a question, as in SQuAD."""

from bert_keras.tasks.question_answering.task import QuestionAnswering

__all__ = ["QuestionAnswering"]
