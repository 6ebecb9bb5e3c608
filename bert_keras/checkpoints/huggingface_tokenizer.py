"""Hugging Face's tokenizer files, to our vocabulary and back."""

from pathlib import Path
from typing import Any

from bert_keras import families
from bert_keras.checkpoints.vocabulary import Vocabulary, has_capitals, read_lines, write_lines
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, interpreting, listing, reading
from bert_keras.families import FAMILIES
from bert_keras.system import storage

_SPECIAL_KEYS = {
    "pad": "pad_token",
    "unknown": "unk_token",
    "start": "cls_token",
    "separator": "sep_token",
    "mask": "mask_token",
}


def read_vocabulary(folder: Path) -> Vocabulary:
    def optional(name: str) -> dict[str, Any]:
        return storage.read_json(folder / name) if (folder / name).exists() else {}

    with interpreting(f"The tokenizer in {folder}"):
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
    """The tokens in id order, and the fields of the family whose vocabulary file the folder has."""
    family = next((f for f in FAMILIES.values() if (folder / f.vocabulary_file).exists()), None)
    if family is None:
        family = families.of_tokenizer("byte_bpe" if "merges" in model else "wordpiece", "merges" in model)
    path, fields = folder / family.vocabulary_file, {"algorithm": family.algorithm, **family.tokenizer}
    if family.algorithm == "sentencepiece":
        import sentencepiece

        with reading(path):
            processor = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
        pieces = processor.id_to_piece(list(range(len(processor))))
        return family.tokens_of(pieces), fields | {"sentencepiece_model": path.read_bytes()}
    if path.exists() and family.algorithm == "wordpiece":
        return list(read_lines(path)), fields
    if path.exists():
        merges = [line for line in read_lines(path) if not line.startswith("#version")]
        model = {"vocab": storage.read_json(folder / "vocab.json"), "merges": merges}
    if not isinstance(ids := model.get("vocab"), dict):
        files = listing(dict.fromkeys(f.vocabulary_file for f in FAMILIES.values()))
        raise InputError(
            f"{folder} has no vocabulary that can be read. Expected a WordPiece or BPE tokenizer.json, or one of "
            f"{files}. Copy the model's own into the folder."
        )
    by_id = {index: token for token, index in ids.items()}
    tokens = [by_id.get(index, f"[missing{index}]") for index in range(min(max(by_id) + 1, 2 * len(ids)))]
    return tokens, fields | {"merges": [m if isinstance(m, str) else " ".join(m) for m in model.get("merges", ())]}


def write_vocabulary(vocabulary: Vocabulary, folder: Path, config: BertConfig) -> None:
    options: dict[str, Any] = {theirs: getattr(vocabulary, ours) for ours, theirs in _SPECIAL_KEYS.items()}
    options |= {"do_lower_case": vocabulary.lowercase, "model_max_length": config.max_length}
    options["model_input_names"] = ["input_ids", *["token_type_ids"] * (config.type_vocab_size > 1), "attention_mask"]
    options["added_tokens_decoder"] = {
        vocabulary.ids[token]: {"content": token, "special": False, "normalized": True} for token in vocabulary.added
    }
    options["tokenizer_class"], path = vocabulary.family.tokenizer_class, folder / vocabulary.family.vocabulary_file
    if vocabulary.algorithm == "wordpiece":
        write_lines(path, vocabulary.tokens)
        options |= {"strip_accents": vocabulary.strip_accents, "tokenize_chinese_chars": vocabulary.split_ideographs}
    elif vocabulary.algorithm == "byte_bpe":
        storage.write_json(folder / "vocab.json", vocabulary.ids)
        write_lines(path, ["#version: 0.2", *vocabulary.merges])
    else:
        path.write_bytes(vocabulary.sentencepiece_model)
    storage.write_json(folder / "tokenizer_config.json", options)
