"""Scores an embedder or a search on a folder in BEIR's layout, as the published scores are had."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bert_keras.data import beir, documents
from bert_keras.settings.options import ReadOptions
from bert_keras.tasks.base import ranking


def scores(model: Any, folder: Path, batch_size: int | None, options: ReadOptions) -> dict[str, float]:
    """`model` is a predictor. One that answers with hits has its documents already, and any other embeds them."""
    queries, judgments = beir.judged_queries(folder, options)
    texts = list(queries.values())
    if "hits" in model.interface.outputs.layout:
        answers = model.predict(texts, batch_size=batch_size)
        runs: list[ranking.Run] = [{hit["id"]: hit["score"] for hit in answer["hits"]} for answer in answers]
    else:
        runs = _ranked_by_vectors(model, texts, documents.read(folder / beir.CORPUS, options), batch_size)
    return ranking.benchmark_scores(list(queries), runs, judgments)


def _ranked_by_vectors(
    model: Any, queries: Sequence[str], corpus: Iterable[documents.Document], batch_size: int | None
) -> list[ranking.Run]:
    """Each document has one vector, of its title and as much of its text as fits."""
    ids: list[str] = []

    def texts() -> Iterator[str]:
        for document in corpus:
            ids.append(document.id or str(len(ids) + 1))
            yield document.whole_text

    vectors = model.embed(queries, "query", batch_size), model.embed(texts(), "document", batch_size)
    of_queries, of_documents = (ranking.comparable(side, model.task.similarity) for side in vectors)
    return ranking.runs(of_queries, of_documents, ids, ranking.DEPTH + 1)  # One may be the query itself.
