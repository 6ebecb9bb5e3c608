"""The bert-keras command. A module per command; none imports TensorFlow until it runs."""
