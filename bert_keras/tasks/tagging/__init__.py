"""A tag for each word, and the entities that the tags spell."""

from bert_keras.tasks.tagging.task import Tagging

__all__ = ["Tagging"]
