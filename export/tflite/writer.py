"""A TFLite file with builtin ops only. It is run, compared with the pipeline, and only then published."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import keras

from bert_keras.errors import InputError, check_choice, check_range
from bert_keras.export import agreement, description, own_copy, trimmed_model
from bert_keras.export.agreement import Examples
from bert_keras.export.tflite import conversion, keras_writer, model_file, signatures
from bert_keras.export.tflite.conversion import BYTES_A_TOKEN
from bert_keras.inference import limits
from bert_keras.inference.lite_model import LiteModel
from bert_keras.inference.pipeline import Pipeline
from bert_keras.inference.predictor import Predictor
from bert_keras.settings.options import Corpus, Data, ReadOptions
from bert_keras.settings.validation import check_names
from bert_keras.system import remote, storage
from bert_keras.system.reporting import log
from bert_keras.tasks.base.features import Arrays
from bert_keras.tasks.base.task import Task
from bert_keras_runtime.lite_file import to_utf8


@remote.to_url_too
def tflite(
    pipeline: Predictor | keras.Model,
    output: storage.PathLike,
    *,
    quantize: str = "none",
    inputs: str | None = None,
    fixed_length: int | None = None,
    max_bytes: int | None = None,
    trim_vocabulary: Corpus | None = None,
    data: Data | None = None,
    labels: Mapping[str, Sequence[str]] | None = None,
    **options: Unpack[ReadOptions],
) -> Path:
    """Writes a .tflite file of builtin ops, once it has run and agreed with the pipeline.

    Args:
        pipeline: A pipeline, an index, or any functional Keras model. That keeps its own names, and takes each
            string as bytes.
        output: The file.
        quantize: "none", "int8" or "float16".
        inputs: "text", or "ids", which is the default with a `fixed_length`.
        fixed_length: Gives every input and output a static shape, with this many tokens in a row.
        max_bytes: The size to which a text is padded with zeros, where text has a `fixed_length`.
        trim_vocabulary: Files, folders or texts. Only the tokens that they need, and single characters, are kept.
        data: Inputs on which the agreement is measured, beside the built-in ones.
        labels: For a Keras model: the names of an output's labels, by the output's name. A server then gives its
            scores by label, or its ids as names.
        **options: How `data` is read.

    Returns:
        The file's path.

    Example:
        bk.export.tflite(bk.load("runs/reviews"), "reviews.tflite", quantize="int8", data="reviews.csv")
    """
    check_names(options, ReadOptions)
    description.check_takes_labels(pipeline, labels)
    path = storage.local(output)
    model_file.check_target(path)
    if isinstance(pipeline, keras.Model):
        trimmed_model.refuse_for_keras_model(trim_vocabulary)
        keras_writer.write(pipeline, path, quantize, inputs, fixed_length, max_bytes, data, labels or {}, options)
        return path
    model = trimmed_model.exportable(pipeline, trim_vocabulary, data, options)
    if model.task.generated_tokens:
        raise InputError(
            "A model that generates has no TFLite form: its cache grows with every token, and it ends in string ops "
            "that TFLite lacks. Export a SavedModel."
        )
    inputs = _choose_inputs(inputs, fixed_length)
    if fixed_length is not None:  # Delegates need the padded layout, but cannot run the tokenizer anyway.
        model = own_copy.sharing_weights(model, inputs == "text", max_length=fixed_length)
    max_bytes = _choose_max_bytes(model, max_bytes, inputs == "text" and fixed_length is not None)
    examples = _that_fit(Examples.for_pipeline(model, data, options), model.task, max_bytes)

    converted, stand_ins = conversion.with_stand_ins(model, quantize)
    if inputs == "text":
        traced = signatures.text_signatures(converted, max_bytes)
    else:
        traced = signatures.id_signatures(converted, fixed_length)
    with storage.staged(path) as aside:
        runtime = model_file.write(
            aside, conversion.convert(traced, stand_ins), signatures.input_order(model, inputs), {}
        )
        model_file.append_description(
            aside, model, {"inputs": inputs, "fixed_length": fixed_length, "max_bytes": max_bytes}
        )
        _verify(model, LiteModel(aside, type(model.task)), examples, quantize)
    conversion.report(path, runtime)
    trimmed_model.say_what_trimming_would_save(model, path)
    log.info("To serve it: bert-keras serve --model %s", shlex.quote(str(path)))
    return path


def _choose_inputs(inputs: str | None, fixed_length: int | None) -> str:
    if inputs is None and fixed_length is not None:
        log.info("This file takes token ids. For raw text, add --inputs text.")
        return "ids"
    check_choice("kind of inputs", inputs or "text", ("text", "ids"))
    return inputs or "text"


def _choose_max_bytes(pipeline: Pipeline, max_bytes: int | None, is_fixed_text: bool) -> int | None:
    if max_bytes is None:
        return BYTES_A_TOKEN * pipeline.task.max_length if is_fixed_text else None
    if not is_fixed_text:
        raise InputError("--max_bytes is the size of a fixed text input. Add --inputs text and --fixed_length.")
    check_range("max_bytes", max_bytes, 8, limits.max_bytes(pipeline.task))
    return int(max_bytes)


def _that_fit(examples: Examples, task: Task, max_bytes: int | None) -> Examples:
    """Returns the examples that fit in `max_bytes`.

    The pipeline reads more of a longer text than the file does, so their answers to it cannot be compared.
    """

    def fits(example: dict[str, Any]) -> bool:
        return not max_bytes or all(
            len(to_utf8(example[field])) < max_bytes for field in task.schema.fields_of(example)
        )

    given = list(filter(fits, examples.given))
    if examples.given and not given:
        raise InputError(f"None of the {len(examples.given)} texts to check with fits in the input. Raise --max_bytes.")
    if cut := len(examples.given) - len(given):
        log.warning(
            "%d of %d texts do not fit in --max_bytes, and are left out of the check.", cut, len(examples.given)
        )
    return Examples(given, list(filter(fits, examples.built_in)))


def _verify(pipeline: Pipeline, model: LiteModel, examples: Examples, quantize: str) -> None:
    """Checks the signature for one text, which a device calls, and the one for several, which a server calls."""

    def one_by_one(fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> list[Arrays]:
        return [model.file.answer_alone(fields, example) for example in inputs]

    ways_to_answer = [model.answer] if model.file.inputs == "ids" else [one_by_one, model.answer]
    agreement.verify(pipeline, examples, quantize, *ways_to_answer)
