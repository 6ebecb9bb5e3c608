"""TensorFlow and Keras, imported on first use. Tasks take them from here, so that `inspect` starts at once."""

from typing import TYPE_CHECKING

import wrapt

if TYPE_CHECKING:
    import keras
    import tensorflow as tf
else:
    keras, tf = wrapt.lazy_import("keras"), wrapt.lazy_import("tensorflow")

__all__ = ["keras", "tf"]
