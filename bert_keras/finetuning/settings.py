"""What a user asks of a fine-tuning run, and the settings that the plan completes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_keras.checkpoints.record import Checkpoint
from bert_keras.errors import InputError, check_range
from bert_keras.modeling import resizing
from bert_keras.settings.options import ReadOptions
from bert_keras.settings.validation import names_of, take
from bert_keras.system.storage import PathLike
from bert_keras.training import folder
from bert_keras.training.settings import RunSettings, with_recipe

_PLANNED: tuple[str, ...] = (
    "epochs",
    "batch_size",
    "learning_rate",
    "eval_share",
    "calibrate",
    "abstain",
    "lowercase",
    "fits_head",
)
_PLANNED += ("classifier_pooling", "trains_encoder", "trains_every_token", "head_rate_factor", "stops_by_itself")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneSettings(RunSettings):
    epochs: float = 3
    best_epoch: bool = True
    eval_share: float | None = None
    patience: int | None = None
    calibrate: bool = False
    abstain: float | None = None
    decoder_layers: int | None = None
    keep_layers: tuple[int, ...] = ()
    mine_negatives: int | None = None
    accuracy_budget: float | None = None
    # The plan alone sets the rest.
    fits_head: bool = False  # Whether the head starts as a linear model of the frozen encoder's vectors.
    classifier_pooling: str | None = None  # Which of those vectors it reads. With None, the model's config says so.
    trains_encoder: bool = True
    trains_every_token: bool = False  # Otherwise, only the rows of the token table that the data has are updated.
    head_rate_factor: float = 1  # How many times as fast as the encoder a new head learns.
    stops_by_itself: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("epochs", self.epochs, 0.001)
        check_range("eval_share", self.eval_share or 0, 0, 0.9)
        check_range("patience", 1 if self.patience is None else self.patience, 1)
        check_range("abstain", 0.1 if self.abstain is None else self.abstain, 0.0001, 0.9)
        check_range("mine_negatives", self.mine_negatives or 0, 0, 15)
        check_range("accuracy_budget", self.accuracy_budget or 0, 0, 1)

    def resize(self, checkpoint: Checkpoint) -> Checkpoint:
        if self.keep_layers:
            checkpoint = resizing.with_layers(checkpoint, self.keep_layers)
        return resizing.adapt(super().resize(checkpoint), decoder_layers=self.decoder_layers)

    def identity(self) -> dict[str, Any]:
        """The accuracy budget trains nothing, so a finished run may be repeated with another one."""
        settings = {name: value for name, value in super().identity().items() if name != "accuracy_budget"}
        return settings | {"eval_share": self.eval_share or None, "keep_layers": list(self.keep_layers) or None}


@dataclasses.dataclass(frozen=True)
class Request:
    given: Mapping[str, Any]  # The options that the user or a recipe names.
    decided: Mapping[str, Any]  # What a resumed run chose for itself when it began. It does not choose again.
    settings: FinetuneSettings
    reading: ReadOptions
    others: Mapping[str, Any]  # The options of the task and of the model.
    has_recipe: bool

    @classmethod
    def of(cls, options: Mapping[str, Any], output: PathLike | None) -> "Request":
        given, decided = with_recipe("finetune", options), folder.decisions(output)
        others = dict(given)
        resumed = {name: value for name, value in decided.items() if name in names_of(FinetuneSettings)}
        settings = FinetuneSettings(**resumed | take(others, FinetuneSettings))
        request = cls(given, decided, settings, take(others, ReadOptions), others, bool(options.get("recipe")))
        if request.needs_held_out and settings.strategy == "multi_worker":
            raise InputError(
                "patience, calibrate and abstain do not go with multi_worker, where only the chief scores. "
                "Leave them out."
            )
        return request

    @property
    def needs_held_out(self) -> str | None:
        """The name of a given option that cannot work without rows to score, if there is one."""
        return next((name for name in ("patience", "calibrate", "abstain") if self.given.get(name)), None)

    @property
    def open_names(self) -> set[str]:
        """The settings that the run chooses for itself, and that it keeps when it is resumed."""
        return {*_PLANNED, *self.decided} - self.given.keys()

    def settled(self, name: str, chosen: Any) -> Any:
        """Returns the value of a setting: the user's, or a resumed run's own, or else the one that is `chosen` now."""
        return getattr(self.settings, name) if name in self.given or name in self.decided else chosen
