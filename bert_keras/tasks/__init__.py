"""A task is one small object that knows its fields, features, head, loss, decoding and metrics."""

from bert_keras.tasks.base.registry import BUILT_IN, NEVER_TRAINED, TASKS, TaskLike, task_class
from bert_keras.tasks.base.task import Task
from bert_keras.tasks.classification import Classification, NextSentence
from bert_keras.tasks.embedding import Embedding
from bert_keras.tasks.fill_mask import FillMask
from bert_keras.tasks.generation import Generation
from bert_keras.tasks.multilabel import Multilabel
from bert_keras.tasks.multiple_choice import MultipleChoice
from bert_keras.tasks.question_answering import QuestionAnswering
from bert_keras.tasks.regression import Regression
from bert_keras.tasks.relations import Relations
from bert_keras.tasks.search import Search
from bert_keras.tasks.spans import Spans
from bert_keras.tasks.tagging import Tagging
from bert_keras.tasks.zero_shot import ZeroShot

__all__ = ["BUILT_IN", "TASKS", "TaskLike", "task_class"]

_TRAINED: list[type[Task]] = [Classification, Multilabel, Regression, MultipleChoice, Tagging, QuestionAnswering]
_TRAINED += [Embedding, FillMask, NextSentence, Spans, Relations, Generation]
TASKS |= {task.name: task for task in _TRAINED}
NEVER_TRAINED |= {ZeroShot.name: ZeroShot, Search.name: Search}
