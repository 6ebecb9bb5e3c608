"""Asks a SavedModel in a process that has nothing of ours, as a server would."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from bert_keras.errors import InputError
from bert_keras.export import agreement, probes
from bert_keras.export.saved_model import signatures
from bert_keras.inference import string_inputs
from bert_keras.inference.batching import split_rows
from bert_keras.inference.pipeline import Pipeline
from bert_keras.tasks.base.task import Arrays, Tensors
from bert_keras_runtime.interface import as_lines

_ADVICE = "Check that the weights are finite, and that no layer of your own is random outside training."


def requests_for(pipeline: Pipeline) -> dict[str, Tensors]:
    """Returns a request for each signature, which checks it here and warms it up in a server."""
    task = pipeline.task
    text = string_inputs.input_tensors(task, ["text"], probes.few(pipeline, ["text"]))
    requests = {"token_ids": pipeline.tokenizer(text["text"], max_length=task.max_length)}
    for name, fields in task.schema.forms.items():
        inputs = probes.few(pipeline, fields)
        requests[name] = string_inputs.input_tensors(task, fields, inputs)
        requests[signatures.json_name(name)] = {
            field: tf.constant([as_lines(one[field]) for one in inputs]) for field in fields
        }
    return requests | dict.fromkeys(("tokenize", *pipeline.interface.outputs.per_token), text)


def check_pipeline(
    pipeline: Pipeline, requests: dict[str, Tensors], quantize: str, responses: dict[str, Arrays]
) -> None:
    """Refuses responses that are not those of the pipeline which the signatures were traced from."""
    with agreement.on_cpu(pipeline) if quantize == "none" else contextlib.nullcontext(pipeline) as reference:
        rows = (
            {name: tf.constant(values[None]) for name, values in row.items()}
            for row in split_rows(requests["token_ids"])
        )
        alone = [split_rows(signatures.answer_ids(reference, row))[0] for row in rows]
        check_arrays("token_ids", alone, responses, quantize)
        for name, fields in pipeline.task.schema.forms.items():
            inputs, as_json = probes.few(pipeline, fields), signatures.json_name(name)
            expected = list(map(pipeline.present, inputs, reference.answer(fields, inputs)))
            answers = {
                name: split_rows(responses[name]),
                as_json: [_parsed(text, responses[name]) for text in responses[as_json]["json"]],
            }
            for signature, arrays in answers.items():
                actual = list(map(pipeline.present, inputs, arrays))
                agreement.judge(expected, actual, quantize, advice=f"That is in the signature {signature}. {_ADVICE}")


def _parsed(text: str, tensors: Arrays) -> Arrays:
    """Parses a JSON answer, and restores the outputs that are floats, since JSON writes 0.0 as it does 0."""
    values = json.loads(text)
    return values | {name: np.array(values[name], float) for name in values if tensors[name].dtype.kind == "f"}


def check_arrays(signature: str, expected: list[Arrays], responses: dict[str, Arrays], quantize: str) -> None:
    actual = [{name: row[name] for name in expected[0]} for row in split_rows(responses[signature])]
    agreement.judge(expected, actual, quantize, advice=f"That is in the signature {signature}. {_ADVICE}")


def ask_fresh_process(folder: Path, requests: dict[str, Tensors]) -> dict[str, Arrays]:
    payload = {
        name: {field: values.numpy().tolist() for field, values in inputs.items()} for name, inputs in requests.items()
    }
    responses = json.loads(_in_fresh_process(json.dumps(payload, default=bytes.decode), str(folder)))
    return {name: {field: np.array(values) for field, values in outputs.items()} for name, outputs in responses.items()}


def _in_fresh_process(requests: str, folder: str) -> str:
    script = Path(__file__).with_name("fresh_process.py")
    result = subprocess.run(
        [sys.executable, "-P", str(script), folder],
        input=requests,
        capture_output=True,
        text=True,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},  # This process holds the memory of every GPU.
    )
    if result.returncode:
        reason = (result.stderr.strip().splitlines() or [f"exit status {result.returncode}"])[-1]
        raise InputError(
            f"The export did not run in a fresh process ({reason}), so it was not published. "
            "A task or a layer of your own must be made of TensorFlow ops alone."
        )
    return result.stdout.splitlines()[-1]
