"""Brings what earlier releases stored up to today's forms. The runtime has its own, for the interface of an export."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")


def task_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """An embedder used to store how it was last scored."""
    return {name: value for name, value in stored.items() if name != "is_scored_by_rank"}


def run(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Converts a run.json. What a run before version 3 stored as its settings becomes what it has decided.

    Those runs fitted no head that they could keep, updated every token's row, and never stopped by themselves.
    """
    if stored["format_version"] >= 3:
        return dict(stored)
    settings = task_settings(stored["settings"])
    if stored["format_version"] == 1:  # It lacks the options that came later, which it therefore did not use.
        settings = dict.fromkeys(("teacher", "lora_rank", "freeze_layers", "add_tokens", "eval_share")) | settings
    if "task" not in settings:  # A pretraining run that stored no casing left its vocabulary's as it was.
        casing = {"lowercase": settings["lowercase"]} if "lowercase" in settings else {"keeps_casing": True}
        return dict(stored) | {"settings": settings, "decided": casing}

    plan, was_few_shot = settings.pop("plan", None) or {}, settings.pop("few_shot", False)
    settings.pop("kept_labels", None)
    decided: dict[str, Any] = {
        "fits_head": False,
        "trains_every_token": True,
        "stops_by_itself": False,
        "calibrate": False,
    }
    decided |= {"abstain": None, "head_rate_factor": plan.get("head_rate_factor", 1)}
    if was_few_shot:  # Its steps were over pairs of texts, and its head is still untrained.
        del settings["epochs"], settings["batch_size"]
        decided |= {"classifier_pooling": "mean", "head_rate_factor": 20}
    if settings["task"] == "generation":  # A run that began before targets had marks for spaces goes on without them.
        decided["marks_spaces"] = False
    names = (*decided, "epochs", "batch_size", "learning_rate", "eval_share", "freeze_layers", "lowercase", "labels")
    decided |= {name: settings[name] for name in names if name in settings}
    return dict(stored) | _with_comparable_data(settings) | {"decided": decided}


def _with_comparable_data(settings: dict[str, Any]) -> dict[str, Any]:
    """The digests were taken after rows were held out or rewritten.

    Where any were, only their number can be checked.
    """
    joined_questions = settings["task"] == "multiple_choice" and "has_question" not in settings
    was_rewritten = settings.get("mine_negatives") or settings.get("teacher") or joined_questions
    if not (settings.get("eval_share") or was_rewritten):
        return {"settings": settings}
    counts = [int(settings.pop(name).split()[0]) for name in ("training data", "held-out data")]
    if not settings.get("eval_share"):
        return {"settings": settings}
    rows = {} if was_rewritten else {"number of training rows": sum(counts)}
    warning = (
        "an earlier release began this run, and held other rows out. Its score may be too high, so test on new data."
    )
    return {"settings": settings | rows, "warning": warning}


def has_checksum(state: Mapping[str, Any]) -> bool:
    return state.get("format_version") != 1


def checkpoint_state(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Converts a state.json. Its notes once had only the kept validation, which was then the best one too."""
    state = {name: value for name, value in stored.items() if name != "format_version"}
    if notes := state.get("notes"):
        state["notes"] = {"best_score": notes["score"], "best_step": notes["step"]} | notes
    return state


def checkpoint_variables(stored: Sequence[Item], paths: Sequence[str]) -> list[Item]:
    """In version 1, the optimizer's variables had a second copy of the weights, before its running means.

    `paths` are those of the variables that are to be filled.
    """
    means = [place for place, path in enumerate(paths) if path.endswith("_mean")]
    if not means or len(stored) != len(paths) + len(means):
        return list(stored)
    return [*stored[: means[0]], *stored[means[0] + len(means) :]]


def incoming_folder(objects: Collection[str], todays: str) -> str:
    """Returns where an interrupted upload has its objects.

    Under the old name, only its mark shows that they are ours.
    """
    return ".incoming/" if ".incoming/.ready" in objects else todays
