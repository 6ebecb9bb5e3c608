"""A SavedModel for stock TF Serving: a numbered version that is verified, and then appears in one step."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_keras.checkpoints import native
from bert_keras.errors import InputError, quote
from bert_keras.export import batching, signatures, verification, warmup
from bert_keras.pipelines import string_inputs
from bert_keras.pipelines.batching import split_rows
from bert_keras.pipelines.pipeline import Pipeline
from bert_keras.system import cpu_settings, storage
from bert_keras.system.reporting import log
from bert_keras.tasks.contract import Tensors

EXTRAS = "assets.extra"
_SERVER_IMAGE = "tensorflow/serving:2.20.0"


def saved_model(pipeline: Pipeline, output: storage.PathLike) -> Path:
    """Writes a SavedModel for TF Serving that takes raw text, once it has run and agreed with the pipeline.

    Args:
        pipeline: The model.
        output: The folder of versions. The export becomes the next one.

    Returns:
        The new version's folder.

    Example:
        bk.export.saved_model(bk.load("runs/reviews"), "serving/reviews")
    """
    base, pipeline = Path(output).expanduser(), exportable(pipeline)
    _check_base(base)
    with storage.locked(base):
        target = base / str(max(versions(base), default=0) + 1)
        with storage.staged(target) as aside:
            log.info("Writing the SavedModel.")
            functions = signatures.serving_signatures(pipeline)
            try:
                tf.saved_model.save(signatures.module_of(pipeline), str(aside), functions)
            except tf.errors.OpError as error:
                raise OSError(error.message) from error
            requests = _requests(pipeline)
            (aside / EXTRAS).mkdir()
            warmup.write(aside / EXTRAS, requests)
            may_split = signatures.may_be_split(pipeline.task, functions)
            native.write_description(pipeline.checkpoint(), aside / EXTRAS, may_split=may_split)
            log.info("Checking it in a fresh process.")
            _verify(pipeline, aside, requests)
        batching.update(base, all(_may_split(base / str(version)) for version in versions(base)))
    log.info("The SavedModel is in %s. To serve it, and then call it:\n%s", target, _commands(pipeline, base))
    return target


def exportable(pipeline: Pipeline) -> Pipeline:
    if not isinstance(pipeline, Pipeline):
        raise InputError(
            f"A {type(pipeline).__name__} cannot be exported. Load a model folder, with a task that predicts."
        )
    return pipeline if pipeline.network.encoder.embeddings.compute_dtype == "float32" else pipeline.rebuilt()


def versions(base: Path) -> list[int]:
    return [int(path.name) for path in base.glob("*") if path.name.isdecimal()]


def _may_split(version: Path) -> bool:
    manifest = version / EXTRAS / native.MANIFEST
    return manifest.exists() and storage.read_json(manifest).get("may_split", False)


def _check_base(base: Path) -> None:
    storage.check_ours(base, batching.FILE_NAME, *(f"{version}/saved_model.pb" for version in versions(base)))
    if (base / "saved_model.pb").exists():
        raise InputError(
            f"{quote(str(base), 200)} is itself a SavedModel. Pass the folder above it, which holds the versions."
        )


def _requests(pipeline: Pipeline) -> dict[str, Tensors]:
    task = pipeline.task
    requests = {}
    for name, fields in task.forms().items():
        probes = verification.probes(pipeline, fields)
        requests[name] = string_inputs.input_tensors(task, fields, probes)
        requests[signatures.json_name(name)] = {f: tf.constant([_as_lines(p)[f] for p in probes]) for f in fields}
    text = string_inputs.input_tensors(task, ["text"], verification.probes(pipeline, ["text"]))
    requests["token_ids"] = pipeline.tokenizer(text["text"], max_length=task.max_length)
    return requests | dict.fromkeys(("tokenize", *task.large_outputs()), text)


def _as_lines(example: dict[str, Any]) -> dict[str, str]:
    return {field: value if isinstance(value, str) else "\n".join(value) for field, value in example.items()}


def _verify(pipeline: Pipeline, folder: Path, requests: dict[str, Tensors]) -> None:
    responses = verification.ask_fresh_process(folder, requests)
    with verification.on_cpu(pipeline) as reference:
        expected = {"token_ids": split_rows(signatures.answer_ids(reference, requests["token_ids"]))}
        actual = {"token_ids": split_rows(responses["token_ids"])}
        for form, fields in pipeline.task.forms().items():
            as_json = signatures.json_name(form)
            expected[form] = expected[as_json] = list(reference.answer(fields, verification.probes(pipeline, fields)))
            actual[form] = split_rows(responses[form])
            actual[as_json] = [json.loads(text) for text in responses[as_json]["json"]]
    for name, answers in expected.items():
        agreement, error = verification.compare(answers, actual[name])
        if agreement < 1 or not np.less(error, 1e-4):
            raise InputError(
                f"The export's signature {name} disagrees with the pipeline ({agreement:.0%} of answers equal, error "
                f"{error:.2g}), so it was not published. Check that the weights are finite, and that a head of your "
                "own is not random outside training."
            )


def _commands(pipeline: Pipeline, base: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", base.resolve().name).strip("_") or "model"
    probe = verification.probes(pipeline, pipeline.task.forms()["serving_default"])[0]
    body = json.dumps({"signature_name": "json", "instances": [_as_lines(probe)]})
    pooling = " ".join(f"-e {variable}={value}" for variable, value in cpu_settings.POOLING.items())
    return (
        f"  docker run --rm -p 8500:8500 -p 8501:8501 -v {shlex.quote(f'{base.resolve()}:/models/{name}')} "
        f"-e MODEL_NAME={name} {pooling} {_SERVER_IMAGE} --enable_batching "
        f"--batching_parameters_file=/models/{name}/{batching.FILE_NAME}\n"
        f"  curl -d {shlex.quote(body)} http://localhost:8501/v1/models/{name}:predict"
    )
