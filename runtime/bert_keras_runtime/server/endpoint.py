"""What every endpoint that runs the model has in common."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import pydantic

from bert_keras_runtime.batching import Arrays
from bert_keras_runtime.errors import InputError
from bert_keras_runtime.server.scheduler import Servable

MOST_INPUTS = 2048  # As many as OpenAI's clients send at once.


class Body(pydantic.BaseModel, extra="forbid"):
    pass


OwnBody = TypeVar("OwnBody", bound=Body)


class TooLarge(InputError):
    pass


class Endpoint(abc.ABC, Generic[OwnBody]):
    """A POST: its body holds inputs, and its answer is made from theirs. /docs shows the docstring."""

    path: ClassVar[str]
    body_class: type[OwnBody]

    def __init__(self, model: Servable) -> None:
        self.model, self.interface = model, model.interface

    def suits_model(self) -> bool:
        return True

    @abc.abstractmethod
    def inputs(self, body: OwnBody) -> Sequence[Any]:
        """Strings, or dicts of fields."""

    @abc.abstractmethod
    def respond(self, body: OwnBody, examples: Sequence[Any], answers: Sequence[Arrays]) -> Any: ...

    @abc.abstractmethod
    def sample(self) -> dict[str, Any]:
        """A body to show."""

    @staticmethod
    def error(message: str) -> dict[str, Any]:
        return {"error": message}

    def examples(self, body: OwnBody) -> list[Any]:
        inputs = self.inputs(body)
        if len(inputs) > MOST_INPUTS:
            raise TooLarge(f"The request has {len(inputs):,} inputs, and may have {MOST_INPUTS:,}. Send it in parts.")
        return list(self.model.checked(inputs))

    def sample_input(self) -> dict[str, Any]:
        fields = self.interface.forms["serving_default"]
        if own_inputs := getattr(self.model, "inputs", None):
            return {name: one.sample() for name, one in own_inputs.items()}
        text = f"Paris is a {self.interface.mask_token}." if self.interface.task == "fill_mask" else "Some text."
        return {field: ["one", "two"] if field in self.interface.lists else text for field in fields}

    def sample_answer(self) -> Any:
        body = self.body_class.model_validate(self.sample())
        examples = self.examples(body)
        return self.respond(body, examples, self.model.answer(self.model.measure(examples[0])[0], examples))
