"""Batch jobs on Apache Beam: a model handler for its `RunInference`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from bert_keras import loading
from bert_keras.errors import InputError
from bert_keras.inference.predictor import Predictor
from bert_keras.settings.options import LoadOptions
from bert_keras.settings.validation import check_names
from bert_keras.system import optional
from bert_keras.system.storage import PathLike

__all__ = ["ModelHandler"]

_inference: Any = optional.imported("apache_beam.ml.inference.base", "beam", "bk.beam")


class ModelHandler(_inference.ModelHandler):
    """Lets `RunInference` answer texts, or dicts of a task's fields. Each result's `inference` is what `predict` gives.

    Args:
        model: Whatever `bk.load` takes. Every worker loads it, so on a cluster it is a URL or a hub name.
        **options: As for `bk.load`.

    Example:
        import apache_beam as beam
        from apache_beam.ml.inference.base import RunInference

        with beam.Pipeline("FnApiRunner") as pipeline:
            texts = pipeline | beam.Create(["A fine film."])
            texts | RunInference(bk.beam.ModelHandler("runs/reviews")) | beam.Map(print)
    """

    def __init__(self, model: PathLike, **options: Unpack[LoadOptions]) -> None:
        check_names({name: value for name, value in options.items() if name not in ("task", "lowercase")}, LoadOptions)
        super().__init__(max_batch_size=1024)  # `predict` sorts that many by length, and makes its own batches.
        self._model, self._options = model, options

    def load_model(self) -> Predictor:
        return loading.load(self._model, **self._options)

    def update_model_path(self, model_path: str | None = None) -> None:
        """Beam calls this when a side input names another model, and then loads that."""
        self._model = model_path or self._model

    def run_inference(
        self, batch: Sequence[str | Mapping[str, Any]], model: Predictor, inference_args: dict[str, Any] | None = None
    ) -> Iterable[Any]:
        if inference_args:
            raise InputError("This handler takes no inference_args. Give the model's settings to ModelHandler.")
        return list(map(_inference.PredictionResult, batch, model.predict(list(batch))))

    def get_metrics_namespace(self) -> str:
        return "bert_keras"
