"""A SavedModel for stock TF Serving: a numbered version that is verified, and then appears in one step.

`signatures.py` begins with what is served, decode(network(featurize(text))). This file traces, writes and checks it.
"""

import functools
import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import keras
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from bert_keras.checkpoints import native
from bert_keras.errors import InputError, check_choice, quote
from bert_keras.export import agreement, description, own_copy, probes, tracing, trimmed_model
from bert_keras.export.agreement import Examples
from bert_keras.export.keras_models import KerasExport, nodes_of_type
from bert_keras.export.saved_model import batching_config, signatures, verification
from bert_keras.export.saved_model.reduced_precision import PRECISIONS, ReducedPipeline, ServingReduction
from bert_keras.inference.batching import split_rows
from bert_keras.inference.exported import EXTRAS, versions
from bert_keras.inference.pipeline import Pipeline
from bert_keras.inference.predictor import Predictor
from bert_keras.settings.options import Corpus, Data, ReadOptions
from bert_keras.settings.validation import check_names
from bert_keras.system import cpu_settings, remote, storage
from bert_keras.system.reporting import log
from bert_keras.tasks.base.task import Arrays, Tensors
from bert_keras_runtime.interface import as_lines

_SERVER_IMAGE = "tensorflow/serving:2.20.0"


class _Version(NamedTuple):
    functions: dict[str, Any]
    resources: list[Any]
    requests: dict[str, Tensors]  # Each signature has one, to warm it up and to check it.
    check: Callable[[dict[str, Arrays]], None]  # Refuses the responses to those requests, unless they are right.
    may_split: bool
    describe: Callable[..., None]  # Writes the manifest into a folder.
    sample: dict[str, Any]  # A REST request, to show.


@remote.to_url_too
def saved_model(
    pipeline: Predictor | keras.Model,
    output: storage.PathLike,
    *,
    quantize: str = "none",
    trim_vocabulary: Corpus | None = None,
    data: Data | None = None,
    labels: Mapping[str, Sequence[str]] | None = None,
    **options: Unpack[ReadOptions],
) -> Path:
    """Writes a SavedModel for TF Serving that takes raw text, once it has run and agreed with the pipeline.

    Args:
        pipeline: A pipeline, an index, or any functional Keras model. That gets one signature, with its own
            names for the inputs and outputs, and the output `truncated` if it holds a tokenizer.
        output: The folder of versions. The export becomes the next one.
        quantize: "none", "int8" or "bfloat16".
        trim_vocabulary: Files, folders or texts. Only the tokens that they need, and single characters, are kept.
        data: For a quantized or trimmed pipeline, inputs on which its agreement is measured, beside the built-in ones.
        labels: For a Keras model: the names of an output's labels, by the output's name. A server then gives its
            scores by label, or its ids as names.
        **options: How `data` is read.

    Returns:
        The new version's folder.

    Example:
        bk.export.saved_model(bk.load("runs/reviews"), "serving/reviews")
    """
    base, is_keras = storage.local(output), isinstance(pipeline, keras.Model)
    check_names(options, ReadOptions)
    description.check_takes_labels(pipeline, labels)
    check_choice("quantization of a SavedModel", quantize, PRECISIONS)
    if (data is not None or options) and (is_keras or (quantize == "none" and trim_vocabulary is None)):
        raise InputError("data measures the agreement of a quantized pipeline. Add --quantize, or leave it out.")
    _check_base(base)
    log.info("Writing the SavedModel.")
    if isinstance(pipeline, keras.Model):
        trimmed_model.refuse_for_keras_model(trim_vocabulary)
        version = _of_keras_model(pipeline, quantize, labels or {})
    else:
        version = _of_pipeline(
            trimmed_model.exportable(pipeline, trim_vocabulary, data, options), quantize, data, options
        )

    with storage.locked(base):
        target = base / str(max(versions(base), default=0) + 1)
        with storage.staged(target) as aside:
            _write(version, aside, quantize)
            log.info("Checking it in a fresh process.")
            version.check(verification.ask_fresh_process(aside, version.requests))
        batching_config.update(base, all(_may_split(base / str(number)) for number in versions(base)))
    log.info("The SavedModel is in %s.", target)
    if isinstance(pipeline, Pipeline) and trim_vocabulary is None:
        trimmed_model.say_what_trimming_would_save(pipeline, target)
    if not is_keras:
        log.info("To serve it on this machine:\n  bert-keras serve --model %s", shlex.quote(str(base)))
    log.info("To serve it with TF Serving, and to call it:\n%s", _commands(base, version.sample))
    return target


def _may_split(version: Path) -> bool:
    manifest = version / EXTRAS / native.MANIFEST
    return manifest.exists() and storage.read_json(manifest).get("may_split", False)


