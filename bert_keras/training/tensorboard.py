"""What a run shows in TensorBoard."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError


class TensorBoardWriter:
    """Two runs to TensorBoard, "train" and "validation". With no folder it writes nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._writers: dict[str, Any] = {}

    @contextlib.contextmanager
    def writing(self, run: str) -> Iterator[None]:
        try:
            if run not in self._writers:
                self._writers[run] = (
                    tf.summary.create_file_writer(str(self.folder / run))
                    if self.folder
                    else tf.summary.create_noop_writer()
                )
            with self._writers[run].as_default():
                yield
            self._writers[run].flush()
        except (tf.errors.OpError, OSError) as error:
            raise InputError(
                f"The logs in {self.folder} could not be written, most likely because the disk is full. The last "
                "checkpoint is whole. Free some space, and run the same command to resume."
            ) from error

    def scalars(self, run: str, values: Mapping[str, float], step: int) -> None:
        with self.writing(run):
            for name, value in values.items():
                tf.summary.scalar(name, value, step)

    def table(self, name: str, rows: Sequence[Sequence[object]], step: int) -> None:
        """The first row is the header."""
        lines = ["| " + " | ".join(_as_plain_text(str(cell)) for cell in row) + " |" for row in rows]
        lines.insert(1, "|" + "---|" * len(rows[0]))
        with self.writing("validation"):
            tf.summary.text(name, "\n".join(lines), step)

    def heatmaps(self, name: str, values: np.ndarray, step: int, description: str) -> None:
        """[pictures, height, width], from 0 (white) to 1 (blue)."""
        zoom = max(256 // max(values.shape[1:]), 1)
        values = values.repeat(zoom, 1).repeat(zoom, 2)
        with self.writing("validation"):
            pictures = 1 - values[..., None] * np.array([0.97, 0.8, 0.55])
            tf.summary.image(name, pictures.astype(np.float32), step, len(pictures), description)

    def picture(self, name: str, pixels: np.ndarray, step: int) -> None:
        with self.writing("validation"):
            tf.summary.image(name, pixels[None], step)

    def hyperparameters(self, settings: Mapping[str, Any]) -> None:
        from tensorboard.plugins.hparams import api as hparams

        with self.writing("validation"):
            hparams.hparams({k: v if isinstance(v, int | float) else str(v) for k, v in settings.items()})

    def projector(self, vectors: np.ndarray, names: Sequence[str]) -> None:
        from tensorboard.plugins import projector

        if not self.folder:
            return
        with self.writing("validation"):
            # The projector skips blank lines, which would shift every later name.
            visible = (name if name.isprintable() and name.strip() else ascii(name) for name in names)
            (self.folder / "tokens.tsv").write_text("\n".join(visible) + "\n", encoding="utf-8")
            np.savetxt(self.folder / "vectors.tsv", vectors[: len(names)], "%.4g", "\t")
            config = projector.ProjectorConfig()
            config.embeddings.add(tensor_name="tokens", tensor_path="vectors.tsv", metadata_path="tokens.tsv")
            projector.visualize_embeddings(str(self.folder), config)


def _as_plain_text(text: str) -> str:
    """TensorBoard renders Markdown and HTML, and a user's text has to stay text."""
    return re.sub(r"[^\w\s]|_", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))
