"""What every task provides. What only some can do is in `abilities.py`."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import Column
from bert_keras.data.examples import Example
from bert_keras.errors import InputError, check_range, listing, quote
from bert_keras.settings.options import TaskOptions
from bert_keras.settings.validation import check_types, names_of
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base.features import Arrays, rows_of, unit_inputs
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.roles import Role, setting
from bert_keras.tasks.base.schema import Schema
from bert_keras.tasks.base.scorer import OwnEvaluation, Predict, Scorer
from bert_keras.text import packing
from bert_keras.text.unicode import Text
from bert_keras_runtime.outputs import Outputs

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer

Tensors = dict[str, "tf.Tensor"]
Instances = Iterator[tuple[Arrays, dict[str, Any]]]  # The inputs and targets that batches are made of.
Featurize = Callable[[Sequence[dict[str, Any]]], Arrays]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(abc.ABC):
    """The base class of a task of your own: name `columns`, and write `head`, `loss`, `decode` and `evaluate`.

    `featurize`, `decode` and `loss` are made of TensorFlow ops, and the rest is ordinary Python. A task's settings
    are its fields under `@dataclasses.dataclass(frozen=True, kw_only=True)`. They are saved with the model, so they
    must suit JSON.

    Args:
        max_length: Tokens in one row of the encoder.
        layer_mix: Freeze the encoder, and learn a mix of its layers.
        trained_columns: The columns that were chosen for training. `evaluate` and `predict` take them too.

    Example:
        class Head(keras.Layer):
            def __init__(self):
                super().__init__()
                self.dense = keras.layers.Dense(1)

            def call(self, encoded):
                return {"logits": self.dense(encoded["pooled_output"])}

        class Length(bk.Task):
            columns = (bk.Column("text", ()), bk.Column("label", ("words",), "number", is_target=True))
            reads, main_metric = "first", "closeness"

            def head(self, config):
                return Head()

            def loss(self, outputs, features, targets):
                return {"loss": tf.square(outputs["logits"][:, 0] - targets["label"])}

            def decode(self, outputs, features):
                return {"words": outputs["logits"][:, 0]}

            def evaluate(self, examples, predict):
                return {"closeness": -sum(abs(e["label"] - p["words"]) for e, p in zip(examples, predict(examples)))}

        model = bk.finetune(Length, TINY, [{"text": "A fine film.", "words": 3}], epochs=1)
    """

    max_length: int = 128
    layer_mix: bool = setting(False, Role.NOT_DISTILLED)
    trained_columns: dict[str, Any] = dataclasses.field(
        default_factory=dict, hash=False, compare=False, metadata={"roles": (Role.FROM_DATA,)}
    )

    name: ClassVar[str]
    columns: ClassVar[tuple[Column, ...]]
    # What the head reads: "first" (the pooled [CLS]), "positions" (features["positions"]) or "all" tokens.
    reads: ClassVar[str] = "all"
    main_metric: ClassVar[str]  # Higher is better. It picks the best epoch.
    # The keys of what `loss` returns. Those that end in "loss" are summed.
    measures: ClassVar[tuple[str, ...]] = ("loss",)
    longest_default_length: ClassVar[int] = 512  # For a checkpoint that names no length of its own.
    answers_rows_alone: ClassVar[bool] = True  # Whether `decode` can answer one row without the example's others.
    head_learns_faster: ClassVar[bool] = True  # Whether a new head gets a higher learning rate than the encoder.
    schema_class: ClassVar[type[Schema]] = Schema
    head_description: ClassVar[HeadDescription] = HeadDescription()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__)

    def __post_init__(self) -> None:
        check_types(self)
        check_range("max_length", self.max_length, 8)
        for name, value in vars(self).items():
            is_our_limit = name.startswith("max_") and name in names_of(TaskOptions)  # Such as max_windows
            if is_our_limit and value is not None:
                check_range(name, value, 1, 2**20)

    # Settings

    @classmethod
    def with_settings(cls, given: dict[str, Any], stored: dict[str, Any] | None = None) -> Self:
        """The task with a user's `given` settings, and otherwise with those that a checkpoint has `stored`."""
        settings, known = (stored or {}) | given, [field.name for field in dataclasses.fields(cls)]
        if unknown := [name for name in settings if name not in known]:
            is_undeclared = unknown[0] in vars(cls).get("__annotations__", ())
            advice = (
                " Decorate the class with @dataclasses.dataclass(frozen=True, kw_only=True)." if is_undeclared else ""
            )
            raise InputError(
                f"The task {cls.name} has no setting {quote(unknown[0])}. "
                f"Its settings are {listing(known, 30)}.{advice}"
            )
        return cls(**settings)

    def settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        """This task with the settings that follow from its training data, such as the labels."""
        return self

    # The graph

    @property
    def max_tokens(self) -> int:
        """How many tokens of one text are read."""
        return self.max_length

    @property
    def generated_tokens(self) -> int:
        """The most tokens that are tried for one example, over all its beams. It is 0 unless the task writes text."""
        return 0

    @property
    def keeps_end(self) -> bool:
        """Whether it is the beginning of a long text that is cut, as for a prompt that is continued."""
        return False

    def network_class(self) -> type | None:
        """Returns a subclass of `TaskNetwork`, if the task needs more than one pass through the encoder and a head."""
        return None

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        """The encoder's rows, and whatever else `decode` needs. By default, an example is one row, cut to length."""
        texts = [tokenizer.split(text) for text in inputs.values()]
        return packing.truncate(tokenizer.vocabulary, texts, self.max_length)

    @abc.abstractmethod
    def head(self, config: BertConfig) -> keras.Layer:
        """A layer from the encoder's outputs to a dict of tensors, each with one entry a row."""

    @abc.abstractmethod
    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        """The `measures` of each training instance."""

    @abc.abstractmethod
    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        """Finished answers as numbers, each [batch, ...]."""

    # Training

    @property
    def compares_instances(self) -> bool:
        """Whether the loss sets each instance against the rest of its batch, in which no text may then occur twice."""
        return False

    def targets(self, example: Example) -> dict[str, Any]:
        """An example's targets, for tasks that keep `training_units` as it is. "weight" defaults to 1."""
        return {"label": example["label"]}

    def training_units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
        """The training instances: one for each example by default, and one for each window in some tasks."""
        features = featurize(examples)
        for index, example in enumerate(examples):
            yield unit_inputs(features, rows_of(features, index)), self.targets(example)

    # Collaborators

    @functools.cached_property
    def schema(self) -> Schema:
        """How an example is read, checked and shown."""
        return self.schema_class(self)

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        """How the arrays of `decode` become the dict that a user gets. By default, each is one of its keys."""
        return Outputs()

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        """What scores predictions for these examples. A task has either this or its own `evaluate`."""
        return OwnEvaluation(self, examples)

    def evaluate(self, examples: Sequence[Example], predict: Predict) -> dict[str, Any]:
        """Scores by name. Those of one label are named as in "f1/good"."""
        scorer = self.scorer(examples)
        if isinstance(scorer, OwnEvaluation):
            raise InputError(f"The task {self.name} has no method `evaluate`, so it cannot be scored. Write one.")
        return scorer.run(predict)
