"""OpenAI's embeddings endpoint, which most vector databases and agent libraries can call."""

import base64
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from bert_keras_runtime.batching import Arrays
from bert_keras_runtime.errors import InputError
from bert_keras_runtime.server.endpoint import Body, Endpoint


class EmbeddingsBody(Body):
    input: str | list[Any]
    model: str = ""
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    user: str | None = None


def model_list(model_id: str) -> dict[str, Any]:
    return {"object": "list", "data": [{"id": model_id, "object": "model", "created": 0, "owned_by": "bert-keras"}]}


class Embeddings(Endpoint[EmbeddingsBody]):
    """OpenAI's embeddings, of length 1. `model` may be any name, and `usage` is an estimate."""

    path, body_class = "/v1/embeddings", EmbeddingsBody

    def suits_model(self) -> bool:
        return self.interface.outputs.vector == "embedding"

    def inputs(self, body: EmbeddingsBody) -> Sequence[Any]:
        texts = [body.input] if isinstance(body.input, str) else body.input
        if not all(isinstance(text, str) for text in texts):
            raise InputError(
                "The input must be text: token ids belong to another model's vocabulary. Send strings. In LangChain, "
                "pass check_embedding_ctx_length=False."
            )
        return texts

    def respond(self, body: EmbeddingsBody, examples: Sequence[Any], answers: Sequence[Arrays]) -> Any:
        data = []
        for index, answer in enumerate(answers):
            vector = np.asarray(answer["embedding"], "<f4")
            vector = vector / (np.linalg.norm(vector) or np.float32(1))  # Clients take a dot product for the cosine.
            if body.dimensions not in (None, len(vector)):
                raise InputError(f"dimensions is {body.dimensions}, and this model has {len(vector)}. Leave it out.")
            encoded = (
                base64.b64encode(vector.tobytes()).decode() if body.encoding_format == "base64" else vector.tolist()
            )
            data.append(
                {"object": "embedding", "index": index, "embedding": encoded, "truncated": bool(answer["truncated"])}
            )
        tokens = sum(self.model.measure(example)[1] for example in examples)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": body.model, "usage": usage}

    def sample(self) -> dict[str, Any]:
        return {"input": ["Some text."], "model": "any"}

    @staticmethod
    def error(message: str) -> dict[str, Any]:
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}
