"""What the package asks of its process: files, logging, and the settings of TensorFlow and Keras."""
