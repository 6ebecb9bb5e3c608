"""A vector for a text. It learns from pairs with a similarity, or from pairs that belong together, or triplets."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.record import Head
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import PAIR, SCORE, Column, names
from bert_keras.data.examples import Example
from bert_keras.data.source import Report, peek
from bert_keras.errors import InputError, check_choice, check_range, quote
from bert_keras.settings.options import ReadOptions
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base import retrieval_rows
from bert_keras.tasks.base.abilities import Distills, EmbedsTexts, TakesKerasTargets
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.roles import Role, setting
from bert_keras.tasks.base.schema import Forms, Schema
from bert_keras.tasks.base.scorer import Scorer
from bert_keras.tasks.base.sequence import SequenceTask
from bert_keras.tasks.base.task import Arrays, Featurize, Instances, Tensors, rows_of, unit_inputs
from bert_keras.tasks.embedding.distillation import EmbeddingDistiller
from bert_keras.tasks.embedding.scorers import RetrievalScorer, SimilarityScorer, are_positive_pairs
from bert_keras.text import packing, unicode
from bert_keras.text.unicode import Text
from bert_keras.training.losses import Compared, cross_entropy
from bert_keras_runtime.outputs import Outputs

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer

_POSITIVES = (*PAIR.names, *retrieval_rows.POSITIVE_NAMES, *names("document, context, answer, 答案, 相似问题"))
_MOST_NEGATIVES = 15
_SCALE = 20.0  # Cosines lie too close together to be logits as they are.


class EmbeddingSchema(Schema["Embedding"]):
    @functools.cached_property
    def forms(self) -> Forms:
        if self.task.query_prompt or self.task.document_prompt:
            return {"serving_default": ("text",), "query": ("query",), "document": ("document",)}
        return {"serving_default": ("text",)}

    def settle_conventions(
        self, examples: Iterator[Example], options: ReadOptions, report: Report
    ) -> Iterator[Example]:
        sample, pairs = peek(retrieval_rows.one_for_each_positive(examples))
        is_inference = any(isinstance(example.get("label"), str) for example in sample)
        return retrieval_rows.from_inference(pairs, report) if is_inference else pairs

    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        """A text to embed that comes as a "query" or a "document" gets the prompt of that kind."""
        if isinstance(example.get("label"), str):
            raise InputError(f"{example.where}: the label is {quote(example['label'])}, and other rows have numbers.")
        cells = example.cells.as_dict() if example.cells else {}
        kinds = [kind for kind in ("query", "document") if kind in self.forms and cells.get(kind) == example["text"]]
        if kinds and "text" not in cells:
            example[kinds[0]] = example.pop("text")
        return example


class _EmbedderHead(HeadDescription):
    def settings_for(self, head: Head) -> dict[str, Any] | None:
        return head.options if head.architecture == "SentenceTransformer" else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedding(SequenceTask, EmbedsTexts, TakesKerasTargets, Distills):
    pooling: str = "mean"
    # To average. 0 is the embeddings, and -1 the last block, which is the default.
    layers: tuple[int, ...] = setting((), Role.NOT_DISTILLED)
    normalize: bool = False
    prompt: str = ""
    query_prompt: str = ""
    document_prompt: str = ""
    similarity: str = "cosine"  # By which documents are ranked: "cosine" or "dot".
    top_score: float = 1.0  # The similarity in the training data that stands for a cosine of 1.
    learns_from: str = "scores"  # Or "pairs" or "triplets", against the other texts of the batch.
    negatives: int = setting(1, Role.FROM_DATA)  # In each of the "triplets".

    name = "embedding"
    columns: ClassVar[tuple[Column, ...]] = (
        retrieval_rows.QUERY,
        dataclasses.replace(PAIR, names=_POSITIVES, kind="texts", required=True, is_target=True),
        dataclasses.replace(
            SCORE, names=(*SCORE.names, "gold_label"), required=False, classes=retrieval_rows.INFERENCE_CLASSES
        ),
        retrieval_rows.NEGATIVE,
    )
    reads = "all"
    main_metric = "spearman"  # For pairs with no similarities, the scorer has another.
    schema_class: ClassVar[type[Schema]] = EmbeddingSchema
    head_description: ClassVar[HeadDescription] = _EmbedderHead(name="pooling")
    distiller = EmbeddingDistiller

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("pooling", self.pooling, ("cls", "mean", "max"))
        if self.pairs:
            raise InputError("An embedding is of one text, so pairs must be False. For pairs, use regression.")

    def as_input(self, text: str, kind: str | None) -> dict[str, Any]:
        check_choice("kind of text", kind or "query", ("query", "document"))
        return {kind if kind and kind in self.schema.forms else "text": text}

    def prompt_of(self, field: str) -> str:
        has_kinds = field != "text" and (self.query_prompt or self.document_prompt)
        return getattr(self, f"{field}_prompt") if has_kinds else self.prompt

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        ((field, text),) = inputs.items()
        return super().featurize(tokenizer, {"text": unicode.prefixed(text, self.prompt_of(field))})

    def with_settings_from_data(self, examples: Sequence[Example]) -> Self:
        if not are_positive_pairs(examples):
            top_score = max(abs(example["label"]) for example in examples) or 1.0
            return dataclasses.replace(self, top_score=top_score, learns_from="scores")
        most = max(len(retrieval_rows.negatives_of(example)) for example in examples)
        negatives = min(max(most, 1), _MOST_NEGATIVES)
        return dataclasses.replace(self, learns_from="triplets" if most else "pairs", negatives=negatives)

    @property
    def compares_instances(self) -> bool:
        return self.learns_from != "scores"

    def network_class(self) -> type | None:
        from bert_keras.tasks.networks.embedding import EmbeddingNetwork  # It imports TensorFlow.

        return EmbeddingNetwork

    def head(self, config: BertConfig) -> keras.Layer:
        states = config.num_hidden_layers + 1
        for layer in self.layers:
            check_range("A layer to pool", layer, -states, states - 1)
        pooling = "last" if self.pooling == "cls" and config.family.pools_last else self.pooling
        return modeling.heads.PoolingHead(pooling, [layer % states for layer in self.layers])

    def training_units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
        if not self.compares_instances:
            if not all("label" in example for example in examples):
                raise InputError("This model learns from scores, and these pairs have none.")
            groups = self.grouped_inputs([[{"text": e["text"]}, {"text": e["text_pair"]}] for e in examples], featurize)
            for example, (inputs, sides) in zip(examples, groups, strict=True):
                yield inputs, {"cosine": example["label"] / self.top_score, "side": sides}
            return
        if len({example.get("label") for example in examples}) > 1:
            raise InputError("This model learns from pairs that belong together, and these have scores.")
        texts = [self._texts_of(example, notes) for example in examples]
        kinds = ["query", *["document"] * (self._texts_each - 1)]
        groups = self.grouped_inputs([list(map(self.as_input, group, kinds)) for group in texts], featurize)
        for group, (inputs, sides) in zip(texts, groups, strict=True):
            keys = [zlib.crc32(text.encode(errors="replace")) >> 1 | 1 if text else 0 for text in group]
            # Many negatives are other rows' positives too. Keeping all of those apart would leave the batches empty.
            yield inputs, {"side": sides, "keys": keys, "distinct_keys": keys if self.negatives == 1 else keys[:2]}

    def _texts_of(self, example: Example, notes: Counter[str]) -> list[str]:
        """The query, its positive and its negatives. An empty text stands in for each negative that it lacks."""
        negatives, wanted = retrieval_rows.negatives_of(example), self._texts_each - 2
        notes[f"<negative is|negatives are> not used, since a pair is given {_MOST_NEGATIVES} at most"] += len(
            negatives[wanted:]
        )
        return [example["text"], example["text_pair"], *(negatives + [""] * wanted)[:wanted]]

    @property
    def _texts_each(self) -> int:
        return 2 + self.negatives if self.learns_from == "triplets" else 2

    def grouped_inputs(
        self, groups: list[list[dict[str, Any]]], featurize: Featurize
    ) -> Iterator[tuple[Arrays, list[int]]]:
        """The encoder's inputs for each group of texts, and which text of the group each row belongs to."""
        by_side = [featurize(side) for side in zip(*groups, strict=True)]
        for index in range(len(groups)):
            texts = [unit_inputs(features, rows_of(features, index)) for features in by_side]
            sides = [side for side, text in enumerate(texts) for _ in text["token_ids"]]
            inputs = {name: np.zeros((len(sides), max(t[name].shape[1] for t in texts)), np.int32) for name in texts[0]}
            for side, text in enumerate(texts):
                for name, rows in text.items():
                    inputs[name][sides.index(side) :][: len(rows), : rows.shape[1]] = rows
            yield inputs, sides

    def instance_vectors(
        self, outputs: Tensors, features: Tensors, sides: tf.Tensor, texts_each: int | tf.Tensor
    ) -> tf.Tensor:
        """[instances, texts_each, hidden], each of length 1. `sides` tells which of its texts a row belongs to."""
        texts = texts_each * features["example"] + tf.reshape(sides, [-1])
        by_text = features | {"example": texts, "truncated": tf.tile(features["truncated"], [texts_each])}
        vectors = tf.math.l2_normalize(self.decode(outputs, by_text)["embedding"], 1)
        return tf.reshape(vectors, [-1, texts_each, vectors.shape[-1]])

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        """The batch itself shows which kind of data it is of, so one model can learn from datasets of each kind."""
        if "cosine" in targets:
            vectors = self.instance_vectors(outputs, features, targets["side"], 2)
            cosines = tf.reduce_sum(vectors[:, 0] * vectors[:, 1], 1)
            return Compared(targets["cosine"][:, None], cosines[:, None], "linear")
        texts_each = tf.shape(targets["keys"])[1]
        vectors = self.instance_vectors(outputs, features, targets["side"], texts_each)
        # Each query has to pick its own positive out of all the positives and negatives of the batch.
        documents = tf.reshape(vectors[:, 1:], [-1, vectors.shape[-1]])
        keys = tf.reshape(tf.where(targets["weight"][:, None] > 0, targets["keys"][:, 1:], 0), [-1])
        own = tf.range(tf.shape(vectors)[0]) * (texts_each - 1)
        is_copy_of_own = tf.equal(targets["keys"][:, 1:2], keys) & tf.not_equal(own[:, None], tf.range(tf.size(keys)))
        logits = _SCALE * tf.matmul(vectors[:, 0], documents, transpose_b=True)
        return Compared(own, tf.where((keys > 0) & ~is_copy_of_own, logits, -_SCALE * 5))

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        wanted, given, *_ = self.compare(outputs, features, targets)
        return {"loss": tf.square(given - wanted)[:, 0] if "cosine" in targets else cross_entropy(wanted, given)}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        raise InputError("An embedding learns from pairs of texts, and not from labels. Use the pipeline's dataset.")

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        vectors = outputs["embedding"]
        if self.windows and self.pooling == "max":
            vectors = tf.math.unsorted_segment_max(vectors, features["example"], packing.example_count(features))
        else:
            vectors = self.per_example(vectors, features)
        return {"embedding": tf.math.l2_normalize(vectors, 1) if self.normalize else vectors}

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        return Outputs(layout={"embedding": "embedding"}, vector="embedding", per_token=("token_vectors",))

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return RetrievalScorer(self, examples) if are_positive_pairs(examples) else SimilarityScorer(self, examples)
