"""Google's original release: bert_config.json, a TensorFlow 1 checkpoint and vocab.txt."""

import functools
import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from bert_keras.checkpoints import names
from bert_keras.checkpoints.record import Checkpoint, Head, Weights
from bert_keras.checkpoints.vocabulary import Vocabulary, write_lines
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, reading
from bert_keras.system import storage
from bert_keras.system.reporting import log

CONFIG = "bert_config.json"
_OUTPUT_SCOPES = {
    "masked_lm": "cls/predictions/",
    "sentence/dense": "cls/seq_relationship/",
    "span/dense": "cls/squad/",
    "classifier/dense": "",
}
_OPTIMIZER_STATE = re.compile(r"(^|/)(adam_[mv]|Adam(_1)?|AdamWeightDecayOptimizer(_1)?|global_step|beta\d_power)$")


def recognizes(folder: Path) -> bool:
    return (folder / CONFIG).exists() and (any(folder.glob("*.index")) or not (folder / "config.json").exists())


def weight_names(config: BertConfig) -> list[names.Name]:
    """Google's variable scopes are what PyTorch's names were made from, apart from the output layers."""
    table = []
    for layer, theirs in names.layer_names(config, "bert.").items():
        scope = re.sub(r"/(?=\d)", "_", theirs.replace(".", "/"))
        for weight in names.weights_of(layer):
            if layer in _OUTPUT_SCOPES:  # These store a kernel as [outputs, inputs].
                name = _OUTPUT_SCOPES[layer] + ("output_weights" if weight == "kernel" else "output_bias")
            else:
                name = scope if weight == "embeddings" else f"{scope}/{weight}"
            table.append(names.Name(f"{layer}/{weight}", name, name.endswith("output_weights")))
    return table


def read_vocabulary(folder: Path) -> Vocabulary:
    ours = storage.read_json(folder / CONFIG).get("bert_keras", {})
    return Vocabulary.from_file(folder / "vocab.txt", ours.get("lowercase"))


def read(folder: Path, source: str) -> Checkpoint:
    stored = storage.read_json(folder / CONFIG)
    ours = stored.get("bert_keras", {})
    config = BertConfig.from_dict(stored | ours)
    # A training run leaves model.ckpt-1000, model.ckpt-2000 and so on: take the last.
    indexes = sorted(folder.glob("*.index"), key=lambda path: [int(n) for n in re.findall(r"\d+", path.name)])
    if not indexes:
        raise InputError(f"{folder} has a {CONFIG} but no bert_model.ckpt.index. Copy the whole release.")
    prefix = str(indexes[-1].with_suffix(""))
    with reading(prefix):
        reader = tf.train.load_checkpoint(prefix)
        shapes = reader.get_variable_to_shape_map()

    def read_array(name: str) -> np.ndarray:
        with reading(prefix):
            return reader.get_tensor(name)

    theirs: Weights = {
        name: functools.partial(read_array, name) for name in shapes if not _OPTIMIZER_STATE.search(name)
    }
    table = weight_names(config)
    names.report_unused(source, list(theirs), table)
    weights, task, settings = names.to_ours(theirs, table), ours.get("task"), ours.get("settings", {})
    return Checkpoint(
        source, config, read_vocabulary(folder), weights, task, settings, Head() if task else _head_of(shapes)
    )


def _head_of(shapes: dict[str, list[int]]) -> Head:
    if "output_bias" in shapes:  # Google's checkpoints do not record the labels' names.
        return Head(architecture="ForSequenceClassification", labels=tuple(map(str, range(*shapes["output_bias"]))))
    return Head(architecture="ForQuestionAnswering" if "cls/squad/output_bias" in shapes else "")


def write(checkpoint: Checkpoint, folder: Path) -> None:
    checkpoint.check_plain_bert("TensorFlow 1")
    config, vocabulary = checkpoint.config, checkpoint.vocabulary
    table = weight_names(config)
    kept = names.keep_writable(checkpoint, table, "TensorFlow 1")
    log.warning(
        'Google\'s config says only "gelu": its first code meant the erf form, its later code the tanh form. '
        "This model uses %s. Run that code with --do_lower_case=%s.",
        config.hidden_act,
        vocabulary.lowercase,
    )
    ours = {
        "task": kept.task,
        "settings": kept.settings,
        "lowercase": vocabulary.lowercase,
        "hidden_act": config.hidden_act,
    }
    stored = config.to_dict() | {"hidden_act": config.hidden_act.removesuffix("_tanh"), "bert_keras": ours}
    storage.write_json(folder / CONFIG, stored)
    write_lines(folder / "vocab.txt", vocabulary.tokens)
    arrays = names.to_theirs(checkpoint.weights, table)
    try:
        prefix, tensors = str(folder / "bert_model.ckpt"), list(arrays.values())
        tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=list(arrays), shape_and_slices=[""] * len(arrays), tensors=tensors
        )
    except tf.errors.OpError as error:
        raise OSError(error.message.rpartition("; ")[2].partition(" [Op:")[0]) from error
