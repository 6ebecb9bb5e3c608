"""The API's description, in OpenAPI's form."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

import pydantic_core

from bert_keras_runtime.errors import InputError
from bert_keras_runtime.server.endpoint import Endpoint

_ERRORS = {
    "400": "The request is malformed. `error` says how.",
    "401": "The server has a key, and the request lacks it.",
    "403": "The server listens on this machine alone, and the request names another host.",
    "408": "The body did not arrive in time.",
    "413": "The request is too large.",
    "500": "The model failed on an input.",
    "503": "The queue is full. Try again shortly.",
}
_GETS = {
    "/health": "Whether the server is up.",
    "/info": "The loaded model's id and task, and the fields that it takes.",
    "/metrics": "Counts and times, for Prometheus.",
    "/v1/models": "OpenAI's list of models, which has the loaded one.",
    "/v1/models/{name}": "TF Serving's status call.",
}


def describe(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    answers: dict[str, Any] = {"200": {"description": "The answer."}}
    errors = {status: {"description": text} for status, text in _ERRORS.items()}
    refusals = {"404": {"description": "There is no such path."}, "401": errors["401"], "403": errors["403"]}
    paths: dict[str, Any] = {}
    for endpoint in endpoints:
        content = {
            "application/json": {"schema": endpoint.body_class.model_json_schema(), "example": endpoint.sample()}
        }
        operation = {"summary": endpoint.__doc__, "requestBody": {"required": True, "content": content}}
        responses: dict[str, Any] = answers | errors | refusals
        with contextlib.suppress(InputError):  # An empty index, or a regression with several values, has no example.
            example = json.loads(pydantic_core.to_json(endpoint.sample_answer(), inf_nan_mode="null"))
            responses["200"] = answers["200"] | {"content": {"application/json": {"example": example}}}
        paths[endpoint.path.replace(":path", "")] = {"post": operation | {"responses": responses}}
    paths |= {path: {"get": {"summary": summary, "responses": answers | refusals}} for path, summary in _GETS.items()}
    for path, operations in paths.items():
        if "{name}" in path:
            operations["parameters"] = [{"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}]
    return {
        "openapi": "3.1.0",
        "info": {"title": "bert-keras", "version": "1"},
        "paths": paths,
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"key": []}],
    }
