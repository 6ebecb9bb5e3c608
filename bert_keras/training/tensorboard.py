"""What a run shows in TensorBoard."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError
from bert_keras.system import storage

_MOST_TICKS, _SAMPLED_VALUES = 100, 10_000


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
            for name, value in values.items() if self.folder else ():
                tf.summary.scalar(name, value, step)

    def table(self, name: str, rows: Sequence[Sequence[object]], step: int) -> None:
        """The first row is the header."""
        lines = ["| " + " | ".join(_as_plain_text(str(cell)) for cell in row) + " |" for row in rows]
        lines.insert(1, "|" + "---|" * len(rows[0]))
        with self.writing("validation"):
            tf.summary.text(name, "\n".join(lines), step)

    def heatmaps(self, name: str, values: np.ndarray, labels: Sequence[str], axes: tuple[str, str], step: int) -> None:
        """Square matrices [maps, labels, labels] of numbers from 0 to 1. `axes` say what the rows and columns are.

        A label that the font lacks is drawn as its number. The Text tab has it, since the browser draws that.
        """
        from matplotlib import font_manager
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        drawable = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
        ticks = [label[:24] if all(ord(c) in drawable for c in label) else f"#{n}" for n, label in enumerate(labels, 1)]
        columns = math.ceil(math.sqrt(len(values)))
        rows, side = math.ceil(len(values) / columns), min(3 + len(labels) / 8, 12)
        figure = Figure((side * columns, side * rows), dpi=90, layout="constrained")
        for number, matrix in enumerate(values, 1):
            plot = figure.add_subplot(rows, columns, number, ylabel=axes[0], xlabel=axes[1])
            plot.imshow(matrix, cmap="Blues", vmin=0, vmax=1)
            if len(labels) <= _MOST_TICKS:
                plot.set_xticks(range(len(ticks)), ticks, rotation=90, parse_math=False)
                plot.set_yticks(range(len(ticks)), ticks, parse_math=False)
        (canvas := FigureCanvasAgg(figure)).draw()
        self.picture(name, np.asarray(canvas.buffer_rgba()), step)

    def histograms(self, name: str, values: Iterable[tuple[str, Any]], step: int) -> None:
        """One for each layer of a model, of an even sample of the values under each weight's path."""
        samples: dict[str, list[np.ndarray]] = {}
        for path, tensor in values:
            flat = np.asarray(tensor, np.float32).ravel()
            layer = re.sub(r"^bert_encoder\w*/", "", path).partition("/")[0]
            samples.setdefault(layer, []).append(flat[:: flat.size // _SAMPLED_VALUES + 1])
        with self.writing("train"):
            for layer, parts in samples.items():
                if np.isfinite(sample := np.concatenate(parts)).all():
                    tf.summary.histogram(f"{name}/{layer}", sample, step)

    def precision_recall(self, name: str, counts: np.ndarray, step: int) -> None:
        """`counts` is [false or true, bin of the probability]."""
        from tensorboard.plugins.pr_curve import metadata

        wrong, hits = counts[:, ::-1].cumsum(1)[:, ::-1]
        rates = hits / np.maximum(hits + wrong, 1), hits / max(hits[0], 1)
        curve = np.stack([hits, wrong, wrong[0] - wrong, hits[0] - hits, *rates]).astype(np.float32)
        described = metadata.create_summary_metadata(_as_plain_text(name), "", counts.shape[1])
        with self.writing("validation"):
            tf.summary.write(f"precision_recall/{name}", curve, step, described)

    def picture(self, name: str, pixels: np.ndarray, step: int) -> None:
        with self.writing("validation"):
            tf.summary.image(name, pixels[None], step)

    def result(self, name: str, settings: Mapping[str, Any], scores: Mapping[str, float]) -> None:
        """The run's row in the HParams tab. It is a run of its own, so that it shows the kept model and no other."""
        from tensorboard.plugins.hparams import api as hparams

        if self.folder:
            storage.remove(self.folder / "kept")  # Of the run before it was extended.
        plain = {
            key: v if isinstance(v, int | float) else str(v)
            for key, v in settings.items()
            if key.isidentifier() and v is not None
        }
        with self.writing("kept"):
            hparams.hparams(plain, trial_id=name)
        self.scalars("kept", {f"kept/{metric}": score for metric, score in scores.items()}, 0)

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
