"""A collection that is searched by meaning and by keywords."""

import copy
import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from bert_keras.checkpoints.record import ENCODER_PARTS, part_of
from bert_keras.data import beir, documents
from bert_keras.data.values import as_text
from bert_keras.errors import InputError, check_choice, quote
from bert_keras.inference.batching import split_rows
from bert_keras.inference.pipeline import Pipeline
from bert_keras.inference.predictor import Predictor
from bert_keras.search import changes, database, filters, finding, store
from bert_keras.search.hits import Hit, returned
from bert_keras.settings.options import Data, ReadOptions
from bert_keras.settings.validation import check_names
from bert_keras.system import remote, storage
from bert_keras.system.reporting import counted, log
from bert_keras.tasks.base import ranking
from bert_keras.tasks.embedding.task import Embedding
from bert_keras.tasks.regression import Regression
from bert_keras.tasks.search import Search, exact_strings
from bert_keras_runtime.outputs import Prediction

MOST_EXPORTED_PASSAGES = 100_000
_RERANKED = 50


class Index(Predictor):
    """A collection's documents and their vectors, in a folder. `Index.build` makes one, and `bk.load` opens it again.

    It also has a pipeline's `predict`, `stream` and `write_predictions`, and an `evaluate` for BEIR's layout.
    `bk.export.saved_model` and `bk.export.tflite` take it, up to 100,000 passages.

    Args:
        folder: An index's folder.
        top_k: How many hits a query gets.
        reranker: A cross-encoder, or its name. It scores the best 50 hits again, or `top_k` if that is more.
        exact: Compare with every vector, even past 200,000 of them.
        keyword_weight: The keywords' share in a score, from 0 to 1. By default, each query gets its own.
        where: Columns, each with the value that a hit must have, a list of values, or operators such as "$gte".
        returns: What an export's hits have beside their id and score: "text", or the names of columns.

    Example:
        bk.Index.build(bk.load(TINY), ["Returns take a week.", "We ship on Mondays."], output="runs/help")
        print(len(bk.Index("runs/help")))
    """

    task: Search
    takes_options = True  # For the server: a request may have its own `top_k` and `where`.

    def __init__(
        self,
        folder: storage.PathLike,
        top_k: int = 10,
        reranker: Predictor | storage.PathLike | None = None,
        exact: bool = False,
        *,
        keyword_weight: float | None = None,
        where: Mapping[str, Any] | None = None,
        returns: Sequence[str] = (),
    ) -> None:
        self._store, self._exact = store.Store(storage.local(folder)), exact
        scoring: dict[str, Any] = self._store.scoring | (
            {} if keyword_weight is None else {"keyword_weight": keyword_weight}
        )
        self.task = Search(**self.embedder.task.settings() | scoring, top_k=top_k)
        self.vocabulary = self.embedder.vocabulary
        self._reranker, self._where = _checked_reranker(reranker), where
        self._returns = [returns] if isinstance(returns, str) else list(returns)

    @property
    def embedder(self) -> Pipeline:
        return self._store.embedder

    def __len__(self) -> int:
        return self._store.state().documents

    @classmethod
    def build(
        cls,
        embedder: Predictor,
        data: Data,
        output: storage.PathLike,
        *,
        confirm: bool = False,
        **options: Unpack[ReadOptions],
    ) -> "Index":
        """Embeds a collection. The same call resumes an interrupted one.

        An index follows a file or a folder: the same call embeds what is new or changed, and removes what is gone.

        Args:
            embedder: An embedding model. The index keeps a copy.
            data: A file, strings, dicts or a DataFrame. A document has a `text`, and maybe an `id`, a `title`, which
                is embedded before it, and other columns, which come back with its hits. In a folder, each Markdown or
                text file is a document.
            output: A new or empty folder, or an index of the same embedder.
            confirm: Go on even if most of the source's documents would go, or another source's would be replaced.
            **options: How a file is read.

        Returns:
            The index.

        Example:
            documents = [{"id": "a", "text": "Returns take a week.", "url": "/returns"}]
            index = bk.Index.build(bk.load(TINY), documents, output="runs/faq")
        """
        if not isinstance(embedder, Pipeline):
            raise InputError(
                f"The embedder is {quote(embedder)}, but must be a Pipeline. Open a checkpoint with bk.load."
            )
        check_names(options, ReadOptions)
        if not isinstance(embedder.task, Embedding):
            raise InputError(
                f'This model is for {embedder.task.name}, and gives no vectors. Load it with task="embedding".'
            )
        embedder = embedder.rebuilt(windows=False) if embedder.task.windows else embedder
        store.Store.start(storage.local(output), embedder)
        index = cls(output)
        index._take(data, options, follows=True, is_confirmed=confirm)
        return index

    def add(self, data: Data, **options: Unpack[ReadOptions]) -> None:
        """Adds documents. One that has the id of an earlier document replaces it.

        Args:
            data: As for `build`.
            **options: How a file is read.

        Example:
            bk.Index.build(bk.load(TINY), ["Returns take a week."], output="runs/more").add(["We ship on Mondays."])
        """
        check_names(options, ReadOptions)
        self._take(data, options, follows=False)

    def _take(self, data: Data, options: ReadOptions, follows: bool, is_confirmed: bool = False) -> None:
        data = storage.local(str(data)) / beir.CORPUS if beir.recognizes(data) else data
        file = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
        if remote.is_url(data):  # An index knows the source that it follows by its path.
            raise InputError(f"{data} is a URL, and an index reads local files. Copy the file.")
        file = file if file and (file.is_file() or file.is_dir()) else None  # A pipe is never the same twice.
        with self._store.changing() as path:
            counts = changes.apply(
                self._store.folder, path, self.embedder, documents.read(data, options), file, follows, is_confirmed
            )
        log.info(
            "The index is in %s. It has %s documents: %s new, %s changed, %s removed, and %s unchanged.",
            self._store.folder,
            *(f"{count:,}" for count in (len(self), *counts)),
        )

    def remove(self, ids: str | int | Iterable[str | int]) -> None:
        """Removes documents. Their texts are erased from the index's folder.

        Args:
            ids: The documents' ids, or one. If the index lacks any of them, nothing is removed.

        Example:
            index = bk.Index.build(bk.load(TINY), ["Returns take a week.", "We are closed."], output="runs/less")
            index.remove(index.search("closed")["hits"][0]["id"])
        """
        wanted = dict.fromkeys(map(as_text, [ids] if isinstance(ids, str | int) else ids))
        with self._store.changing() as path, database.transaction(path, writes=True) as stored:
            for one in wanted:
                found = stored.known("id", one.encode(errors="backslashreplace").decode())
                if not found:
                    raise InputError(
                        f"{self._store.folder} has no document with the id {quote(one)}, so none was removed."
                    )
                stored.remove(found[0].number)
        log.info(
            "Removed %s from %s, which now has %s.",
            counted(len(wanted), "document", "documents"),
            self._store.folder,
            f"{len(self):,}",
        )

    def search(
        self,
        queries: str | Iterable[str],
        top_k: int | None = None,
        reranker: Predictor | storage.PathLike | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        keyword_weight: float | None = None,
    ) -> Any:
        """Finds the documents that are closest in meaning and in their words.

        Args:
            queries: Any number of texts, or one.
            top_k: In place of the index's own, which is 10 by default.
            reranker: In place of the index's own.
            where: In place of the index's own, as in {"team": "billing"}. It applies before the ranking.
            keyword_weight: In place of the index's own. With 0, only the meaning counts.

        Returns:
            For each query, a dict of `hits`, the best first. A hit has the document's `id`, `score`, `text` and other
            columns, and if it is long, its best `passage`. One string gives one dict.

        Example:
            index = bk.Index.build(bk.load(TINY), ["Returns take a week.", "We ship on Mondays."], output="runs/shop")
            print(index.search(["When do you ship?"], top_k=1)[0]["hits"])
        """
        variant = copy.copy(self)
        given: dict[str, Any] = {"top_k": top_k, "keyword_weight": keyword_weight}
        variant.task = dataclasses.replace(self.task, **{name: one for name, one in given.items() if one is not None})
        variant._where = self._where if where is None else where
        variant._reranker = _checked_reranker(reranker) or self._reranker
        return variant.predict(queries)

    def answer(self, fields: tuple[str, ...], inputs: Sequence[dict[str, Any]]) -> Sequence[dict[str, Any]]:
        answers = []
        for options, own in itertools.groupby(inputs, lambda example: example.get("options", {})):
            top_k, where = options.get("top_k", self.task.top_k), options.get("where", self._where)
            answers += self._answers([example["query"] for example in own], top_k, where)
        return answers

    def _answers(self, texts: Sequence[str], top_k: int, where: Mapping[str, Any] | None) -> list[dict[str, Any]]:
        queries, are_truncated = self._queries(texts)
        count = max(top_k, _RERANKED) if self._reranker else top_k
        with self._store.reading() as (stored, snapshot):
            task, among = dataclasses.replace(self.task, mean_length=float(snapshot.mean_length)), None
            if where is not None:
                filters.check(where, stored.column_names())
                among = snapshot.passing(stored, where) if where else None
            if among is not None and not len(among):
                log.warning("No document has the values that `where` asks for. Check their spelling and their case.")
            ranked = finding.best(snapshot, queries, task, count, among, self._exact)
            found = [
                [Hit.of(stored, snapshot, query, task, self.embedder.tokenizer, one) for one in own]
                for query, own in zip(queries, ranked, strict=True)
            ]
        answers = []
        for text, own, truncated in zip(texts, found, are_truncated, strict=True):
            hits = self._reranked(text, own)[:top_k]
            served = {f"hit_{name}": [getattr(hit, name) for hit in hits] for name in ("number", "score")}
            served["hit_id"] = [hit.record.id for hit in hits]
            answers.append({"hits": [hit.shown() for hit in hits], "truncated": truncated} | served)
        return answers

    def _queries(self, texts: Sequence[str]) -> tuple[list[finding.Query], list[bool]]:
        """The keywords are the tokens that the embedder reads, as they are in an export."""
        embedding = self.embedder.task
        assert isinstance(embedding, Embedding)
        inputs = [embedding.as_input(text, "query") for text in texts]
        rows = split_rows(self.embedder.in_graph(self._store.embed_query, inputs))
        vectors = ranking.comparable(np.array([row["embedding"] for row in rows]), self.task.similarity)
        queries = []
        for text, vector, row in zip(texts, vectors, rows, strict=True):
            ids = row["token_ids"][row["padding_mask"] > 0]
            tokens = ids[self._store.prompt_tokens : len(ids) - self._store.end_tokens]
            queries.append(
                finding.Query(vector, tokens.tolist(), exact_strings.in_query(text[: self.interface.max_bytes]))
            )
        return queries, [bool(row["truncated"]) for row in rows]

    def _reranked(self, query: str, hits: list[Hit]) -> list[Hit]:
        if not self._reranker or not hits:
            return hits
        answers = self._reranker.predict([{"text": query, "text_pair": hit.passage} for hit in hits])
        scored = [hit._replace(score=answer["value"]) for hit, answer in zip(hits, answers, strict=True)]
        return sorted(scored, key=lambda hit: -hit.score)

    def fingerprint(self) -> str:
        return f"{self._store.state()} {self._exact} {self._where} {self._reranker and self._reranker.fingerprint()}"

    @property
    def content_id(self) -> str:
        """It stays the same as the documents change, since an index that is being served follows them by itself."""
        return f"{self.embedder.content_id}-{self._store.state().origin % 2**32:08x}"

    def present(self, example: Mapping[str, Any], answer: dict[str, Any]) -> Prediction:
        """An index has its documents' texts too, which no array of an export holds."""
        return {"hits": answer["hits"], "truncated": bool(answer["truncated"])}

    def as_pipeline(self) -> Pipeline:
        """The whole search as one model, for export."""
        if self._reranker or self._where:
            raise InputError(
                "An export holds the embedder and the documents, and no reranker or filter. Leave that out."
            )
        with self._store.reading() as (stored, snapshot):
            places = np.flatnonzero(snapshot.is_alive)
            counts = snapshot.passages[places]
            if not 0 < counts.sum() <= MOST_EXPORTED_PASSAGES:
                raise InputError(
                    f"The index has {counts.sum():,} passages, and an export holds {MOST_EXPORTED_PASSAGES:,}, "
                    "since it compares each query with all. Serve the index itself, with bert-keras serve."
                )
            for name in self._returns:
                check_choice("column to return", name, ["text", *stored.column_names()])
            records = [stored.record(number) for number in snapshot.numbers[places].tolist()]
            vectors = np.concatenate(list(map(snapshot.vectors_of, places.tolist())))
            tables, texts = None, (record.whole_text for record in records)
            if self.task.keyword_weight != 0:
                tables = snapshot.keyword_tables(len(self.vocabulary.tokens), texts, self.task.has_flat_codes)
        task = dataclasses.replace(
            self.task,
            ids=tuple(record.id for record in records),
            passage_counts=tuple(counts.tolist()),
            keyword_tables=tables.to_text() if tables else "",
            mean_length=float(snapshot.mean_length),
            prompt_tokens=self._store.prompt_tokens,
            end_tokens=self._store.end_tokens,
            returned=returned(records, self._returns),
        )
        checkpoint = self.embedder.checkpoint()
        weights = {
            name: read for name, read in checkpoint.weights.items() if part_of(name) in (*ENCODER_PARTS, "layer_mix")
        }
        weights["search/passages/kernel"] = lambda: vectors.T
        return Pipeline.from_checkpoint(dataclasses.replace(checkpoint, weights=weights), task, self.embedder.tokenizer)

    def for_retrieval_benchmark(self) -> Predictor:
        deep = copy.copy(self)
        deep.task = dataclasses.replace(self.task, top_k=ranking.DEPTH + 1)  # One may be the query itself.
        return deep


def _checked_reranker(reranker: Any) -> Predictor | None:
    model = reranker if reranker is None or isinstance(reranker, Predictor) else store.loaded(reranker)
    if model is None:
        return None
    if not isinstance(model.task, Regression) or model.task.outputs != 1 or model.task.windows:
        raise InputError(
            f"The reranker is a model for {model.task.name}. Choose a cross-encoder: a regression on pairs."
        )
    return model
