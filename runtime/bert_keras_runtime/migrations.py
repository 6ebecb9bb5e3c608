"""Exports of format version 1 do not describe their inputs and outputs, so this is what each task's were then."""

from collections.abc import Mapping, Sequence
from typing import Any

_TEXT = {"serving_default": ["text"]}
_UNKNOWN_LIMIT = 2**31 - 1  # These files cut a text themselves.


def older_inputs(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of today's `Interface` that differ in this export. Multiple choice had no `question` input."""
    if manifest["format_version"] > 1 or manifest["task"] != "multiple_choice":
        return {}
    return {"forms": {"serving_default": ("text", "choices")}, "prefixes": {"question": "choices"}}


def interface_of_version_1(manifest: Mapping[str, Any], own_fields: Sequence[str]) -> dict[str, Any]:
    """`own_fields` are the inputs of the file's default signature, which is all that is known of a user's own task."""
    task, settings = manifest["task"], manifest["settings"]
    return (
        dict.fromkeys(("max_bytes", "max_tokens"), _UNKNOWN_LIMIT)
        | {"outputs": _outputs(task, settings)}
        | _inputs(task, settings, own_fields)
    )


def _inputs(task: str, settings: Mapping[str, Any], own_fields: Sequence[str]) -> dict[str, Any]:
    single, pair = ["text"], ["text", "text_pair"]
    if task in ("classification", "multilabel", "regression") and not settings["windows"]:
        forms = {"serving_default": pair, "single": single} if settings["pairs"] else _TEXT | {"pairs": pair}
        return {"forms": forms}
    if task in ("tagging", "spans", "relations"):
        return {"forms": {"words": ["words"]} | _TEXT, "lists": ["words"]}
    if task == "embedding" and (settings.get("query_prompt") or settings.get("document_prompt")):
        return {"forms": _TEXT | {"query": ["query"], "document": ["document"]}}
    if task == "multiple_choice":
        forms = {"serving_default": ["text", "choices"]}
        return {"forms": forms, "lists": ["choices"], "prefixes": {"question": "choices"}}
    others = {"next_sentence": pair, "question_answering": ["question", "context"], "search": ["query"]}
    return {"forms": {"serving_default": others.get(task, own_fields)}}


def _outputs(task: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    if task in ("tagging", "spans", "relations"):
        return _of_entities(task)
    candidates = _prefixed("candidate", "answer start end score")
    classification = {
        "layout": _same("label score scores exit_layer" if settings.get("early_exit") else "label score scores"),
        "labels": {"label": "label_id"},
        "keyed_by": {"scores": "label"},
    }
    by_task: dict[str, dict[str, Any]] = {
        "classification": classification,
        "next_sentence": classification,
        "multilabel": {
            "layout": _same("labels scores"),
            "labels": {"labels": "label_ids"},
            "lengths": {"labels": "num_labels", "label_ids": "num_labels"},
            "keyed_by": {"scores": "labels"},
        },
        "multiple_choice": {"layout": _same("choice score scores"), "lengths": {"scores": "num_choices"}},
        "question_answering": {
            "layout": {**_same("answer start end score"), "candidates": candidates, **_same("no_answer_margin")},
            "spans": {
                "answer": ["context", "start", "end"],
                "candidate_answer": ["context", "candidate_start", "candidate_end"],
            },
            "lengths": dict.fromkeys(candidates.values(), "num_candidates"),
        },
        "fill_mask": {
            "layout": {"masks": _prefixed("mask", "token score")},
            "labels": {"mask_token": "mask_token_id"},
            "lengths": dict.fromkeys(("mask_token", "mask_token_id", "mask_score"), "num_masks"),
        },
        "search": {"layout": {"hits": _prefixed("hit", "id score")}, "labels": {"hit_id": "hit_number"}},
        "embedding": {"vector": "embedding"},
    }
    return by_task.get(task, {})


def _of_entities(task: str) -> dict[str, Any]:
    entities = _prefixed("entity", "text label start end score")
    outputs: dict[str, dict[str, Any]] = {
        "layout": {"entities": entities},
        "labels": {"entity_label": "entity_label_id"},
        "spans": {"entity_text": ["text", "entity_start", "entity_end"]},
        "lengths": dict.fromkeys([*entities.values(), "entity_label_id"], "num_entities"),
    }
    if task == "tagging":
        outputs["layout"]["tags"] = "tags"
        outputs["labels"]["tags"] = "tag_ids"
        outputs["fillers"] = {"tags": ["words", "O"]}
    if task == "relations":
        relations = outputs["layout"]["relations"] = _prefixed("relation", "subject object label score")
        outputs["labels"]["relation_label"] = "relation_label_id"
        outputs["points_into"] = {"relation_subject": "entities", "relation_object": "entities"}
        listed = [*relations.values(), "relation_label_id"]
        for role in ("subject", "object"):
            outputs["spans"][f"{role}_text"] = ["text", f"{role}_start", f"{role}_end"]
            listed += _prefixed(role, "text start end").values()
        outputs["lengths"] |= dict.fromkeys(listed, "num_relations")
    return outputs


def _same(keys: str) -> dict[str, str]:
    return {key: key for key in keys.split()}


def _prefixed(prefix: str, keys: str) -> dict[str, str]:
    return {key: f"{prefix}_{key}" for key in keys.split()}
