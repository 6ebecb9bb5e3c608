"""TF Serving's REST calls, so that a client can move between this server and that one."""

import base64
import binascii
import json
from collections.abc import Sequence
from typing import Any

from bert_keras_runtime import own_model
from bert_keras_runtime.batching import Arrays
from bert_keras_runtime.errors import InputError, check_choice, listing, quote
from bert_keras_runtime.interface import Fields, as_lines
from bert_keras_runtime.server.endpoint import Body, Endpoint


def status(model_id: str, version: int) -> dict[str, Any]:
    loaded = {"version": str(version), "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    return {"model_version_status": [loaded | {"model_id": model_id}]}


class ServingBody(Body):
    signature_name: str = ""
    instances: list[Any] | None = None
    inputs: dict[str, list[Any]] | list[Any] | None = None


class TfServingPredict(Endpoint[ServingBody]):
    """TF Serving's predict call, for the signatures that take text. The model answers to any name and version."""

    path, body_class = "/v1/models/{name:path}:predict", ServingBody

    def inputs(self, body: ServingBody) -> Sequence[Any]:
        fields, _ = self._signature(body)
        if (body.instances is None) == (body.inputs is None):
            raise InputError('The request must have either "instances" or "inputs". Give one of them.')
        if isinstance(body.inputs, dict):
            if len(set(map(len, body.inputs.values()))) > 1:
                raise InputError(f"The inputs {listing(body.inputs)} differ in length. Give each one value an example.")
            rows = [dict(zip(body.inputs, row, strict=True)) for row in zip(*body.inputs.values(), strict=True)]
        else:
            rows = body.instances or body.inputs or []
        return [self._example(row, fields, number) for number, row in enumerate(rows, 1)]

    def respond(self, body: ServingBody, examples: Sequence[Any], answers: Sequence[Arrays]) -> Any:
        _, is_json = self._signature(body)
        pairs = zip(examples, answers, strict=True)
        rows = [self.interface.outputs.as_served(example, answer, cuts_lists=is_json) for example, answer in pairs]
        if is_json:  # A lone output goes without its name.
            texts = [json.dumps(row, ensure_ascii=False) for row in rows]
            return {"predictions" if body.inputs is None else "outputs": texts}
        if body.inputs is None:
            return {"predictions": rows}
        return {"outputs": {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}}

    def sample(self) -> dict[str, Any]:
        if self.interface.task == own_model.TASK:
            return {"instances": [self.sample_input()]}
        instance = {field: as_lines(value) for field, value in self.sample_input().items()}
        return {"signature_name": "json", "instances": [instance]}

    def _signature(self, body: ServingBody) -> tuple[Fields, bool]:
        """Its fields, and whether it answers in JSON."""
        signatures = {}
        for form, fields in self.interface.forms.items():
            signatures[form] = fields, False
            signatures["json" if form == "serving_default" else f"json_{form}"] = fields, True
        name = body.signature_name or "serving_default"
        check_choice("signature", name, signatures)
        return signatures[name]

    def _example(self, row: Any, fields: Fields, number: int) -> dict[str, Any]:
        row = _decoded(row)
        if not isinstance(row, dict) and len(fields) == 1:
            row = {fields[0]: row}
        if not isinstance(row, dict) or row.keys() != set(fields):
            raise InputError(f"Instance {number} is {quote(row)}, and this signature takes {listing(fields)}.")
        return {field: _items(value) if field in self.interface.lists else value for field, value in row.items()}


def _items(value: Any) -> Any:
    """A list comes as lines, or padded with empty strings."""
    items = value.split("\n") if isinstance(value, str) else value
    while isinstance(items, list) and items and items[-1] == "":
        items.pop()
    return items


def _decoded(value: Any) -> Any:
    """TF Serving takes bytes as {"b64": ...} wherever a string may stand."""
    if isinstance(value, list):
        return list(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    if value.keys() != {"b64"}:
        return {name: _decoded(inner) for name, inner in value.items()}
    try:
        return base64.b64decode(value["b64"], validate=True).decode(errors="replace")
    except (binascii.Error, TypeError, ValueError):
        raise InputError(f"{quote(value['b64'])} is not base64. Encode it again, or send a string.") from None
