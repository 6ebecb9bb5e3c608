"""brat's standoff format: a folder in which each .txt has its annotations in an .ann of the same name."""

import re
from pathlib import Path
from typing import Any

from bert_keras.data.source import Records, Source
from bert_keras.data.text_files import TextFile
from bert_keras.errors import InputError, quote

_ENTITY = re.compile(r"(T\S*)\t(\S+) (\d{1,12} \d{1,12}(?:;\d{1,12} \d{1,12})*)\t?(.*)")
_RELATION = re.compile(r"R\S*\t(\S+) \w+:(\S+) \w+:(\S+)\s*")


def read(source: Source) -> Records | None:
    if not source.path.is_dir():
        return _documents([source.path], source) if source.suffix == ".ann" else None
    files = sorted(source.path.rglob("*.ann"))
    return _documents(files, source) if files else None


def _documents(files: list[Path], source: Source) -> Records:
    for lone in source.path.rglob("*.txt") if source.path.is_dir() else ():
        if not lone.with_suffix(".ann").exists():
            source.report.skip("<text has|texts have> no .ann file, and <was|were> skipped")
    for path in files:
        text = "".join(TextFile(path.with_suffix(".txt"), source.options.get("encoding")).chunks())
        # Offsets count the file's own line ends, which reading has made line feeds.
        candidates = (text, text.replace("\n", "\r\n"))
        annotations, relations = TextFile(path, source.options.get("encoding")), []
        entities: list[dict[str, Any]] = []
        for number, line in enumerate(annotations.lines(), 1):
            entity = _ENTITY.fullmatch(line)
            offsets = [int(offset) for offset in re.split("[ ;]", entity[3])] if entity else []
            if entity and any(_is_unbroken(offsets, one) for one in candidates):
                place = {"start": offsets[0], "end": offsets[-1], "text": entity[4]}
                entities.append({"id": entity[1], "label": entity[2], **place})
            elif relation := _RELATION.fullmatch(line):
                relations.append({"type": relation[1], "from_id": relation[2], "to_id": relation[3]})
            elif entity or re.match(r"[EAMN*]\S*\t", line):
                source.report.notes[
                    "<event|events>, <attribute|attributes> or <entity|entities> in several pieces <is|are> not used"
                ] += 1
            elif line.strip() and not line.startswith("#"):
                raise InputError(f"{annotations.where(number)}: {quote(line)} is not a brat annotation. Fix the line.")
        text = max(
            candidates, key=lambda one: sum(one[e["start"] : e["end"]].split() == e["text"].split() for e in entities)
        )
        known = {entity["id"] for entity in entities}
        joined = [relation for relation in relations if {relation["from_id"], relation["to_id"]} <= known]
        unused = len(relations) - len(joined)
        source.report.notes[
            "<relation joins|relations join> events or entities in several pieces, and <is|are> not used"
        ] += unused
        yield str(path), {"text": text, "entities": entities, "relations": joined}


def _is_unbroken(offsets: list[int], text: str) -> bool:
    """A line break splits an entity into pieces, between which there is only white space."""
    return all(not text[end:start].strip() for end, start in zip(offsets[1::2], offsets[2::2], strict=False))
