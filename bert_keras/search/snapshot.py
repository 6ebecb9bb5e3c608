"""An index's vectors and keywords in memory, as they were at one moment. After a change, only what is new is read."""

import array
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from bert_keras.search import filters, neighbours
from bert_keras.search.database import Database, State
from bert_keras.tasks.search import exact_strings, keywords


class Postings(NamedTuple):
    """For each term, which is a token or an exact string, the documents that have it and how often."""

    terms: np.ndarray  # Sorted.
    starts: np.ndarray  # [terms + 1]
    documents: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, terms: np.ndarray, lengths: np.ndarray) -> Self:
        """`terms` are those of all the documents, end to end."""
        is_small = terms.dtype.itemsize == 4  # A token's id is its own rank among the tokens.
        distinct, ranks = (
            (np.arange(terms.max(initial=0) + 1), terms) if is_small else np.unique(terms, return_inverse=True)
        )
        by_document = np.ones(len(terms), np.int32), ranks, np.concatenate([[0], np.cumsum(lengths)])
        by_term = scipy.sparse.csr_array(by_document, (len(lengths), len(distinct))).tocsc()
        by_term.sum_duplicates()
        return cls(distinct, by_term.indptr, by_term.indices, by_term.data)

    def of_term(self, term: int) -> tuple[np.ndarray, np.ndarray]:
        rank = int(np.searchsorted(self.terms, term))
        is_there = rank < len(self.terms) and self.terms[rank] == term
        entries = slice(*self.starts[rank : rank + 2]) if is_there else slice(0)
        return self.documents[entries], self.counts[entries]


