"""A task is one small object that knows its fields, features, head, loss, decoding and metrics."""

from typing import Any

from bert_keras.errors import InputError, check_choice
from bert_keras.tasks.classification import Classification, NextSentence
from bert_keras.tasks.contract import Task
from bert_keras.tasks.embedding import Embedding
from bert_keras.tasks.fill_mask import FillMask
from bert_keras.tasks.multilabel import Multilabel
from bert_keras.tasks.multiple_choice import MultipleChoice
from bert_keras.tasks.question_answering import QuestionAnswering
from bert_keras.tasks.regression import Regression
from bert_keras.tasks.tagging import Tagging

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "regression": Regression,
    "multiple_choice": MultipleChoice,
    "tagging": Tagging,
    "question_answering": QuestionAnswering,
    "embedding": Embedding,
    "fill_mask": FillMask,
    "next_sentence": NextSentence,
}
DEFAULT_TASK = Embedding  # For a checkpoint with no task head.


def task_class(task: Any) -> type[Task]:
    """From a name, a subclass of Task or an instance of one."""
    if isinstance(task, Task):
        return type(task)
    if isinstance(task, type) and issubclass(task, Task):
        return task
    if task == "pretraining":
        raise InputError(
            'The task "pretraining" is for evaluation alone. To train on a corpus, run `bert-keras pretrain`.'
        )
    check_choice("task", str(task), TASKS)
    return TASKS[task]
