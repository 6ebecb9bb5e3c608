"""A document that a query has found, as a user gets it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bert_keras.data.values import as_text
from bert_keras.data.writers import to_json
from bert_keras.search import finding
from bert_keras.search.database import Database
from bert_keras.search.finding import Query
from bert_keras.search.records import Record
from bert_keras.search.snapshot import Snapshot
from bert_keras.tasks.search import Search, exact_strings, keywords
from bert_keras.text.tokenizer import Tokenizer
from bert_keras_runtime.outputs import Prediction

_OWN_KEYS = ("id", "score", "text", "passage")


class Hit(NamedTuple):
    number: int
    score: float
    record: Record
    passage: str  # The one that earned the score.

    @classmethod
    def of(
        cls,
        stored: Database,
        snapshot: Snapshot,
        query: Query,
        task: Search,
        tokenizer: Tokenizer,
        found: tuple[int, float],
    ) -> Self:
        place, score = found
        number = int(snapshot.numbers[place])
        record, spans = stored.record(number), np.frombuffer(stored.encoded(number).spans, "<i4").reshape(-1, 2)
        whole_text, scores = record.whole_text, snapshot.vectors_of(place) @ query.vector
        texts = [whole_text[start:end] for start, end in spans]
        if len(texts) > 1 and task.keyword_weight != 0:  # The passages are scored as the documents were.
            leads = snapshot.leads(query.strings, task.has_flat_codes)
            shared = [leads.keys() & exact_strings.in_document(text).keys() if leads else () for text in texts]
            own_leads = np.array([sum(leads[key][1] for key in keys) for keys in shared])
            scores = finding.mixed(
                snapshot, query, task, scores, _keywords_in(texts, snapshot, query, tokenizer), own_leads
            )
        return cls(place, score, record, texts[np.argmax(scores)])

    def shown(self) -> Prediction:
        record = self.record
        shown = {"id": record.id, "score": self.score, "text": record.text}
        shown |= {_key_of(name): value for name, value in record.columns.items()}
        return shown if self.passage == record.whole_text else shown | {"passage": self.passage}


def _keywords_in(texts: Sequence[str], snapshot: Snapshot, query: Query, tokenizer: Tokenizer) -> np.ndarray:
    tokens, asked = tokenizer.split_strings(texts), np.unique(query.tokens)
    weights = keywords.usual_weights(
        np.array([len(snapshot.weights(one)[0]) for one in asked]), snapshot.state.documents
    )
    spans = zip(tokens.firsts, tokens.counts, strict=True)
    return np.array([weights @ np.isin(asked, tokens.ids[first : first + count]) for first, count in spans])


def returned(records: Sequence[Record], names: Sequence[str]) -> dict[str, list[str]]:
    """For an export, whose outputs are strings: each document's text, or its value in each of these columns."""

    def value(record: Record, name: str) -> str:
        cell = record.text if name == "text" else record.columns.get(name)
        text = to_json(cell) if isinstance(cell, list | dict) else as_text(cell)
        return text.encode(errors="replace").decode()

    keys = {name: name if name == "text" else _key_of(name) for name in names if name != "id"}
    return {key: [value(record, name) for record in records] for name, key in keys.items()}


def _key_of(column: str) -> str:
    return f"document_{column}" if column in _OWN_KEYS else column
