"""Text to token ids, in TensorFlow ops."""
