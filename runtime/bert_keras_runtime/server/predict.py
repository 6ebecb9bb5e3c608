"""The server's own endpoint."""

from collections.abc import Sequence
from typing import Any

import pydantic

from bert_keras_runtime.batching import Arrays
from bert_keras_runtime.errors import InputError
from bert_keras_runtime.server.endpoint import Body, Endpoint


class PredictBody(Body):
    inputs: list[Any]
    top_k: int | None = pydantic.Field(None, ge=1, le=1000, description="For a search: how many hits to give.")
    where: dict[str, Any] | None = pydantic.Field(None, description="For an index: the filter that hits must pass.")


class Predict(Endpoint[PredictBody]):
    """Answers strings, or objects of fields, with the predictions that Python gives."""

    path, body_class = "/predict", PredictBody

    def inputs(self, body: PredictBody) -> Sequence[Any]:
        return body.inputs

    def examples(self, body: PredictBody) -> list[Any]:
        """An index reads a request's options from each of its examples, so that requests can still share a batch."""
        options = body.model_dump(include={"top_k", "where"}, exclude_none=True)
        if not options:
            return super().examples(body)
        if self.interface.task != "search":
            raise InputError(f"top_k and where are for a search, and this model is for {self.interface.task}.")
        if not getattr(self.model, "takes_options", False):
            most = self.interface.most_hits
            if "where" in options or options["top_k"] > most:
                raise InputError(f"An export has no filter, and gives {most} hits at most. Serve the index itself.")
        return [{**example, "options": options} for example in super().examples(body)]

    def respond(self, body: PredictBody, examples: Sequence[Any], answers: Sequence[Arrays]) -> Any:
        predictions = list(map(self.model.present, examples, answers))
        if body.top_k:
            predictions = [prediction | {"hits": prediction["hits"][: body.top_k]} for prediction in predictions]
        return {"predictions": predictions}

    def sample(self) -> dict[str, Any]:
        return {"inputs": [self.sample_input()]}