class Segment:
    """The documents after a number."""

    def __init__(self, database: Database, after: int) -> None:
        integers, (tokens, hashes, vectors) = array.array("q"), (bytearray() for _ in range(3))
        for number, first_key, spans, own_tokens, own_codes, own_vectors in database.encoded_after(after):
            integers.extend((number, first_key, len(spans) // 8, len(own_tokens) // 4, len(own_codes) // 8))
            tokens += own_tokens
            hashes += own_codes
            vectors += own_vectors
        self.numbers, self.first_keys, self.passages, self.lengths, string_counts = np.reshape(
            integers, (-1, 5)
        ).T.copy()
        self.vectors = np.frombuffer(vectors, "<f4").reshape(self.passages.sum(), -1 if vectors else 0)
        self.firsts = np.cumsum(self.passages) - self.passages  # Each document's first vector.
        self.tokens = Postings.of(np.frombuffer(tokens, "<i4"), self.lengths)
        self.strings = Postings.of(np.frombuffer(hashes, "<i8"), string_counts)
        self.cells: filters.Cells | None = None  # They are read for the first filter.
        self.until = database.state.last_number

    def similarities(self, queries: np.ndarray, places: np.ndarray | None = None) -> np.ndarray:
        """[queries, documents]: of each document's best passage, for all the documents or for those at `places`."""
        vectors, firsts = self.vectors, self.firsts
        if places is not None:
            counts = self.passages[places]
            firsts = np.cumsum(counts) - counts
            vectors = vectors[np.repeat(self.firsts[places] - firsts, counts) + np.arange(counts.sum())]
        if not len(vectors):
            return np.zeros((len(queries), 0), np.float32)
        scores = queries @ vectors.T
        return scores if len(firsts) == len(vectors) else np.maximum.reduceat(scores, firsts, 1)


class Snapshot:
    """Documents are known here by their places: first those of the old segment, and then those of the recent one."""

    def __init__(self, database: Database, folder: Path, earlier: "Snapshot | None") -> None:
        self.state: State = database.state
        keeps_old = (
            earlier is not None
            and (earlier.state.origin, earlier.state.compactions) == (self.state.origin, self.state.compactions)
            and 0 <= self.state.last_number - earlier.old.until <= len(earlier.old.numbers) // 4
        )
        self.old: Segment = earlier.old if earlier and keeps_old else Segment(database, 0)
        self.recent = Segment(database, self.old.until)
        self.numbers, self.first_keys, self.passages, self._lengths = (
            np.concatenate([getattr(self.old, name), getattr(self.recent, name)])
            for name in ("numbers", "first_keys", "passages", "lengths")
        )
        self.is_alive = ~np.isin(self.numbers, database.removed())
        self.mean_length = max(self._lengths[self.is_alive].sum() / max(self.state.documents, 1), 1e-9)
        self._weights: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._folder = folder
        if earlier and keeps_old and earlier.state.graph == self.state.graph and "graph" in vars(earlier):
            self.graph = earlier.graph

    @functools.cached_property
    def graph(self) -> Any:
        """Opening it takes longer than an exact search does, so it is kept. A small collection has none."""
        return self.state.graph and neighbours.read_graph(self._folder / self.state.graph)

    def similarities(self, queries: np.ndarray, places: np.ndarray | None = None) -> np.ndarray:
        """As a segment's. `places` must be sorted."""
        if places is None:
            return np.hstack([self.old.similarities(queries), self.recent.similarities(queries)])
        first_recent = len(self.old.numbers)
        old, recent = np.split(places, [np.searchsorted(places, first_recent)])
        return np.hstack(
            [self.old.similarities(queries, old), self.recent.similarities(queries, recent - first_recent)]
        )

    def vectors_of(self, place: int) -> np.ndarray:
        segment, own = (
            (self.old, place) if place < len(self.old.numbers) else (self.recent, place - len(self.old.numbers))
        )
        return segment.vectors[segment.firsts[own] :][: segment.passages[own]]

    def _holders(self, old: Postings, recent: Postings, term: int) -> tuple[np.ndarray, np.ndarray]:
        (old_places, old_counts), (places, counts) = old.of_term(term), recent.of_term(term)
        places, counts = (
            np.concatenate([old_places, places + len(self.old.numbers)]),
            np.concatenate([old_counts, counts]),
        )
        return places[self.is_alive[places]], counts[self.is_alive[places]]

    def weights(self, token: int) -> tuple[np.ndarray, np.ndarray]:
        """The places of the documents that have a token, and its weight in each."""
        if token not in self._weights:
            places, counts = self._holders(self.old.tokens, self.recent.tokens, token)
            weights = keywords.bm25(counts, self._lengths[places], self.mean_length, self.state.documents)
            self._weights[token] = places.astype(np.intp), weights.astype(np.float32)
        return self._weights[token]

    def keyword_scores(self, tokens: Iterable[int]) -> np.ndarray:
        scores = np.zeros(len(self.numbers), np.float32)
        for token in tokens:
            np.add.at(scores, *self.weights(token))
        return scores

    def leads(self, strings: Mapping[int, str], has_flat_codes: bool) -> dict[int, tuple[np.ndarray, float]]:
        """Returns, for each of the strings that any document has, the places of those and what it adds to each."""
        holders = {key: self._holders(self.old.strings, self.recent.strings, key)[0] for key in strings}
        return {
            key: (places, keywords.lead_of(strings[key], len(places), self.state.documents, has_flat_codes))
            for key, places in holders.items()
            if len(places)
        }

    def passing(self, database: Database, where: Mapping[str, Any]) -> np.ndarray:
        """Returns the places of the documents that pass a filter."""
        for segment in (self.old, self.recent):
            segment.cells = segment.cells or filters.Cells(database.records_among(segment.numbers), segment.numbers)
        passes = [segment.cells.passing(where) for segment in (self.old, self.recent) if segment.cells]
        return np.flatnonzero(np.concatenate(passes) & self.is_alive)

    def keyword_tables(self, vocabulary_size: int, texts: Iterable[str], has_flat_codes: bool) -> keywords.Tables:
        """For an export, in which the documents that are left, whose `texts` these are, are numbered from 0."""
        renumbered = np.cumsum(self.is_alive) - 1
        places, weights = zip(*map(self.weights, range(vocabulary_size)), strict=True)
        strings = {key: word for text in texts for key, word in exact_strings.in_document(text).items()}
        leads = self.leads(strings, has_flat_codes)
        entries = [(key, renumbered[place], lead) for key, (own, lead) in leads.items() for place in own if lead]
        # These match nothing. TFLite's converter fails on a table whose values are all the same.
        fillers = [(-1, 0, 0.0), (-(2**40), 0, 1.0)]
        hashes, documents, own_leads = map(np.array, zip(*entries, *fillers, strict=True))
        return keywords.Tables(
            starts=np.cumsum([0, *map(len, places)]),
            documents=np.append(renumbered[np.concatenate(places)], 0),
            weights=np.append(keywords.Tables.whole_weights(np.concatenate(weights)), 0),
            string_hashes=exact_strings.halves(hashes),
            string_documents=documents,
            string_leads=keywords.Tables.whole_weights(own_leads),
        )
