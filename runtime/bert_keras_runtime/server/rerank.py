"""The reranking endpoint of text-embeddings-inference."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from bert_keras_runtime.batching import Arrays
from bert_keras_runtime.errors import InputError
from bert_keras_runtime.server.endpoint import Body, Endpoint


class RerankBody(Body):
    query: str
    texts: list[str]
    return_text: bool = False
    truncate: bool | None = None
    truncation_direction: Literal["Right", "right", "Left", "left"] = "Right"
    raw_scores: bool = False


class Rerank(Endpoint[RerankBody]):
    """Scores each text against the query with a cross-encoder, from 0 to 1 or as `raw_scores`. The best comes first."""

    path, body_class = "/rerank", RerankBody

    def suits_model(self) -> bool:
        return self.interface.task == "regression" and ("text", "text_pair") in self.interface.forms.values()

    def inputs(self, body: RerankBody) -> Sequence[Any]:
        return [{"text": body.query, "text_pair": text} for text in body.texts]

    def respond(self, body: RerankBody, examples: Sequence[Any], answers: Sequence[Arrays]) -> Any:
        ranks: list[dict[str, Any]] = []
        for index, (text, answer) in enumerate(zip(body.texts, answers, strict=True)):
            if np.ndim(answer["value"]):
                raise InputError("This model gives several values for a pair, and a ranking needs one. Use /predict.")
            if answer["truncated"] and body.truncate is False:
                raise InputError(f"Text {index + 1} is too long for the model. Shorten it, or set truncate to true.")
            if answer["truncated"] and body.truncation_direction.lower() == "left":
                raise InputError(f"Text {index + 1} is too long, and this model can only cut a text's end. Shorten it.")
            ranks.append({"index": index, "score": self._logit(float(answer["value"]))})
            if body.return_text:
                ranks[-1]["text"] = text
            if answer["truncated"]:
                ranks[-1]["truncated"] = True
        ranks.sort(key=lambda rank: -rank["score"])
        return ranks if body.raw_scores else [rank | {"score": _sigmoid(rank["score"])} for rank in ranks]

    def _logit(self, value: float) -> float:
        """Undoes the model's own activation. A float32 that has reached its end tells no more than that it is near."""
        if self.interface.activation == "linear":
            return value
        share, factor = (value, 1) if self.interface.activation == "sigmoid" else ((value + 1) / 2, 0.5)
        share = min(max(share, 1e-38), 1 - 2**-25)
        return factor * math.log(share / (1 - share))

    def sample(self) -> dict[str, Any]:
        return {"query": "Where is Paris?", "texts": ["Rice is a grain.", "Paris is in France."]}


def _sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(min(-logit, 700)))
