"""The networks of the tasks that need more than one pass through the encoder and a head. They import TensorFlow."""
