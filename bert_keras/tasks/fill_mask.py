"""The likeliest tokens for each mask in a text, from the head that pretraining left."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_keras import modeling
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.config import BertConfig
from bert_keras.data.columns import LABEL, TEXT
from bert_keras.data.examples import Example
from bert_keras.data.values import as_list, as_text
from bert_keras.errors import InputError, check_range, listing
from bert_keras.system.deferred import keras, tf
from bert_keras.tasks.base.abilities import PreparesTokenIds, TakesKerasTargets
from bert_keras.tasks.base.head_description import HeadDescription
from bert_keras.tasks.base.schema import Schema
from bert_keras.tasks.base.scorer import Scorer
from bert_keras.tasks.base.task import Featurize, Instances, Tensors, unit_inputs
from bert_keras.tasks.base.verdicts import Mistake, Verdict
from bert_keras.text import flat, packing
from bert_keras.text.unicode import Text
from bert_keras.training.losses import Compared, cross_entropy
from bert_keras_runtime.outputs import Labels, Outputs, Prediction

if TYPE_CHECKING:
    from bert_keras.text.tokenizer import Tokenizer

_ANSWERS = dataclasses.replace(LABEL, kind="any", names=("label", "labels", "answer", "answers", "target", "tokens"))


class FillMaskSchema(Schema["FillMask"]):
    def prepare(self, example: Example, labelled: bool, notes: Counter[str]) -> Example:
        if labelled:
            example["label"] = [as_text(word) for word in as_list(example["label"], r"\s+") or []]
        return example


class FillMaskScorer(Scorer["FillMask"]):
    _hits = _masks = 0

    def update(self, example: Example, prediction: Prediction) -> Verdict:
        words, masks = example["label"], prediction["masks"]
        if len(masks) != len(words) and not prediction["truncated"]:
            raise _mismatch(example, len(masks))
        hits, mistakes = 0, []
        for word, (best, *_) in zip(words, masks, strict=False):
            if best["token"].lower() == word.lower():
                hits += 1
            else:
                mistakes.append(Mistake(best["score"], word.lower(), best["token"].lower()))
        self._hits += hits
        self._masks += len(words)
        return Verdict((hits, len(words)), mistakes)

    def result(self) -> dict[str, Any]:
        return {"accuracy": self._hits / max(self._masks, 1)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FillMask(TakesKerasTargets, PreparesTokenIds):
    """A labelled example gives the right word for each of its masks. For plain text, there is pretraining."""

    top_k: int = 5
    max_masks: int = 32

    name = "fill_mask"
    columns = (TEXT, _ANSWERS)
    main_metric = "accuracy"
    reads = "positions"
    schema_class = FillMaskSchema
    head_description = HeadDescription(name="masked_lm")

    def featurize(self, tokenizer: Tokenizer, inputs: dict[str, Text]) -> Tensors:
        tokens = tokenizer.split(inputs["text"], read_masks=True)
        return self._find_masks(packing.truncate(tokenizer.vocabulary, [tokens], self.max_length), tokenizer.vocabulary)

    def features_of_ids(self, inputs: Tensors, vocabulary: Vocabulary) -> Tensors:
        return self._find_masks(packing.as_features(inputs), vocabulary)

    def _find_masks(self, features: Tensors, vocabulary: Vocabulary) -> Tensors:
        is_mask = tf.equal(features["token_ids"], vocabulary.ids[vocabulary.mask])
        positions, is_real = flat.true_columns(is_mask)
        counts = tf.reduce_sum(flat.integers(is_real), 1)
        return features | {
            "positions": positions[:, : self.max_masks],
            "num_masks": tf.minimum(counts, self.max_masks),
            "truncated": features["truncated"] | (counts > self.max_masks),
            "vocabulary_size": tf.constant(len(vocabulary.tokens)),
        }

    def head(self, config: BertConfig) -> keras.Layer:
        check_range("top_k", self.top_k, 1, config.vocab_size)
        return modeling.heads.MaskedLanguageHead(config)

    def training_units(self, examples: Sequence[Example], featurize: Featurize, notes: Counter[str]) -> Instances:
        features = featurize(examples)
        # After a word and a space, as most masks stand: RoBERTa has other tokens for words without one.
        texts = ["a", "a a", *(f"a {word}" for example in examples for word in example["label"])]
        answers = featurize([{"text": text} for text in texts])
        rows, lengths = answers["token_ids"], answers["padding_mask"].sum(1)
        column = np.argmax(rows[0] != rows[1])  # Where a second word goes depends on the family's special tokens.
        ids = iter(np.where(lengths[2:] == lengths[0] + 1, rows[2:, column], -1))
        for row, example in enumerate(examples):
            count, labels = features["num_masks"][row], [next(ids) for _ in example["label"]]
            if -1 in labels or (count != len(labels) and not features["truncated"][row]):
                raise _mismatch(example, count)
            if count:
                inputs = unit_inputs(features, row) | {"positions": features["positions"][row : row + 1, :count]}
                yield inputs, {"labels": labels[:count], "is_mask": np.ones(count), "weight": count}

    def compare(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Compared:
        return Compared(targets["labels"], outputs["logits"], mask=targets["is_mask"])

    def loss(self, outputs: Tensors, features: Tensors, targets: Tensors) -> Tensors:
        losses = cross_entropy(targets["labels"], outputs["logits"]) * targets["is_mask"]
        return {"loss": tf.reduce_sum(losses, 1) / tf.maximum(tf.reduce_sum(targets["is_mask"], 1), 1.0)}

    def targets_from(self, labels: tf.Tensor, inputs: Tensors) -> Tensors:
        raise InputError("Filling masks needs their positions beside the labels. Use the pipeline's dataset.")

    def decode(self, outputs: Tensors, features: Tensors) -> Tensors:
        logits = outputs["logits"]
        has_token = tf.range(logits.shape[-1]) < features["vocabulary_size"]  # The table may be rounded up.
        scores, ids = tf.math.top_k(tf.nn.softmax(tf.where(has_token, logits, -1e9)), self.top_k)
        is_real = tf.expand_dims(tf.range(tf.shape(ids)[1]) < flat.column(features["num_masks"]), -1)
        return {
            "mask_token_id": packing.to_width(tf.where(is_real, ids, -1), self.max_masks, -1),
            "mask_score": packing.to_width(tf.where(is_real, scores, 0.0), self.max_masks),
            "num_masks": features["num_masks"],
        }

    def describe_outputs(self, vocabulary: Vocabulary) -> Outputs:
        return Outputs(
            layout={"masks": {"token": "mask_token", "score": "mask_score"}},
            labels={"mask_token": Labels("mask_token_id", vocabulary.readable_tokens)},
            lengths=dict.fromkeys(("mask_token", "mask_token_id", "mask_score"), "num_masks"),
        )

    def scorer(self, examples: Sequence[Example]) -> Scorer:
        return FillMaskScorer(self, examples)


def _mismatch(example: Example, masks: int) -> InputError:
    return InputError(
        f"{example.where}: the text has {masks} masks, and the label is {listing(example['label']) or 'empty'}. "
        "Give one word for each mask, and only words that are a single token of the vocabulary."
    )
