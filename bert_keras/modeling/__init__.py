"""The Keras layers of BERT."""