def _check_base(base: Path) -> None:
    if (base / "saved_model.pb").exists():
        raise InputError(
            f"{quote(str(base), 200)} is itself a SavedModel. Pass the folder above it, which holds the versions."
        )
    # Beside other versions, a new one overwrites nothing.
    has_versions = any((base / str(number) / "saved_model.pb").exists() for number in versions(base))
    if not has_versions and not batching_config.is_ours(base):
        storage.check_ours(base)
    batching_config.check(base)


def _write(version: _Version, folder: Path, quantize: str) -> None:
    try:
        tf.saved_model.save(tracing.module_of(version.functions, version.resources), str(folder), version.functions)
    except tf.errors.OpError as error:
        raise OSError(error.message) from error
    (folder / EXTRAS).mkdir()
    _write_warmup(folder / EXTRAS, version.requests)
    version.describe(folder / EXTRAS, may_split=version.may_split, quantize=quantize)


def _write_warmup(folder: Path, requests: dict[str, Tensors]) -> None:
    """Writes a request for each signature, which TF Serving replays before the version takes traffic."""
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as file:
        for signature, inputs in requests.items():
            record = prediction_log_pb2.PredictionLog()
            request = record.predict_log.request
            request.model_spec.signature_name = signature
            for name, values in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(values.numpy(), values.dtype))
            file.write(record.SerializeToString())


def _of_pipeline(pipeline: Pipeline, quantize: str, data: Data | None, options: ReadOptions) -> _Version:
    served, resources = pipeline, list(pipeline.tokenizer.splitter.resources)
    if quantize != "none":
        reduced = ReducedPipeline(own_copy.sharing_weights(pipeline), quantize)
        agreement.verify(pipeline, Examples.for_pipeline(pipeline, data, options), quantize, reduced.answer)
        served, resources = reduced.pipeline, resources + reduced.resources

    functions = signatures.serving_signatures(served)
    shown = probes.few(pipeline, pipeline.task.schema.forms["serving_default"])[0]
    requests = verification.requests_for(pipeline)
    return _Version(
        functions,
        resources,
        requests,
        functools.partial(verification.check_pipeline, served, requests, quantize),
        signatures.may_be_split(pipeline, functions),
        functools.partial(description.write, pipeline),
        {"signature_name": "json", "instances": [{field: as_lines(value) for field, value in shown.items()}]},
    )


def _of_keras_model(original: keras.Model, quantize: str, labels: Mapping[str, Sequence[str]]) -> _Version:
    reference, reduction = KerasExport(original), ServingReduction(quantize)
    model = reference if quantize == "none" else KerasExport(original, reduction.fit_into)
    function, batch = tracing.trace(model.answer, model.specs()), model.probe_batch()
    if in_python := nodes_of_type(function, ("PyFunc", "PyFuncStateless", "EagerPyFunc")):
        raise InputError(
            f"These layers call Python, which a server cannot: {model.layers_in(in_python)}. Use TensorFlow ops in "
            f"them."
        )
    with tf.device("/CPU:0"):
        outputs = reference.answer(batch)
    count = len(next(iter(batch.values())))
    if without_batch := [name for name, values in outputs.items() if values.shape[:1] != [count]]:
        raise InputError(
            f"The output {quote(without_batch[0])} has no row for each example, as a server needs. Leave it out."
        )
    return _Version(
        {"serving_default": function},
        [*model.resources(), *reduction.resources],
        {"serving_default": batch},
        lambda responses: verification.check_arrays("serving_default", split_rows(outputs), responses, quantize),
        all(values.shape[1:].is_fully_defined() for values in function.structured_outputs.values()),
        functools.partial(description.write_for_keras_model, **reference.described_labels(labels)),
        {"instances": [{name: values.numpy().tolist()[0] for name, values in batch.items()}]},
    )


def _commands(base: Path, sample: dict[str, Any]) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", base.resolve().name).strip("_") or "model"
    body = json.dumps(sample, default=bytes.decode)
    pooling = " ".join(
        f"-e {variable}={value}" for variable, value in (cpu_settings.POOLING | cpu_settings.ON_X86).items()
    )
    return (
        f"  docker run --rm -p 8500:8500 -p 8501:8501 -v {shlex.quote(f'{base.resolve()}:/models/{name}')} "
        f"-e MODEL_NAME={name} {pooling} {_SERVER_IMAGE} --enable_batching "
        f"--batching_parameters_file=/models/{name}/{batching_config.FILE_NAME}\n"
        f"  curl -d {shlex.quote(body)} http://localhost:8501/v1/models/{name}:predict"
    )
