"""XLNet (Yang et al. 2019): attention by relative positions and segments, and <cls> at the end of the row."""

import functools
import re

import numpy as np

from bert_keras.families.bert import Bert, Fields, Readers

_PROJECTION = re.compile(r".*rel_attn\.[qkvro]")  # Each is stored as [hidden, heads, head_size].
_VECTORS = ("r_w_bias", "r_r_bias", "r_s_bias", "seg_embed")  # The rows of `RelativePositions.table`.


class XLNet(Bert):
    model_type = "xlnet"
    class_prefix = "XLNet"
    sentence_task = "none"
    not_pretrained = "XLNet is pretrained on permutations, which is not offered"

    positions, without_bias = "relative", ("attention",)
    normalizes_embeddings, pools_last = False, True

    algorithm = "sentencepiece"
    vocabulary_file = "spiece.model"
    tokenizer_class = "XLNetTokenizer"
    tokenizer = {"pad": "<pad>", "unknown": "<unk>", "start": "<cls>", "separator": "<sep>", "mask": "<mask>"}
    tokenizer |= {"lowercase": False, "row_layout": "start_last"}

    config_names = {
        "d_model": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
        "d_inner": "intermediate_size",
        "ff_activation": "hidden_act",
        "dropout": "hidden_dropout_prob",
        "summary_activation": "pooler_act",
    }
    # It has no table of positions, and so no limit of its own.
    fixed = {name: value for name, value in Bert.fixed.items() if name != "pooler_act"}
    fixed |= {"type_vocab_size": 0, "max_position_embeddings": 4096}
    required = Bert.required | {"attn_type": "bi", "bi_data": False, "clamp_len": -1}
    required |= {"summary_type": "last", "summary_use_proj": True}
    class_suffixes = {"ForQuestionAnswering": "ForQuestionAnsweringSimple"}

    other_fields = (
        "d_head", "mem_len", "reuse_len", "use_mems_eval", "use_mems_train", "same_length", "summary_activation",
        "start_n_top", "end_n_top", "untie_r",
    )  # fmt: skip
    weight_prefix = "transformer."
    encoder_layers = {"embeddings/tokens": "word_embedding"}
    block_prefix = "layer.{index}."
    block_layers = {
        "attention/query": "rel_attn.q",
        "attention/key": "rel_attn.k",
        "attention/value": "rel_attn.v",
        "attention/merge": "rel_attn.o",
        "attention/positions/projection": "rel_attn.r",
        "attention/positions/table": "rel_attn.table",
        "attention_norm": "rel_attn.layer_norm",
        "expand": "ff.layer_1",
        "contract": "ff.layer_2",
        "output_norm": "ff.layer_norm",
    }
    pretraining_layers = {}
    task_layers = Bert.task_layers | {"pooler/dense": "sequence_summary.summary"}
    layers_under = {
        name: {"classifier/dense": "logits_proj"} for name in ("ForSequenceClassification", "ForMultipleChoice")
    }
    unused_weights = r"mask_emb|lm_loss\.\w+"  # They serve the permutation objective alone.

    def read_config(self, stored: Fields) -> Fields:
        return super().read_config({"attention_probs_dropout_prob": stored.get("dropout", 0.1)} | stored)

    def read_weights(self, stored: Readers, fields: Fields) -> Readers:
        def matrix(name: str) -> np.ndarray:
            array = stored[name]()
            flat = array.reshape(len(array), -1)
            return flat if name.endswith(".o") else flat.T

        def table(layer: str) -> np.ndarray:
            return np.concatenate([stored[layer + name]().ravel() for name in _VECTORS]).reshape(len(_VECTORS) + 1, -1)

        weights: Readers = {}
        for name, read in stored.items():
            if _PROJECTION.fullmatch(name):
                weights[f"{name}.weight"] = functools.partial(matrix, name)
            elif name.endswith(_VECTORS):
                layer = name[: name.rindex(".") + 1]
                weights[f"{layer}table.weight"] = functools.partial(table, layer)
            else:
                weights[name] = read
        return weights

    def write_weights(self, arrays: Fields, heads: int) -> Fields:
        stored = {}
        for name, array in arrays.items():
            bare = name.removesuffix(".weight")
            if _PROJECTION.fullmatch(bare):
                stored[bare] = (array if bare.endswith(".o") else array.T).reshape(len(array), heads, -1)
            elif bare.endswith(".table"):
                rows = array.reshape(len(array), heads, -1)
                stored |= {
                    bare.removesuffix("table") + n: v for n, v in zip(_VECTORS, (*rows[:3], rows[3:]), strict=True)
                }
                stored[f"{self.weight_prefix}mask_emb"] = np.zeros((1, 1, array.shape[1]), np.float32)
            else:
                stored[name] = array
        return stored
