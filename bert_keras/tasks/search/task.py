"""An embedder with a collection's vectors as its head: a query in, the best documents out. An index exports as this."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from bert_keras import modeling
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import TEXT
from bert_keras.data.examples import Example
from bert_keras.errors import InputError, check_range
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.schema import Schema
from bert_keras.tasks.base.scorer import Scorer
from bert_keras.tasks.base.task import Tensors
from bert_keras.tasks.embedding import Embedding
from bert_keras.tasks.search import exact_strings, keywords
from bert_keras.text import flat
from bert_keras.text.unicode import Text
from bert_keras_runtime.outputs import Labels, Outputs

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Embedding):
    top_k: int = 10
    ids: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    passage_counts: tuple[int, ...] = dataclasses.field(default=(), repr=False)  # For each document.
    keyword_weight: float | None = 0.0  # With None, each query gets its own.
    mean_length: float = 0.0  # Of the documents, in tokens.
    has_flat_codes: bool = False  # Whether a rare product code adds 1, however rare it is and however many there are.
    keyword_tables: str = dataclasses.field(default="", repr=False)
    prompt_tokens: int = 0  # How many of a row's first tokens are not the query's own.
    end_tokens: int = 0  # And how many of its last.
    # What each hit has beside its id and score: by name, its value in each document.
    returned: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False, hash=False)

    name = "search"
    columns = (dataclasses.replace(TEXT, field="query", names=("query", *TEXT.names, "问题")),)
    schema_class = Schema
    head_description = HeadDescription(name="search")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("top_k", self.top_k, 1, 10_000)
        check_range("keyword_weight", self.keyword_weight or 0, 0, 1)

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        raise InputError("A search is not trained. Fine-tune its embedder with the task embedding, and index again.")

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        raise InputError("A search is scored on a folder in BEIR's layout, with queries.jsonl and qrels. Pass one.")

    def head(self, config: BertConfig) -> keras.Layer:
        is_unit = self.normalize or self.similarity == "cosine"
        return modeling.heads.CollectionHead(config, super().head(config), self.passage_counts, is_unit)

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        features = super().featurize(tokenizer, inputs)
        if self.keyword_tables:
            features["string_rows"], features["string_hashes"] = exact_strings.in_graph(inputs["query"])
        return features

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        scores = outputs["similarities"]
        if self.keyword_tables:
            scores = self._with_keywords(scores, features)
        scores, numbers = tf.math.top_k(scores, min(self.top_k, len(self.ids)))
        return {"hit_number": numbers, "hit_score": scores}

    def _with_keywords(self, similarities: tf.Tensor, features: Tensors) -> tf.Tensor:
        tables, documents = keywords.Tables.from_text(self.keyword_tables), len(self.ids)
        columns = tf.range(tf.shape(features["token_ids"])[1])
        ends = tf.reduce_sum(flat.integers(features["padding_mask"] > 0), 1, keepdims=True) - self.end_tokens
        is_read = (columns >= self.prompt_tokens) & (columns < ends)
        (bm25, whole, missing), leads = tables.scores(features["token_ids"], is_read, documents), 0.0
        if "string_rows" in features:  # Rows that a caller has tokenized come with no text.
            leads = tables.leads(features["string_rows"], features["string_hashes"], tf.shape(bm25)[0], documents)
        return self.mixed(similarities, bm25, leads, whole, missing, tf.reduce_max, tf.maximum)

    def mixed(
        self, similarities: Any, bm25: Any, leads: Any, whole: Any, missing: Any, largest: Any, maximum: Any
    ) -> Any:
        """Returns the scores [batch, documents], in TensorFlow or in NumPy, whichever the last two functions are of.

        BM25 is divided by the query's best, or by what its `missing` tokens could score if that is more. Otherwise, in
        a small collection, a document that shares only "how do I" with the query would get the keywords' whole share.
        """
        best, weight = largest(bm25, 1, keepdims=True), self.keyword_weight
        if weight is None:
            weight = keywords.weight_for(best, whole, self.mean_length, maximum)
        if self.has_flat_codes:
            leads = -maximum(-leads, -1.0)
        scale = 1.0 if self.similarity == "cosine" else abs(largest(similarities, 1, keepdims=True))
        return (1 - weight) * similarities + scale * (weight * bm25 / maximum(maximum(best, missing), 1e-9) + leads)

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        # An output's name is also that of a file, so a column's own name is used only where it is plain.
        plain = {name: re.fullmatch(r"[a-z_]+", name) and name != "number" for name in self.returned}
        outputs = {name: f"hit_{name}" if plain[name] else f"hit_column_{place}" for place, name in enumerate(plain, 1)}
        labels = {outputs[name]: Labels("hit_number", values) for name, values in self.returned.items()}
        return Outputs(
            layout={"hits": {"id": "hit_id", "score": "hit_score"} | outputs},
            labels={"hit_id": Labels("hit_number", self.ids)} | labels if self.ids else {},
        )
