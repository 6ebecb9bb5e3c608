"""The best documents for each query, by the mix of its similarity and its keywords."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bert_keras.search.snapshot import Snapshot
from bert_keras.tasks.base import ranking
from bert_keras.tasks.search import Search, keywords

_SCORES_AT_ONCE = 2**25
_CANDIDATES_A_HIT = 10  # From the graph and from the keywords, each.


class Query(NamedTuple):
    vector: np.ndarray
    tokens: Sequence[int]
    strings: Mapping[int, str]


Hits = list[tuple[int, float]]  # Each document's place and score.


def best(
    snapshot: Snapshot, queries: Sequence[Query], task: Search, count: int, among: np.ndarray | None, exact: bool
) -> Iterator[Hits]:
    """`among` are the places that pass a filter. Every one of those is compared, also where there is a graph."""
    if among is None and not exact and snapshot.state.documents and snapshot.graph:
        yield from (_through_graph(snapshot, query, task, count) for query in queries)
        return
    places = np.flatnonzero(snapshot.is_alive) if among is None else among
    are_few = len(places) < len(snapshot.numbers) // 8  # Copying their vectors then costs less than reading all.
    step = max(_SCORES_AT_ONCE // max(snapshot.state.keys, 1), 1)
    for first in range(0, len(queries), step):
        part = queries[first : first + step]
        rows = snapshot.similarities(np.array([query.vector for query in part]), places if are_few else None)
        for query, row in zip(part, rows, strict=True):
            scores = snapshot.keyword_scores(query.tokens) if task.keyword_weight != 0 else None
            yield _ranked(snapshot, query, task, count, places, row if are_few else row[places], scores)


def _through_graph(snapshot: Snapshot, query: Query, task: Search, count: int) -> Hits:
    """The graph and the keywords only propose documents. Those, and the ones that the graph lacks, are then scored."""
    wanted = _CANDIDATES_A_HIT * count
    proposed = [np.arange(np.searchsorted(snapshot.first_keys, snapshot.state.keys_in_graph), len(snapshot.numbers))]
    scores = snapshot.keyword_scores(query.tokens) if task.keyword_weight != 0 else None
    if scores is not None:
        promising = np.flatnonzero(scores > scores.max(initial=0) / 4)
        leads = snapshot.leads(query.strings, task.has_flat_codes).values()
        proposed += [promising[ranking.best(scores[promising], wanted)], *(own for own, lead in leads if lead > 0.05)]
    while True:  # Several passages may be of one document, and some of documents that were removed.
        keys = snapshot.graph.search(query.vector, min(wanted, len(snapshot.graph))).keys.astype(np.int64)
        owners = (np.searchsorted(snapshot.first_keys, keys, "right") - 1).clip(0)
        near = np.unique(
            owners[(keys < snapshot.first_keys[owners] + snapshot.passages[owners]) & snapshot.is_alive[owners]]
        )
        if len(near) >= count or wanted >= len(snapshot.graph):
            break
        wanted *= 4
    places = np.unique(np.concatenate([near, *proposed]))
    places = places[snapshot.is_alive[places]]
    return _ranked(snapshot, query, task, count, places, snapshot.similarities(query.vector[None], places)[0], scores)


def _ranked(
    snapshot: Snapshot,
    query: Query,
    task: Search,
    count: int,
    places: np.ndarray,
    similarities: np.ndarray,
    keyword_scores: np.ndarray | None,
) -> Hits:
    scores = similarities
    if keyword_scores is not None and len(places):
        leads = np.zeros(len(snapshot.numbers), np.float32)
        for holders, lead in snapshot.leads(query.strings, task.has_flat_codes).values():
            leads[holders] += lead
        scores = mixed(snapshot, query, task, similarities, keyword_scores[places], leads[places])
    order = ranking.best(scores, count)
    return list(zip(places[order].tolist(), scores[order].tolist(), strict=True))


def mixed(
    snapshot: Snapshot, query: Query, task: Search, similarities: np.ndarray, bm25: np.ndarray, leads: np.ndarray
) -> np.ndarray:
    holders = np.array([len(snapshot.weights(token)[0]) for token in query.tokens])
    usual = keywords.usual_weights(holders, snapshot.state.documents).astype(np.float32)
    return task.mixed(
        similarities[None], bm25[None], leads, usual.sum(), usual[holders == 0].sum(), _largest, np.maximum
    )[0]


def _largest(values: np.ndarray, axis: int, keepdims: bool) -> np.ndarray:
    return values.max(axis, keepdims=keepdims)
