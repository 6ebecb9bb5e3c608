"""Label Studio's JSON export: a task's `data`, and the `result` of its annotation. Also its flat JSON-MIN."""

from typing import Any

from bert_keras.data.source import Records, Source
from bert_keras.errors import quote

_DIRECTIONS = {"right": lambda a, b: [(a, b)], "left": lambda a, b: [(b, a)], "bi": lambda a, b: [(a, b), (b, a)]}


def flatten(where: str, record: Any, source: Source) -> Records | None:
    if isinstance(record, dict) and "annotation_id" in record and source.wants("entities") and not source.chosen:
        return iter([(where, _with_entities(record))])
    is_task = isinstance(record, dict) and isinstance(record.get("data"), dict) and "annotations" in record
    return _task(where, record, source) if is_task else None


def _with_entities(record: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN names the spans as the project does, and leaves them out where there are none."""

    def are_spans(value: Any) -> bool:
        return (
            isinstance(value, list) and bool(value) and all(isinstance(one, dict) and "start" in one for one in value)
        )

    others = {key: value for key, value in record.items() if not are_spans(value)}
    return others | {"entities": [span for value in filter(are_spans, record.values()) for span in value]}


def _task(where: str, task: dict[str, Any], source: Source) -> Records:
    done = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    if not done and source.labelled:
        source.report.skip("<task has|tasks have> no annotation, and <was|were> skipped")
        return
    source.report.notes["<task has|tasks have> several annotations, of which only the first is read"] += len(done) > 1
    results = done[0]["result"] if done else []
    for kind in (result["type"] for result in results if result["type"] not in ("labels", "choices", "relation")):
        source.report.notes[f"<result|results> of the type {quote(kind)} <is|are> not read"] += 1
    entities = [
        result["value"] | {"id": result.get("id"), "label": label}
        for result in results
        if result["type"] == "labels"
        for label in result["value"]["labels"]
    ]
    fields: dict[str, Any] = {"entities": entities} if done and source.wants("entities") else {}
    choices = [choice for result in results if result["type"] == "choices" for choice in result["value"]["choices"]]
    if choices and not source.wants("entities"):
        fields["labels"] = choices
    relations = [
        (*ends, label)
        for result in results
        if result["type"] == "relation"
        for ends in _DIRECTIONS[result.get("direction", "right")](result["from_id"], result["to_id"])
        for label in result.get("labels") or ["related"]
    ]
    yield where, task["data"] | fields | {"relations": relations}
