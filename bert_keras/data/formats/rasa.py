"""Rasa's NLU data in YAML: each intent's examples, with entities as in `[Leeds](city)`."""

import json
import re
from typing import Any

import yaml

from bert_keras.data.limits import MAX_RECORD_CHARACTERS, too_long
from bert_keras.data.source import Records, Source
from bert_keras.errors import InputError, interpreting, quote

_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\(([^():]+)(?::[^()]+)?\)|(\{[^{}]+\})|(\[\s*\{[^\[\]]+\]))")


def read(source: Source) -> Records | None:
    return _examples(source) if source.suffix in (".yml", ".yaml") else None


def _examples(source: Source) -> Records:
    for block in _blocks(source):
        with interpreting(source.name):
            if "intent" not in block:
                source.report.notes[
                    "<synonym|synonyms>, <pattern|patterns> or lookup <table is|tables are> not used"
                ] += 1
                continue
            for number, annotated in enumerate(_texts(block.get("examples") or [], source), 1):
                where = f"{source.name}, intent {quote(block['intent'])}, example {number}"
                text, entities = _without_annotations(annotated)
                targets = {"entities": entities} if source.wants("entities") else {"label": block["intent"]}
                yield where, {"text": text} | targets


def _blocks(source: Source) -> list[Any]:
    if sum(map(len, source.text.chunks())) > MAX_RECORD_CHARACTERS:
        raise too_long(source.name)
    try:
        # This loader makes nothing but strings, so it runs no code, and the intents "yes" and "no" stay words.
        document = yaml.load("".join(source.text.chunks()), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source.name} is not valid YAML ({' '.join(str(error).split())[:200]}). Fix it.") from None
    if not isinstance(document, dict) or not isinstance(document.get("nlu"), list):
        raise InputError(f'{source.name} has no list named "nlu". YAML is read only as Rasa\'s NLU data.')
    return document["nlu"]


def _texts(examples: Any, source: Source) -> list[str]:
    """From one text with an example on each line, or from a list of examples that have metadata."""
    if not isinstance(examples, str):
        return [(example if isinstance(example, str) else example["text"]).strip() for example in examples]
    lines = [line.strip() for line in examples.splitlines() if line.strip()]
    for line in lines:
        if not line.startswith("-"):
            source.report.skip(
                '<line does|lines do> not begin with "-" among the examples, and <was|were> skipped, as in Rasa'
            )
    return [line[1:].strip() for line in lines if line.startswith("-")]


def _without_annotations(annotated: str) -> tuple[str, list[tuple[int, int, str, str]]]:
    text, entities, copied = "", [], 0
    for match in _ENTITY.finditer(annotated):
        mention, label, one, several = match.groups()
        text += annotated[copied : match.start()]
        labels = [label] if label else [entity["entity"] for entity in json.loads(several or f"[{one}]")]
        entities += [(len(text), len(text) + len(mention), own, mention) for own in labels]
        text, copied = text + mention, match.end()
    return text + annotated[copied:], entities
