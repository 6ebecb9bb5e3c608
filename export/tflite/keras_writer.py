"""The TFLite file of a user's own Keras model: one example a call, with each string as its UTF-8 bytes."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from bert_keras.errors import InputError, check_choice, check_range, listing
from bert_keras.export import agreement, description, tracing
from bert_keras.export.agreement import Examples
from bert_keras.export.keras_models import KerasExport, nodes_of_type
from bert_keras.export.tflite import conversion, model_file, signatures
from bert_keras.export.tflite.stand_ins import StandIns
from bert_keras.inference.batching import split_rows
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.system import storage
from bert_keras.system.reporting import log, progress
from bert_keras.tasks.base.task import Tensors
from bert_keras.text import unicode


def write(
    original: keras.Model,
    path: Path,
    quantize: str,
    inputs: str | None,
    fixed_length: int | None,
    max_bytes: int | None,
    data: Data | None,
    labels: Mapping[str, Sequence[str]],
    options: ReadOptions,
) -> None:
    model = KerasExport(original)
    described = model.described_labels(labels)
    texts = [name for name, tensor in model.inputs.items() if tensor.dtype == "string"]
    kind = "text" if texts else "ids"
    check_choice("kind of inputs for this model", inputs or kind, [kind])
    check_range("fixed_length", 8 if fixed_length is None else fixed_length, 8)
    if max_bytes is not None and not (texts and fixed_length):
        raise InputError("max_bytes is the size of a fixed text input. Pass fixed_length too, or leave it out.")
    max_bytes = max_bytes or (fixed_length and conversion.BYTES_A_TOKEN * fixed_length)
    given = [] if data is None else model.read(data, options, agreement.COMPARED_EXAMPLES)
    check_range("The number of examples in the data", len(given), 0 if data is None else 1)
    rows = split_rows(model.probe_batch(fixed_length))
    examples = Examples(given, [{name: tf.constant(values)[None] for name, values in row.items()} for row in rows])

    stand_ins = StandIns(quantize)
    to_convert = KerasExport(original, stand_ins.fit_into)
    with storage.staged(path) as aside:
        converted = _convert(to_convert, texts, stand_ins, fixed_length, max_bytes)
        runtime = model_file.write(aside, converted, {"serving_default": list(model.inputs)}, {})
        with model_file.appending(aside) as folder:
            description.write_for_keras_model(
                folder, tflite={"fixed_length": fixed_length, "max_bytes": max_bytes}, **described
            )
        _verify(model, aside, examples, quantize, fixed_length, max_bytes)
    conversion.report(path, runtime)


def _verify(
    model: KerasExport, path: Path, examples: Examples, quantize: str, length: int | None, max_bytes: int | None
) -> None:
    runner = Interpreter(str(path)).get_signature_runner()
    reference = tracing.trace(functools.partial(model.answer, length=length), model.specs())
    expected, actual = [], []
    for example in progress("Checking", examples.all, unit=" texts", leave=False):
        with tf.device("/CPU:0"):
            expected += split_rows(reference(**example))
        outputs = runner(**{name: _as_input(values, max_bytes) for name, values in example.items()})
        if wrong := [name for name, values in expected[-1].items() if outputs[name].shape != (1, *values.shape)]:
            raise InputError(
                f"The converted model gives {listing(wrong)} the wrong shape, so the converter has mistranslated a "
                "layer before it. Nothing was written. Replace that layer, or export a SavedModel."
            )
        actual += split_rows(outputs)
    log.info("In the export, %s.", agreement.judge(expected, actual, quantize, len(examples.given)))


def _as_input(values: tf.Tensor, max_bytes: int | None) -> np.ndarray:
    if values.dtype != tf.string:
        return values.numpy()
    utf8 = np.frombuffer(values.numpy().item(), np.uint8)[:max_bytes]
    return np.pad(utf8, (0, max_bytes - len(utf8))) if max_bytes else utf8


def _convert(
    model: KerasExport, texts: list[str], stand_ins: StandIns, length: int | None, max_bytes: int | None
) -> schema.ModelT:
    builtin = {id(one): one.in_builtin_ops() for one in model.tokenizers}
    specs = model.specs(1, length)

    def answer(inputs: Tensors) -> Tensors:
        # The model gets an empty string for each text. A tokenizer knows it by its identity, and reads the bytes.
        empty_strings = {name: tf.fill(specs[name].shape, "") for name in texts}

        def decode(strings: tf.Tensor, limit: int) -> unicode.Text:
            utf8 = inputs[next((name for name in texts if empty_strings[name] is strings), texts[0])]
            return (signatures.decode_zero_filled(utf8) if max_bytes else unicode.decode_bytes(utf8, limit))[0]

        outputs = model.answer(inputs | empty_strings, decode, lambda tokenizer: builtin[id(tokenizer)], length)
        if others := [op.name for one in empty_strings.values() for op in one.consumers()]:
            raise InputError(
                f"TFLite has no strings, so a text can only go straight into a tokenizer. These layers read one: "
                f"{model.layers_in(others)}. Do that work before the call, or export a SavedModel."
            )
        return {n: signatures.static_output(n, v, length) for n, v in outputs.items()} if length else outputs

    as_bytes = {name: tf.TensorSpec([max_bytes], tf.uint8, name) for name in texts}
    traced = {"serving_default": tracing.trace(answer, specs | as_bytes)}
    try:
        return conversion.convert(traced, stand_ins)
    except Exception as error:  # The converter's own class of error is not public.
        ops = set(re.findall(r"['\t]tf\.(\w+)(?:' op|\()", str(error)))
        if not ops:
            raise
        hint = " In a layer, use tf.argmax in place of keras.ops.argmax." if "BitwiseAnd" in ops else ""
        raise InputError(
            f"These layers cannot be converted: {model.layers_in(nodes_of_type(traced['serving_default'], ops))}. "
            f"TFLite has no builtin op for {', '.join(sorted(ops))}. Replace them, or export a SavedModel.{hint}"
        ) from error
