"""The one table of weight names: ours beside each format's. It is read in both directions."""

import dataclasses
import re
from collections.abc import Callable, Iterator

import numpy as np

from bert_keras.checkpoints.record import Checkpoint, Weights
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, listing
from bert_keras.reporting import log

_BERT = "encoder.layer.{}."
_DISTIL = "transformer.layer.{}."
_ALBERT = "encoder.albert_layer_groups.0.albert_layers.0."
_TF1 = "encoder/layer_{}/"
_BLOCK = "blocks/{}/"

FAMILIES = ("bert", "roberta", "distilbert", "albert", "tf1")
# One row a layer: our name, its kind, then its name in each family. "=" repeats BERT's; "" means none.
# fmt: off
_LAYERS = [
    ("embeddings/tokens", "table", "embeddings.word_embeddings", "=", "=", "=",
     "embeddings/word_embeddings"),
    ("embeddings/positions", "table", "embeddings.position_embeddings", "=", "=", "=",
     "embeddings/position_embeddings"),
    ("embeddings/segments", "table", "embeddings.token_type_embeddings", "=", "", "=",
     "embeddings/token_type_embeddings"),
    ("embeddings/norm", "norm", "embeddings.LayerNorm", "=", "=", "=", "embeddings/LayerNorm"),
    ("embeddings/projection", "dense", "", "", "", "encoder.embedding_hidden_mapping_in", ""),
    (_BLOCK + "attention/query", "dense", _BERT + "attention.self.query", "=", _DISTIL + "attention.q_lin",
     _ALBERT + "attention.query", _TF1 + "attention/self/query"),
    (_BLOCK + "attention/key", "dense", _BERT + "attention.self.key", "=", _DISTIL + "attention.k_lin",
     _ALBERT + "attention.key", _TF1 + "attention/self/key"),
    (_BLOCK + "attention/value", "dense", _BERT + "attention.self.value", "=", _DISTIL + "attention.v_lin",
     _ALBERT + "attention.value", _TF1 + "attention/self/value"),
    (_BLOCK + "attention/merge", "dense", _BERT + "attention.output.dense", "=",
     _DISTIL + "attention.out_lin", _ALBERT + "attention.dense", _TF1 + "attention/output/dense"),
    (_BLOCK + "attention_norm", "norm", _BERT + "attention.output.LayerNorm", "=", _DISTIL + "sa_layer_norm",
     _ALBERT + "attention.LayerNorm", _TF1 + "attention/output/LayerNorm"),
    (_BLOCK + "expand", "dense", _BERT + "intermediate.dense", "=", _DISTIL + "ffn.lin1", _ALBERT + "ffn",
     _TF1 + "intermediate/dense"),
    (_BLOCK + "contract", "dense", _BERT + "output.dense", "=", _DISTIL + "ffn.lin2", _ALBERT + "ffn_output",
     _TF1 + "output/dense"),
    (_BLOCK + "output_norm", "norm", _BERT + "output.LayerNorm", "=", _DISTIL + "output_layer_norm",
     _ALBERT + "full_layer_layer_norm", _TF1 + "output/LayerNorm"),
    # A leading "^" marks a name outside the encoder's prefix.
    ("pooler/dense", "dense", "pooler.dense", "=", "^pre_classifier", "pooler", "pooler/dense"),
    ("masked_lm/transform", "dense", "^cls.predictions.transform.dense", "^lm_head.dense", "^vocab_transform",
     "^predictions.dense", "^cls/predictions/transform/dense"),
    ("masked_lm/norm", "norm", "^cls.predictions.transform.LayerNorm", "^lm_head.layer_norm",
     "^vocab_layer_norm", "^predictions.LayerNorm", "^cls/predictions/transform/LayerNorm"),
    ("masked_lm", "bias", "^cls.predictions", "^lm_head", "^vocab_projector", "^predictions",
     "^cls/predictions"),
    ("sentence/dense", "logits", "^cls.seq_relationship", "", "", "^sop_classifier.classifier",
     "^cls/seq_relationship"),
    ("span/dense", "logits", "^qa_outputs", "=", "=", "=", "^cls/squad"),
    ("classifier/dense", "logits", "^classifier", "=", "=", "=", "^"),
]
# RoBERTa's sequence classifier is BERT's pooler and classifier under other names.
_ROBERTA_CLASSIFIER = {"pooler/dense": "^classifier.dense", "classifier/dense": "^classifier.out_proj"}

