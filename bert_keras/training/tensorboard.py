"""What a run shows in TensorBoard."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError
from bert_keras.training import heatmaps

_SAMPLED_VALUES = 10_000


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

    def heatmaps(
        self,
        name: str,
        maps: Mapping[str, np.ndarray],
        labels: Sequence[str],
        axes: tuple[str, str, str],
        step: int,
        counts: np.ndarray | None = None,
    ) -> None:
        """By title, square matrices of numbers from 0 to 1. `axes` name the rows, the columns and the shades."""
        self.picture(name, heatmaps.draw(maps, labels, axes, counts), step)

    def histograms(self, name: str, values: Iterable[tuple[str, Any]], step: int) -> None:
        """One for each layer of a model, of an even sample of the values under each weight's path."""
        samples: dict[str, list[np.ndarray]] = {}
        for path, tensor in values:
            flat = np.asarray(tensor, np.float32).ravel()
            layer = re.sub(r"^bert_encoder\w*/", "", path).partition("/")[0]
            samples.setdefault(layer, []).append(flat[:: flat.size // _SAMPLED_VALUES + 1])
        with self.writing("train"):
            for layer, parts in samples.items():
                sample = np.concatenate(parts)
                if np.isfinite(sample).all():
                    tf.summary.histogram(f"{name}/{layer}", sample, step)

    def precision_recall(self, name: str, counts: np.ndarray, misses: int, step: int) -> None:
        """`counts` is [false or true, bin of the probability]. `misses` are true, and found at no threshold."""
        from tensorboard.plugins.pr_curve import metadata

        wrong, hits = counts[:, ::-1].cumsum(1)[:, ::-1]
        true = hits[0] + misses
        precision, recall = hits / np.maximum(hits + wrong, 1), hits / max(true, 1)
        curve = np.stack([hits, wrong, wrong[0] - wrong, true - hits, precision, recall]).astype(np.float32)
        described = metadata.create_summary_metadata(name, "", counts.shape[1])
        with self.writing("validation"):
            tf.summary.write(f"precision_recall/{name}", curve, step, described)

    def picture(self, name: str, pixels: np.ndarray, step: int) -> None:
        with self.writing("validation"):
            tf.summary.image(name, pixels[None], step)

    def result(self, run: Path, settings: Mapping[str, Any], scores: Mapping[str, float]) -> None:
        """The run's row in the HParams tab. It is a run of its own, so that it shows the kept model and no other."""
        from tensorboard.plugins.hparams import api as hparams

        if self.folder:
            remove_events(self.folder / "kept")  # Of the run before it was extended.
        plain = {
            key: v if isinstance(v, int | float) else str(v)
            for key, v in settings.items()
            if key.isidentifier() and v is not None
        }
        with self.writing("kept"):
            # Rows of one id are averaged, and runs under different parents may well have the same name.
            hparams.hparams(plain, trial_id=str(run.resolve()))
        self.scalars("kept", {f"kept/{metric}": score for metric, score in scores.items()}, 0)

    def projector(self, vectors: np.ndarray, names: Sequence[str]) -> None:
        from tensorboard.plugins import projector

        if not self.folder:
            return
        with self.writing("validation"):
            # The projector skips blank lines, which would shift every later name.
            visible = (name if name.isprintable() and name.strip() else ascii(name) for name in names)
            folder = self.folder / "validation"  # The projector looks only in folders that have events.
            (folder / "tokens.tsv").write_text("\n".join(visible) + "\n", encoding="utf-8")
            np.savetxt(folder / "vectors.tsv", vectors[: len(names)], "%.4g", "\t")
            config = projector.ProjectorConfig()
            config.embeddings.add(tensor_name="tokens", tensor_path="vectors.tsv", metadata_path="tokens.tsv")
            projector.visualize_embeddings(str(folder), config)


def remove_events(folder: Path) -> None:
    """TensorBoard's files, and none that a user has put beside them."""
    for path in folder.rglob("events.out.tfevents.*"):
        path.unlink()


def _as_plain_text(text: str) -> str:
    """TensorBoard renders Markdown and HTML, and a user's text has to stay text.

    An underscore between two letters is no emphasis, so it can stay as it is.
    """
    return re.sub(r"[^\w\s]|(?<![^\W_])_|_(?![^\W_])", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))
