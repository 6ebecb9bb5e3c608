"""Hugging Face's tokenizer files, to our vocabulary and back."""

from pathlib import Path
from typing import Any

from bert_keras import storage
from bert_keras.checkpoints.record import reading
from bert_keras.checkpoints.vocabulary import Vocabulary, has_capitals, read_lines, write_lines
from bert_keras.config import BertConfig
from bert_keras.errors import InputError

_SPECIAL_KEYS = {
    "pad": "pad_token",
    "unknown": "unk_token",
    "start": "cls_token",
    "separator": "sep_token",
    "mask": "mask_token",
}
_ALBERT: dict[str, Any] = {"pad": "<pad>", "unknown": "<unk>"}
_ROBERTA = _ALBERT | {"start": "<s>", "separator": "</s>", "mask": "<mask>", "double_separator": True}
_ALBERT_MODEL, _XLM_ROBERTA_MODEL = "spiece.model", "sentencepiece.bpe.model"


def read_vocabulary(folder: Path) -> Vocabulary:
    def optional(name: str) -> dict[str, Any]:
        return storage.read_json(folder / name) if (folder / name).exists() else {}

    with reading(f"The tokenizer in {folder}"):
        options = optional("special_tokens_map.json") | optional("tokenizer_config.json")
        combined = optional("tokenizer.json")
        tokens, fields = _read_model(folder, combined.get("model") or {})
        for ours, theirs in _SPECIAL_KEYS.items():
            if token := options.get(theirs):
                fields[ours] = token["content"] if isinstance(token, dict) else token

        declared = {index: {"content": token} for token, index in optional("added_tokens.json").items()}
        declared |= {int(index): entry for index, entry in options.get("added_tokens_decoder", {}).items()}
        declared |= {entry["id"]: entry for entry in combined.get("added_tokens", [])}
        tokens += [declared[index]["content"] for index in sorted(declared) if index >= len(tokens)]
        control = {fields.get(ours, getattr(Vocabulary, ours)) for ours in _SPECIAL_KEYS}
        fields["added"] = tuple(e["content"] for _, e in sorted(declared.items()) if e["content"] not in control)

        if fields["algorithm"] == "wordpiece":
            normalizer = combined.get("normalizer") or {}
            lowercase = options.get("do_lower_case", normalizer.get("lowercase"))
            fields["lowercase"] = not has_capitals(tokens) if lowercase is None else lowercase
            fields["strip_accents"] = options.get("strip_accents", normalizer.get("strip_accents"))
            fields["split_ideographs"] = options.get(
                "tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)
            )
        elif "lowercase" in fields:
            fields["lowercase"] = options.get("do_lower_case", True)
        return Vocabulary(tokens=tuple(tokens), **fields)


def _read_model(folder: Path, model: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The tokens by id, and the fields that follow from the kind of tokenizer."""
    if (folder / "vocab.txt").exists():
        return list(read_lines(folder / "vocab.txt")), {"algorithm": "wordpiece"}
    if (folder / _ALBERT_MODEL).exists():
        pieces, fields = _read_sentencepiece(folder / _ALBERT_MODEL)
        return pieces, fields | _ALBERT | {"lowercase": True}
    if (folder / _XLM_ROBERTA_MODEL).exists():
        pieces, fields = _read_sentencepiece(folder / _XLM_ROBERTA_MODEL)
        # fairseq put its own four special tokens in the place of SentencePiece's three.
        return ["<s>", "<pad>", "</s>", "<unk>", *pieces[3:], "<mask>"], fields | _ROBERTA
    if (folder / "merges.txt").exists():
        merges = [line for line in read_lines(folder / "merges.txt") if not line.startswith("#version")]
        model = {"vocab": storage.read_json(folder / "vocab.json"), "merges": merges}
    if not isinstance(ids := model.get("vocab"), dict):
        raise InputError(
            f"{folder} has no vocabulary that can be read. Expected vocab.txt, a WordPiece or BPE "
            f"tokenizer.json, {_ALBERT_MODEL} or {_XLM_ROBERTA_MODEL}. Copy the model's own into the folder."
        )
    by_id = {index: token for token, index in ids.items()}
    tokens = [by_id.get(index, f"[missing{index}]") for index in range(min(max(by_id) + 1, 2 * len(ids)))]
    if "merges" not in model:
        return tokens, {"algorithm": "wordpiece"}
    pairs = tuple(merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"])
    return tokens, {"algorithm": "byte_bpe", "merges": pairs} | _ROBERTA


def _read_sentencepiece(path: Path) -> tuple[list[str], dict[str, Any]]:
    import sentencepiece

    model = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
    pieces = model.id_to_piece(list(range(len(model))))
    return pieces, {"algorithm": "sentencepiece", "sentencepiece_model": path.read_bytes()}


def write_vocabulary(vocabulary: Vocabulary, folder: Path, config: BertConfig) -> None:
    options: dict[str, Any] = {theirs: getattr(vocabulary, ours) for ours, theirs in _SPECIAL_KEYS.items()}
    options |= {"do_lower_case": vocabulary.lowercase, "model_max_length": config.max_length}
    options["model_input_names"] = ["input_ids", *["token_type_ids"] * (config.type_vocab_size > 1), "attention_mask"]
    options["added_tokens_decoder"] = {
        vocabulary.ids[token]: {"content": token, "special": False, "normalized": True} for token in vocabulary.added
    }
    if vocabulary.algorithm == "wordpiece":
        write_lines(folder / "vocab.txt", vocabulary.tokens)
        options |= {
            "tokenizer_class": "BertTokenizer",
            "strip_accents": vocabulary.strip_accents,
            "tokenize_chinese_chars": vocabulary.split_ideographs,
        }
    elif vocabulary.algorithm == "byte_bpe":
        storage.write_json(folder / "vocab.json", vocabulary.ids)
        write_lines(folder / "merges.txt", ["#version: 0.2", *vocabulary.merges])
    else:
        name = _XLM_ROBERTA_MODEL if vocabulary.double_separator else _ALBERT_MODEL
        (folder / name).write_bytes(vocabulary.sentencepiece_model)
    storage.write_json(folder / "tokenizer_config.json", options)