# The weights of each kind of layer: ours, then PyTorch's and TensorFlow 1's ending. "T" is transposed.
_ENDINGS = {
    "table": [("embeddings", ".weight", "")],
    "norm": [("gamma", ".weight", "/gamma"), ("beta", ".bias", "/beta")],
    "dense": [("kernel", ".weight T", "/kernel"), ("bias", ".bias", "/bias")],
    "logits": [("kernel", ".weight T", "/output_weights T"), ("bias", ".bias", "/output_bias")],
    "bias": [("bias", ".bias", "/output_bias")],
}
# fmt: on


@dataclasses.dataclass(frozen=True)
class Name:
    ours: str
    theirs: str
    transposed: bool


def names(family: str, config: BertConfig, prefix: str, classifies_sequences: bool = False) -> Iterator[Name]:
    """Every weight that a family can hold. `prefix` is what it puts before the encoder's, as in "bert."."""
    for ours, kind, *spellings in _LAYERS:
        theirs = spellings[FAMILIES.index(family)].replace("=", spellings[0])
        if family == "roberta" and classifies_sequences:
            theirs = _ROBERTA_CLASSIFIER.get(ours, theirs)
        if not theirs:
            continue
        theirs = theirs[1:] if theirs.startswith("^") else prefix + theirs
        repeats = config.num_hidden_layers if "{}" in ours and not config.share_layers else 1
        for index in range(repeats):
            for weight, pytorch_ending, tf1_ending in _ENDINGS[kind]:
                ending, _, transposed = (tf1_ending if family == "tf1" else pytorch_ending).partition(" ")
                full = (theirs.format(index) + ending).lstrip("/")
                yield Name(f"{ours.format(index)}/{weight}", full, bool(transposed))


def to_ours(theirs: Weights, table: list[Name]) -> Weights:
    return {n.ours: _oriented(theirs[n.theirs], n) for n in table if n.theirs in theirs}


def to_theirs(ours: Weights, table: list[Name]) -> dict[str, np.ndarray]:
    return {n.theirs: _oriented(ours[n.ours], n)() for n in table if n.ours in ours}


def _oriented(read: Callable[[], np.ndarray], name: Name) -> Callable[[], np.ndarray]:
    return (lambda: read().T) if name.transposed else read


def report_unused(source: str, theirs: list[str], table: list[Name]) -> None:
    unused = sorted(set(theirs) - {name.theirs for name in table})
    if blocks := [name for name in unused if re.search(r"layer[._]\d", name)]:
        raise InputError(
            f"{source}: the weights include {listing(blocks, 2)}, for which the config has no place. "
            "Check num_hidden_layers, or use the config that came with these weights."
        )
    if unused:
        log.warning("%s: these weights belong to no known head and are not used: %s.", source, listing(unused))


def keep_writable(checkpoint: Checkpoint, table: list[Name], format_name: str) -> Checkpoint:
    """Says which weights the format has no place for, and turns off the settings that need them."""
    lost = sorted(set(checkpoint.weights) - {name.ours for name in table})
    if lost:
        log.warning(
            "The %s format has no place for %s. They are left out, so predictions that use them will differ.",
            format_name,
            listing(lost),
        )
    # An optional layer is named after the setting that turns it on, as with "crf".
    gone = {step for name in lost for step in name.split("/")}
    gone |= {"exit_threshold"} if "early_exit" in gone else set()
    return dataclasses.replace(checkpoint, settings={k: v for k, v in checkpoint.settings.items() if k not in gone})
