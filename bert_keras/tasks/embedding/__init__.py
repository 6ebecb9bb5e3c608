"""A vector for a text."""

from bert_keras.tasks.embedding.task import Embedding

__all__ = ["Embedding"]
