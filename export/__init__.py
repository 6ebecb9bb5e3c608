"""A pipeline as something to ship: a SavedModel, a TFLite file, or a checkpoint for another library."""

from pathlib import Path

from bert_keras.checkpoints import formats
from bert_keras.errors import check_choice
from bert_keras.export.lite import tflite
from bert_keras.export.mediapipe_model import mediapipe
from bert_keras.export.serving import exportable, saved_model
from bert_keras.pipeline import Pipeline
from bert_keras.reporting import log
from bert_keras.storage import PathLike

__all__ = ["checkpoint", "mediapipe", "saved_model", "tflite"]


def checkpoint(pipeline: Pipeline, output: PathLike, format: str = "huggingface") -> Path:
    """Writes the weights, with every head, as "huggingface", "tf1" or "kerashub" into a new or empty folder."""
    check_choice("checkpoint format", format, formats.WRITERS)
    folder = Path(output).expanduser()
    formats.write(exportable(pipeline).checkpoint(), format, folder)
    log.info("The checkpoint is in %s.", folder)
    return folder
