"""Early exit, as in FastBERT (Liu et al. 2020): a text leaves the encoder once a small classifier is sure of it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bert_keras.config import BertConfig
from bert_keras.modeling import basic_layers
from bert_keras.modeling.attention import mask_to_bias
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.modeling.layout import Padded, layout_of

Tensors = dict[str, tf.Tensor]
_WIDTH, _POOLS = 128, 4


class Exit(basic_layers.BuiltLayer):
    """Pools the tokens by learned attention, since in the lower blocks [CLS] has not gathered much yet."""

    def __init__(self, config: BertConfig, classes: int, **options: Any) -> None:
        with self.building(options, config=config, classes=classes):
            initialize = basic_layers.initializer(config)
            self.narrow = basic_layers.dense(config.hidden_size, _WIDTH, initialize, "narrow")
            self.salience = basic_layers.dense(_WIDTH, _POOLS, initialize, "salience")
            self.dense = basic_layers.dense(_POOLS * _WIDTH, classes, initialize, "dense", dtype="float32")

    def classify(self, tokens: tf.Tensor, layout: Padded) -> tf.Tensor:
        """[tokens, hidden] -> logits [batch, classes]"""
        vectors = tf.nn.relu(self.narrow(tokens))
        scores = tf.transpose(tf.gather(self.salience(vectors), layout.rows()), [0, 2, 1])  # [batch, pools, length]
        weights = tf.nn.softmax(scores + tf.expand_dims(mask_to_bias(layout.is_real, scores.dtype), 1))
        return self.dense(tf.reshape(tf.matmul(weights, tf.gather(vectors, layout.rows())), [-1, _POOLS * _WIDTH]))


class _Batch(NamedTuple):
    """The texts that are still in the encoder, and the answers of those that have left."""

    tokens: tf.Tensor  # [tokens, hidden]
    rows: Tensors  # The padding mask and the segment ids, each [texts, length]
    places: tf.Tensor  # [texts], in the batch that came in
    logits: tf.Tensor  # [batch, classes]
    layers: tf.Tensor  # [batch]

    def after(self, layer: int, logits: tf.Tensor, leaves: tf.Tensor, layout: Padded) -> "_Batch":
        gone, size = _where(leaves), tf.size(self.layers)
        places, stays = tf.gather(self.places, gone), _where(~leaves)
        # The batch also narrows to its longest remaining text, which is what attention pays for.
        ranks, remains = tf.range(layout.length) + 1, tf.reshape(~leaves, [-1, 1])
        width = tf.reduce_max(tf.where(remains & layout.is_real, ranks, 1))
        return _Batch(
            tf.gather(self.tokens, _where(layout.to_tokens(remains & (ranks <= width)))),
            {name: tf.gather(tf.gather(v, tf.range(width), axis=1), stays) for name, v in self.rows.items()},
            tf.gather(self.places, stays),
            self.logits + tf.math.unsorted_segment_sum(tf.gather(logits, gone), places, size),
            self.layers + tf.math.unsorted_segment_sum(tf.fill(tf.shape(gone), layer), places, size),
        )


class Exits(basic_layers.BuiltLayer):
    """An exit after every block but the last, where the task's own head stands."""

    def __init__(self, config: BertConfig, classes: int, **options: Any) -> None:
        with self.building(options, config=config, classes=classes):
            self.after_block = [Exit(config, classes) for _ in range(config.num_hidden_layers - 1)]

    def all_logits(self, encoder: BertEncoder, inputs: Tensors, head: Callable[[Tensors], tf.Tensor]) -> tf.Tensor:
        """Returns the logits of each exit, and last those of the head, as [batch, layers, classes]."""
        mask = inputs["padding_mask"]
        layout, tokens, logits = layout_of(mask, encoder.unpadded), encoder.embed(inputs), []
        for index, exit_ in enumerate(self.after_block):
            tokens = tf.stop_gradient(encoder.run_block(index, tokens, inputs)[0])
            logits.append(exit_.classify(tokens, layout))
        return tf.stack([*logits, tf.stop_gradient(_last_logits(encoder, tokens, inputs, head))], 1)

    def run(
        self,
        encoder: BertEncoder,
        inputs: Tensors,
        head: Callable[[Tensors], tf.Tensor],
        threshold: float,
        inline: bool,
    ) -> Tensors:
        """Returns each text's `logits` and `exit_layer`.

        Each block gets only the texts that have not left, and is skipped once all have.

        TensorFlow visits every op of an inlined branch, even to skip it. TFLite does not, and needs them `inline`.
        """

        def through(index: int, batch: _Batch) -> _Batch:
            layout = layout_of(batch.rows["padding_mask"], encoder.unpadded)
            if index == len(self.after_block):
                logits = _last_logits(encoder, batch.tokens, batch.rows, head)
                return batch.after(index + 1, logits, batch.places >= 0, layout)
            batch = batch._replace(tokens=encoder.run_block(index, batch.tokens, batch.rows)[0])
            logits = self.after_block[index].classify(batch.tokens, layout)
            return batch.after(index + 1, logits, normalized_entropy(logits) <= threshold, layout)

        size = tf.shape(inputs["token_ids"])[0]
        nothing = tf.fill([size, self.classes], 0.0), tf.fill([size], 0)
        batch = _Batch(
            encoder.embed(inputs),
            {name: inputs[name] for name in ("padding_mask", "segment_ids")},
            tf.range(size),
            *nothing,
        )
        for index in range(len(self.after_block) + 1):
            step = functools.partial(through, index)
            if not inline:
                step = tf.function(step, autograph=False, experimental_attributes={"_noinline": True})
            batch = tf.cond(tf.size(batch.places) > 0, functools.partial(step, batch), batch._replace)
        return {"logits": batch.logits, "exit_layer": batch.layers}


def normalized_entropy(logits: tf.Tensor) -> tf.Tensor:
    """Returns the entropy over the last axis: 0 when one class is certain, and 1 when all are equally likely."""
    logs = tf.nn.log_softmax(logits)
    return tf.minimum(-tf.reduce_sum(tf.exp(logs) * logs, -1) / math.log(logits.shape[-1]), 1.0)


def _last_logits(
    encoder: BertEncoder, tokens: tf.Tensor, rows: Tensors, head: Callable[[Tensors], tf.Tensor]
) -> tf.Tensor:
    positions = encoder.pooled_positions(rows["padding_mask"])
    vectors, _ = encoder.run_block(encoder.config.num_hidden_layers - 1, tokens, rows, positions)
    return head({"pooled_output": encoder.finish(vectors, rows["padding_mask"], positions)["pooled_output"]})


def _where(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)
