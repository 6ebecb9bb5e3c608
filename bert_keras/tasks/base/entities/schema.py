"""Examples of words with tags, or of a text with entities. Either way, the gold becomes entities with offsets."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from bert_keras.data.examples import Example, on_disk
from bert_keras.data.formats import tagged_sentences
from bert_keras.data.source import Report
from bert_keras.data.values import as_list, split_words
from bert_keras.errors import InputError, listing
from bert_keras.settings.options import ReadOptions
from bert_keras.tasks.base import labels as label_names
from bert_keras.tasks.base.entities import annotations as span_annotations
from bert_keras.tasks.base.entities import scheme, span_ends, tag_sets
from bert_keras.tasks.base.entities.scheme import Entity
from bert_keras.tasks.base.schema import Forms, Schema
from bert_keras_runtime.outputs import text_of


class EntitySchema(Schema):
    @functools.cached_property
    def forms(self) -> Forms:
        return {"words": ("words",), "serving_default": ("text",)}

    def settle_conventions(
        self, examples: Iterator[Example], options: ReadOptions, report: Report
    ) -> Iterator[Example]:
        counts: Counter[str] = Counter()
        first_places: dict[str, str] = {}

        def counted(example: Example) -> Example:
            counts.update(example.get("tags", ()))
            first_places.update({tag: example.where for tag in example.get("tags", ()) if tag not in first_places})
            return example

        held = on_disk(map(counted, map(self._with_tags, examples)))
        spellings = tag_sets.respelled(counts, first_places, self.task.labels)
        has_inclusive_ends = span_ends.are_inclusive(held, options, report)
        for example in held:
            if "tags" in example:
                example["tags"] = [spellings.get(tag, tag) for tag in example["tags"]]
            yield span_ends.made_exclusive(example) if has_inclusive_ends else example

    def _with_tags(self, example: Example) -> Example:
        """Where the example has a tag for each word, in whichever field and form, it gets `words` and named `tags`."""
        given = example.get("entities")
        listed = split_words(given) if isinstance(given, str) and tagged_sentences.are_tags(given) else as_list(given)
        if listed and all(isinstance(tag, str | int) for tag in listed) and ("words" in example or "text" in example):
            example["tags"] = list(map(str, listed))
            del example["entities"]
        if "tags" in example and "words" not in example and "entities" in example:
            del example["tags"]  # These are the keywords of a text that has spans.
        if "tags" in example and "words" not in example and "text" in example:
            example["words"] = tagged_sentences.words_for(example.pop("text"), example["tags"])
        tags = example.get("tags", ())
        if any(map(str.isdecimal, tags)) and (self.task.numbered_tags or set(filter(str.isdecimal, tags)) != {"0"}):
            example["tags"] = self._named(tags, example.where)
        return example

    def _named(self, tags: Sequence[str], where: str) -> list[str]:
        names = self.task.numbered_tags
        if not names:
            raise InputError(
                f"{where}: the tags are numbers, and nothing in the data names them. They need not be in any model's "
                "order. Name them, in the data's order, with --labels."
            )
        return [names[label_names.id_of(tag, names, where)] for tag in tags]

    def labels_in(self, example: Example) -> Sequence[str]:
        return [entity.label for entity in example["entities"]]

    def show(self, example: Example) -> dict[str, Any]:
        text = text_of(example)
        entities = [{"text": text[e.start : e.end], **e._asdict()} for e in example.get("entities", ())]
        return {"text": text, "entities": entities}

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        self.fields_of(example)
        if not labelled:
            return example
        if "words" in example and "tags" in example:
            example["entities"] = self._entities_from_tags(example)
        elif "text" in example and "entities" in example:
            example.pop("words", None)
            example["entities"] = self.usable(sorted(set(span_annotations.entities_in(example, notes))), notes)
        else:
            raise InputError(
                f'{example.where} has {listing(example)}. Give it "words" and "tags", or "text" and "entities".'
            )
        return example

    def _entities_from_tags(self, example: Example) -> list[Entity]:
        words, tags = example["words"], example["tags"]
        if len(words) != len(tags):
            raise InputError(f"{example.where} has {len(words)} words and {len(tags)} tags. Give each word one tag.")
        starts = [0, *itertools.accumulate(len(word or " ") + 1 for word in words)]
        return [Entity(starts[first], starts[stop] - 1, label) for first, stop, label in scheme.entities_of(tags)]

    def usable(self, entities: list[Entity], notes: Counter[str]) -> list[Entity]:
        """Those of an example's entities that the task can learn."""
        return entities
