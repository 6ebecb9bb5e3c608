"""What Prometheus reads. It holds counts and times, and never a text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bert_keras_runtime.batching import Arrays
from bert_keras_runtime.outputs import Outputs

_MOST_LABELS, _OTHER_LABELS = 500, "(other)"
_CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
_CHARACTERS = tuple(2**power for power in range(3, 15))


class Traffic:
    """What one model has answered, in which a change of the texts shows."""

    def __init__(self, model_id: str, outputs: Outputs) -> None:
        self._id, self._outputs = model_id, outputs
        self.registry = prometheus.CollectorRegistry()

        def own(kind: Any, name: str, meaning: str, **options: Any) -> Any:
            return kind(f"bert_keras_{name}", meaning, ["model"], registry=self.registry, **options).labels(model_id)

        own(prometheus.Gauge, "model", "The model that is loaded.").set(1)
        self._abstentions = own(prometheus.Counter, "abstentions", "Answers that were marked as abstained.")
        self._cut = own(prometheus.Counter, "cut_inputs", "Inputs that were too long for the model.")
        self._confidence = own(prometheus.Histogram, "confidence", "The answers' scores.", buckets=_CONFIDENCES)
        self._length = own(prometheus.Histogram, "input_characters", "The inputs' lengths.", buckets=_CHARACTERS)
        self._answers = prometheus.Counter(
            "bert_keras_answers", "Answers by label.", ["model", "label"], registry=self.registry
        )
        self._by_label: dict[str, Any] = {}

    def count(self, examples: Sequence[Mapping[str, Any]], answers: Sequence[Arrays]) -> None:
        for example, answer in zip(examples, answers, strict=True):
            self._length.observe(sum(map(_characters, example.values())))
            self._cut.inc(bool(answer.get("truncated")))
            self._abstentions.inc(bool(answer.get("abstained")))
            labels, scores = self._labels_and_scores(answer)
            for score in scores:
                self._confidence.observe(float(score))
            for label in labels:
                name = label if label in self._by_label or len(self._by_label) < _MOST_LABELS else _OTHER_LABELS
                if name not in self._by_label:
                    self._by_label[name] = self._answers.labels(self._id, name)
                self._by_label[name].inc()

    def _labels_and_scores(self, answer: Arrays) -> tuple[list[str], Iterable[Any]]:
        """A search's hits and a mask's tokens are named by ids too, and are the users' texts, so they are left out."""
        outputs = self._outputs
        for name, score_name in (("label", "score"), ("labels", "scores"), ("entity_label", "entity_score")):
            if name in outputs.labels and score_name in answer:
                count = int(answer[outputs.lengths[name]]) if name in outputs.lengths else 1
                ids, scores = np.ravel(answer[outputs.labels[name].ids])[:count], np.ravel(answer[score_name])
                return [outputs.labels[name].names[one] for one in ids], [scores.max()] if name == "labels" else scores[
                    :count
                ]
        for name, keys in outputs.keyed_by.items():  # The scores of a user's own Keras model.
            return [outputs.labels[keys].names[int(np.argmax(answer[name]))]], [np.max(answer[name])]
        return [], np.ravel(answer["score"] if "score" in answer else answer.get("hit_score", ()))[:1]


def _characters(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    items = value.flat if isinstance(value, np.ndarray) and value.dtype == object else value
    return sum(map(_characters, items)) if isinstance(items, list | np.flatiter) else 0


class _OfVersions(Collector):
    """Only the model that is loaded has series, so the page does not grow with each version."""

    def __init__(self, versions: Any) -> None:
        self._versions = versions

    def collect(self) -> Iterable[Metric]:
        current = self._versions.current
        yield GaugeMetricFamily(
            "bert_keras_waiting_inputs", "Inputs that have no answer yet.", current.scheduler.waiting_examples
        )
        loads = CounterMetricFamily("bert_keras_model_loads", "New versions that were tried.", labels=["result"])
        for result, count in self._versions.loads.items():
            loads.add_metric([result], count)
        yield loads
        yield from current.traffic.registry.collect()


class Metrics:
    def __init__(self, versions: Any) -> None:
        prometheus.disable_created_metrics()
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "bert_keras_requests", "Requests.", ["endpoint", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "bert_keras_request_seconds", "From a request to its answer.", ["endpoint"], registry=registry
        )
        self.inputs = prometheus.Counter("bert_keras_inputs", "Inputs that were answered.", registry=registry)
        self.truncated = prometheus.Counter("bert_keras_truncated_inputs", "Those that were cut.", registry=registry)
        registry.register(_OfVersions(versions))

    def page(self) -> tuple[bytes, str]:
        """Returns the page and its media type."""
        return prometheus.generate_latest(self.registry), prometheus.CONTENT_TYPE_LATEST
