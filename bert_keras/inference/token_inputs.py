"""Answers to rows that a caller has tokenized, which come with no text."""

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.tasks.base.abilities import PreparesTokenIds
from bert_keras.tasks.base.task import Task, Tensors
from bert_keras.text import packing


def features_of_ids(task: Task, inputs: Tensors, vocabulary: Vocabulary) -> Tensors:
    """Each row is its own example."""
    if isinstance(task, PreparesTokenIds):
        return task.features_of_ids(inputs, vocabulary)
    return packing.as_features(inputs)


def decodes_rows(task: Task, vocabulary: Vocabulary) -> bool:
    """A span needs its text, and a choice the other rows. For those, the answer is the head's own outputs."""
    return task.answers_rows_alone and not task.describe_outputs(vocabulary).spans
