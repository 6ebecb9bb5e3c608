"""How closely an export agrees with the float32 model. One that is too far off is not published."""

import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError, check_range
from bert_keras.export import distance, probes
from bert_keras.inference import batching
from bert_keras.inference.pipeline import Pipeline
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.settings.validation import check_names
from bert_keras.system.reporting import log, progress
from bert_keras.tasks.base.reading import stream_examples
from bert_keras.training.devices import has_accelerator
from bert_keras_runtime.batching import Answer
from bert_keras_runtime.outputs import Prediction

COMPARED_EXAMPLES = 500
# An answer agrees with the model's if it is no further from it than this, in the unit of `distance.py`.
TOLERANCES = {"none": 0.02, "float16": 0.25, "bfloat16": 0.5, "int8": 0.5}
_TIPPED_SHARE = 0.1  # Rounding may tip any near tie, so this share of the answers may disagree.
_TIPPED_SHARE_OF_UNUSUAL = 0.25  # Otherwise a filter for rare spam could lose all its spam, and pass.
_TIMED_EXAMPLES = 9
_ADVICE = "Try a wider --quantize, or none."


class Examples(NamedTuple):
    given: list[Any]  # These come from the user's data.
    built_in: list[Any]

    @classmethod
    def for_pipeline(cls, pipeline: Pipeline, data: Data | None, options: ReadOptions) -> "Examples":
        check_names(options, ReadOptions)
        if data is None:
            return cls([], probes.many(pipeline))
        given = list(itertools.islice(stream_examples(pipeline.task, data, False, options), COMPARED_EXAMPLES))
        check_range("The number of examples in the data", len(given), 1)
        # A few rows, or rows that all get one answer, cannot show a broken export by themselves.
        return cls(given, probes.many(pipeline))

    @property
    def all(self) -> list[Any]:
        return self.given + self.built_in


def verify(pipeline: Pipeline, examples: Examples, quantize: str, *ways_to_answer: Answer) -> None:
    """Refuses an export unless each of its ways to answer gives the pipeline's predictions."""
    inputs = examples.all
    with on_cpu(pipeline) as reference:
        expected = predictions(pipeline, reference.answer, inputs)
    summaries = [
        judge(expected, predictions(pipeline, answer, inputs), quantize, len(examples.given))
        for answer in ways_to_answer
    ]
    if np.isnan(distance.between(expected, expected).of_each).all():
        log.warning("The model finds nothing in any text that was tried, so the check shows little. Pass --data.")
    log.info("In the export, %s.", summaries[0])
    seconds = []
    for example in inputs[:_TIMED_EXAMPLES]:
        started = time.perf_counter()
        ways_to_answer[0](pipeline.task.schema.fields_of(example), [example])
        seconds.append(time.perf_counter() - started)
    log.info("A text takes %.1f ms (median).", 1000 * statistics.median(seconds))


def predictions(pipeline: Pipeline, answer: Answer, inputs: Sequence[Any]) -> list[Prediction]:
    with progress("Checking", total=len(inputs), unit=" texts", leave=False) as bar:
        return [pipeline.present(*answered) for answered in batching.in_order(pipeline.interface, answer, inputs, bar)]


def judge(
    expected: distance.Answers, actual: distance.Answers, quantize: str, given: int = 0, advice: str = _ADVICE
) -> str:
    """Refuses an export unless nine in ten of its answers agree. Returns how many do, in words.

    The first `given` inputs are the user's, and the others are built in. Each kind has to pass by itself.
    """
    distances, unusual = distance.between(expected, actual)
    disagrees = distances > TOLERANCES[quantize]
    for row in range(given):  # On real texts, a user counts a changed label as a change, however close its tie was.
        disagrees[row] |= not np.array_equal(expected[row].get("label", ""), actual[row].get("label", ""))
    summaries = []
    for inputs, own in (("answers", disagrees[:given]), ("answers to built-in test texts", disagrees[given:])):
        if len(own):
            summaries.append(f"{1 - own.mean():.1%} of {len(own)} {inputs} agree with the float model's")
            allowed = max(
                min(int(_TIPPED_SHARE * len(own)), math.ceil(_TIPPED_SHARE_OF_UNUSUAL * unusual)), quantize != "none"
            )
            if own.sum() > allowed or np.isinf(distances).any():
                raise InputError(f"The export was not written: only {summaries[-1]}. {advice}")
    return summaries[0]


@contextlib.contextmanager
def on_cpu(pipeline: Pipeline) -> Iterator[Pipeline]:
    """Gives the pipeline on the CPU, to compare an export with. A GPU's TF32 errs by more than the tolerance."""
    with tf.device("/CPU:0"):
        yield pipeline.rebuilt() if has_accelerator() else pipeline
