"""Writes a classifier that reads the mean of its tokens as a plain BERT, for libraries whose classifiers read [CLS].

One more block does it. Its queries and keys are zero, so [CLS] attends evenly to all tokens, and its values pass them
on. Its feed-forward network adds nothing.
"""

import dataclasses

import numpy as np

from bert_keras.checkpoints.record import Checkpoint
from bert_keras.config import AVERAGING_BLOCK, WEIGHT_OF_MEAN, BertConfig


def fits(config: BertConfig) -> bool:
    """Whether a further block of this architecture can attend evenly."""
    family = config.family
    has_plain_blocks = family.has_blocks and family.positions == "learned" and not (family.pre_norm or family.causal)
    return has_plain_blocks and not (config.share_layers or config.num_decoder_layers)


def spelled_out(checkpoint: Checkpoint) -> Checkpoint:
    """Returns the checkpoint with the block that its pooling stands for. Any other is returned as it is."""
    config = checkpoint.config
    if config.classifier_pooling != AVERAGING_BLOCK:
        return checkpoint
    added = {
        name.removeprefix("blocks/0/"): np.zeros_like(read())
        for name, read in checkpoint.weights.items()
        if name.startswith("blocks/0/")
    }
    identity = np.eye(config.hidden_size, dtype=np.float32)
    added |= {"attention/value/kernel": identity, "attention/merge/kernel": WEIGHT_OF_MEAN * identity}
    added |= {f"{norm}/gamma": np.ones(config.hidden_size, np.float32) for norm in ("attention_norm", "output_norm")}
    weights = {f"blocks/{config.num_hidden_layers}/{name}": array.copy for name, array in added.items()}
    longer = dataclasses.replace(config, classifier_pooling="cls", num_hidden_layers=config.num_hidden_layers + 1)
    return dataclasses.replace(checkpoint, config=longer, weights=checkpoint.weights | weights)
