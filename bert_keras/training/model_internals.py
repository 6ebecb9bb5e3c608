"""What any run shows of the inside of its model: weights, gradients and attention."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_keras.training.step import ModelWithLoss
from bert_keras.training.tensorboard import TensorBoardWriter
from bert_keras.training.trainer import Batch

_GRADIENT_ROWS, _SHOWN_TOKENS, _SHOWN_HEADS = 4, 24, 4


def show_histograms(tensorboard: TensorBoardWriter, model: keras.Model, loss: Callable[[], Any], step: int) -> None:
    weights = model.trainable_weights
    with tf.GradientTape() as tape:
        value = loss()
    # Outside a replica, a mirrored weight is read through its first copy.
    variables = [model.distribute_strategy.experimental_local_results(weight.value)[0] for weight in weights]
    gradients = zip(weights, tape.gradient(value, variables), strict=True)
    tensorboard.histograms("weights", ((weight.path, weight.numpy()) for weight in weights), step)
    tensorboard.histograms(
        "gradients", ((w.path, getattr(g, "values", g)) for w, g in gradients if g is not None), step
    )


def loss_on(model: ModelWithLoss, batch: Batch) -> Callable[[], tf.Tensor]:
    """Of the batch's first rows, without dropout, whose random state belongs to training."""
    inputs, targets = tf.nest.map_structure(lambda values: tf.constant(values[:_GRADIENT_ROWS]), batch)

    def loss() -> tf.Tensor:
        measures = model.measure(inputs, targets, training=False)
        weights = {name: targets[model.weight_keys[name]] for name in measures}
        return model.total_loss(
            {n: tf.reduce_sum(v * weights[n]) / (tf.reduce_sum(weights[n]) + 1e-9) for n, v in measures.items()}
        )

    return loss


def show_attention(tensorboard: TensorBoardWriter, encoder: Any, rows: Any, names: Sequence[str], step: int) -> None:
    """Of the start of the first of the encoder's input `rows`."""
    if not encoder.blocks:
        return
    first = {name: np.reshape(rows[name], (-1, rows[name].shape[-1]))[:1] for name in encoder.input}
    inputs = {name: values[:, : min(first["padding_mask"].sum(), _SHOWN_TOKENS)] for name, values in first.items()}
    tokens = [names[token] for token in inputs["token_ids"][0]]
    blocks = np.asarray(encoder.encode(inputs, attentions=True)["attentions"][0], np.float32)
    for name, maps in (("first_block", blocks[0]), ("last_block", blocks[-1])):
        shown = maps[:_SHOWN_HEADS] / maps[:_SHOWN_HEADS].max(-1, keepdims=True)
        by_head = {f"Head {number} of {len(maps)}": matrix for number, matrix in enumerate(shown, 1)}
        tensorboard.heatmaps(
            f"attention/{name}", by_head, tokens, ("this token", "looks at", "weight, against the row's largest"), step
        )
    table = [
        [f"#{number}", token, *(f"{tokens[i]} ({looks[i]:.2f})" for i in np.argsort(-looks)[:2])]
        for number, (token, looks) in enumerate(zip(tokens, blocks[-1].mean(0), strict=True), 1)
    ]
    tensorboard.table(
        "attention_tokens", [["number", "token", "last block looks most at", "and next at"], *table], step
    )
