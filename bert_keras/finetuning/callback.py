"""The TensorBoard of `finetune`, as a callback for a user's own `fit`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_keras.data.examples import Example
from bert_keras.errors import InputError
from bert_keras.finetuning import monitor
from bert_keras.inference.evaluation import Evaluation
from bert_keras.inference.pipeline import Pipeline
from bert_keras.pretraining.model import BertPretrainer
from bert_keras.settings.options import Data
from bert_keras.system import storage
from bert_keras.system.storage import PathLike
from bert_keras.tasks.base.network import TaskNetwork
from bert_keras.tasks.base.reading import read_labelled
from bert_keras.tasks.classification import Classification
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.training import model_internals
from bert_keras.training.tensorboard import TensorBoardWriter


class TensorBoard(keras.callbacks.Callback):
    """Shows losses, scores, a labelled confusion matrix, PR curves, the worst mistakes, attention and histograms.

    Args:
        log_dir: The folder for the logs. Its name is the run's.
        validation_data: For a pipeline's network, labelled data as for `evaluate`. For a model of your own, `(x, y)`.
            Without it, there are Keras's logs and the weights.
        labels: For a model of your own that has one classifying output, the names of its classes.

    Example:
        model = bk.Pipeline.create("classification", TINY, labels=["bad", "good"])
        model.network.compile(optimizer=bk.create_optimizer(1e-4, steps=10))
        model.network.fit(model.dataset("reviews.csv"), callbacks=[bk.TensorBoard("logs/first", "reviews.csv")])
    """

    def __init__(self, log_dir: PathLike, validation_data: Data | None = None, labels: Sequence[str] = ()) -> None:
        super().__init__()
        self._folder, self._data, self._labels = storage.local(log_dir), validation_data, tuple(labels)
        self._writer = TensorBoardWriter(self._folder)

    def on_train_begin(self, logs: Any = None) -> None:
        self._monitor, self._scores = None, dict[str, float]()
        model, data = self.model, self._data
        if data is not None and isinstance(model, TaskNetwork) and model.vocabulary:
            examples = read_labelled(model.task, data, {})
            self._monitor = monitor.Monitor(Pipeline(Tokenizer(model.vocabulary), model), examples)
        elif data is not None and not (isinstance(data, tuple) and len(data) == 2):
            raise InputError(f"validation_data is a {type(data).__name__}. For {model.name}, pass a tuple (x, y).")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        step, writer, model = int(self.model.optimizer.iterations), self._writer, self.model
        numbers = {name: float(value) for name, value in (logs or {}).items() if not np.ndim(value)}
        writer.scalars("train", {name: v for name, v in numbers.items() if not name.startswith("val_")}, step)
        self._scores = {name.removeprefix("val_"): v for name, v in numbers.items() if name.startswith("val_")}
        if self._monitor:
            found = self._monitor.scores(step, writer, wants_loss="loss" not in self._scores)
            self._monitor.show_internals(step, writer)
        elif isinstance(self._data, tuple):
            found = self._show_own_model(*self._data, step=step)
        else:
            found = {}
            writer.histograms("weights", ((weight.path, weight.numpy()) for weight in model.trainable_weights), step)
        writer.scalars("validation", {name: v for name, v in self._scores.items() if name not in found}, step)
        self._scores |= found

    def on_train_end(self, logs: Any = None) -> None:
        """It scores the model again, since a callback before it may have put the best weights back."""
        step, silent = int(self.model.optimizer.iterations), TensorBoardWriter(None)
        scores = self._monitor.scores(step, silent) if self._monitor else self._scores
        if self._monitor:
            monitor.show_details(self._writer, self._monitor.latest, step)
        settings = {"optimizer": type(self.model.optimizer).__name__, "epochs": (self.params or {}).get("epochs")}
        task_settings = self.model.task.settings() if self._monitor else {}
        self._writer.result(self._folder, settings | task_settings, scores)

    def _show_own_model(self, x: Any, y: Any, *, step: int) -> dict[str, float]:
        model, writer = self.model, self._writer
        if isinstance(model, BertPretrainer):
            model_internals.show_histograms(writer, model, model_internals.loss_on(model, (x, y)), step)
            return {}
        x = _as_tensors(x, are_several=len(getattr(model, "inputs", ())) > 1)
        y = _as_tensors(y, are_several=len(getattr(model, "outputs", ())) > 1)
        few_x, few_y = tf.nest.map_structure(lambda values: values[:4], (x, y))
        model_internals.show_histograms(
            writer, model, lambda: model.compute_loss(few_x, few_y, model(few_x), training=False), step
        )
        if not self._labels:
            return {}
        evaluation = self._as_classifier(x, y)
        writer.scalars("validation", evaluation.numbers(per_label=True), step)
        monitor.show_details(writer, evaluation, step)
        return evaluation.numbers()

    def _as_classifier(self, x: Any, y: Any) -> Evaluation:
        scores, gold = self._probabilities(x), np.asarray(tf.nest.flatten(y)[0])
        gold = gold.argmax(1) if gold.shape == scores.shape else gold.ravel().astype(int)
        columns = [one.numpy().ravel() for one in tf.nest.flatten(x) if one.dtype == tf.string]
        examples = []
        for row, label_id in enumerate(gold):
            text = " | ".join(column[row].decode(errors="replace") for column in columns)
            examples.append(Example({"text": text, "label": self._labels[label_id], "row": row}, f"Example {row + 1}"))

        def predict(part: Sequence[Any]) -> list[dict[str, Any]]:
            rows = (dict(zip(self._labels, scores[example["row"]].tolist(), strict=True)) for example in part)
            return [{"label": max(row, key=row.__getitem__), "score": max(row.values()), "scores": row} for row in rows]

        return Evaluation(Classification(labels=self._labels), examples, predict, monitor.SHOWN_MISTAKES)

    def _probabilities(self, x: Any) -> np.ndarray:
        """[examples, labels], whether the model gives those, logits, or one number for the second of two labels."""
        outputs = keras.tree.flatten(self.model.predict(x, verbose=0))
        scores = np.asarray(outputs[0], float)
        if len(outputs) > 1 or scores.ndim != 2 or max(scores.shape[1], 2) != len(self._labels):
            raise InputError(
                f"{self.model.name} does not have one output with a score for each of the labels. Leave them out."
            )
        if scores.shape[1] == 1:
            second = scores if 0 <= scores.min() <= scores.max() <= 1 else tf.sigmoid(scores).numpy()
            return np.hstack([1 - second, second])
        are_logits = scores.min() < 0 or not np.allclose(scores.sum(1), 1, atol=0.01)
        return tf.nn.softmax(scores).numpy() if are_logits else scores


def _as_tensors(values: Any, are_several: bool) -> Any:
    if isinstance(values, dict):
        return {name: _as_tensors(one, False) for name, one in values.items()}
    return [_as_tensors(one, False) for one in values] if are_several else tf.constant(np.asarray(values).tolist())
