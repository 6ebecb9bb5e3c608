"""Hugging Face's tokenizer files, to our vocabulary and back."""

from pathlib import Path
from typing import Any

from bert_keras.checkpoints import known_fields, sentence_transformers, tokenizer_json
from bert_keras.checkpoints.vocabulary import Vocabulary, has_capitals, read_lines, write_lines
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, interpreting, quote, reading
from bert_keras.families import FAMILIES, Bert
from bert_keras.system import storage

_SPECIAL_KEYS = {
    "pad": "pad_token",
    "unknown": "unk_token",
    "start": "cls_token",
    "separator": "sep_token",
    "mask": "mask_token",
}
# These classes do what tokenizer.json says. The others each have their own way.
_GENERIC_CLASSES = ("", "PreTrainedTokenizer", "TokenizersBackend")
_LIKE_BERTS = ("DistilBert", "Electra", "MobileBert", "ConvBert", "SqueezeBert", "BertTokenizerLegacy")
# The options that change the tokens and that we lack, with the one value that is supported.
_REQUIRED = {"do_basic_tokenize": True, "never_split": [], "truncation_side": "right", "remove_space": True}
_REQUIRED |= {"sp_model_kwargs": {}, "add_bos_token": False, "add_eos_token": False, "auto_map": None}
_OBEYED = ("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "keep_accents")
FIELDS = {*_OBEYED, *_REQUIRED, *_SPECIAL_KEYS.values(), "added_tokens_decoder", *known_fields.IN_TOKENIZER_CONFIG}


def read_vocabulary(folder: Path) -> Vocabulary:
    def optional(name: str) -> dict[str, Any]:
        return storage.read_optional_json(folder / name)

    with interpreting(f"The tokenizer in {folder}"):
        options = optional("special_tokens_map.json") | optional("tokenizer_config.json")
        of_embedder = sentence_transformers.read_own_config(folder)
        options |= of_embedder["processor_kwargs"]
        combined, config = optional("tokenizer.json"), optional("config.json")
        class_name = (options.get("tokenizer_class") or config.get("tokenizer_class") or "").removesuffix("Fast")
        if (class_name or config.get("model_type")) in ("RoFormerTokenizer", "roformer"):
            raise InputError(
                f"{folder}: RoFormerTokenizer splits a text with a segmenter, which an export could not hold, and "
                "gives "
                "other tokens than BERT's for kana, Cyrillic and signs. To train with BERT's, copy the folder and set "
                'tokenizer_class in tokenizer_config.json to "BertTokenizer".'
            )
        family = _family_of(folder, class_name, combined.get("model") or {}, config.get("model_type"))
        tokens, fields = _read_model(folder, family, combined)
        fields |= _special_tokens(family, options)

        declared = {index: {"content": token} for token, index in optional("added_tokens.json").items()}
        declared |= {int(index): entry for index, entry in options.get("added_tokens_decoder", {}).items()}
        declared |= {entry["id"]: entry for entry in combined.get("added_tokens", [])}
        tokens += [declared[index]["content"] for index in sorted(declared) if index >= len(tokens)]
        control = {fields.get(ours, getattr(Vocabulary, ours)) for ours in _SPECIAL_KEYS}
        added = [entry for _, entry in sorted(declared.items()) if entry["content"] not in control]
        fields["added"] = tuple(entry["content"] for entry in added)

        required = _REQUIRED | family.required_of_tokenizer
        known_fields.check(options, {*FIELDS, *required}, f"The tokenizer in {folder}")
        unsupported = {name: options[name] for name, only in required.items() if options.get(name) not in (only, None)}
        flags = ("single_word", *(("lstrip", "rstrip") if family.algorithm == "byte_bpe" else ()))
        unsupported |= {
            f"{flag}, for {entry['content']},": True for entry in added for flag in flags if entry.get(flag)
        }
        fields |= _text_rules(family, tokens, options, combined, unsupported)
        if of_embedder.get("do_lower_case") and not fields.get("lowercase"):
            fields |= {"lowercase": True, "strip_accents": bool(fields.get("strip_accents"))}
            unsupported |= {} if family.algorithm == "wordpiece" else {"do_lower_case": True}
        vocabulary = Vocabulary(tokens=tuple(tokens), **fields)
        if combined:
            unsupported |= tokenizer_json.unsupported(
                combined, vocabulary, is_followed=class_name in _GENERIC_CLASSES[1:]
            )
    for name, value in unsupported.items():
        raise _refusal(folder, name, value)
    return vocabulary


def has_vocabulary(folder: Path) -> bool:
    return any((folder / family.vocabulary_file).exists() for family in FAMILIES.values())


def _special_tokens(family: Bert, options: dict[str, Any]) -> dict[str, str]:
    """A model that writes from left to right stops at its `eos_token`, which also stands in for those that it lacks."""
    named = {ours: options.get(theirs) for ours, theirs in _SPECIAL_KEYS.items()}
    if family.causal and options.get("eos_token"):
        named = {ours: token or options["eos_token"] for ours, token in named.items()} | {
            "separator": options["eos_token"]
        }
    return {ours: token["content"] if isinstance(token, dict) else token for ours, token in named.items() if token}


def _refusal(folder: Path, name: str, value: object) -> InputError:
    return InputError(
        f"{folder}: the tokenizer has {name} = {quote(value)}, which is not supported and would change the tokens. "
        "Choose a model with its family's standard tokenizer."
    )


def _family_of(folder: Path, class_name: str, model: dict[str, Any], model_type: str | None) -> Bert:
    """The one that the class names. Otherwise, of those whose kind of vocabulary the folder has, the model's own."""
    if class_name not in _GENERIC_CLASSES:
        name = "BertTokenizer" if class_name.startswith(_LIKE_BERTS) else class_name
        if not (named := [family for family in FAMILIES.values() if family.tokenizer_class == name]):
            raise _refusal(folder, "tokenizer_class", class_name)
        return named[0]
    algorithm = tokenizer_json.algorithm_of(model) if model else None
    alike = [family for family in FAMILIES.values() if algorithm in (None, family.algorithm)]
    has_own_file = [f for f in alike if (folder / f.vocabulary_file).exists() and f.vocabulary_file != "tokenizer.json"]
    own = [family for family in alike if family.model_type == model_type and (algorithm or family in has_own_file)]
    tokens = {entry[0] for entry in model["vocab"]} if algorithm == "sentencepiece" else set()
    fitting = [family for family in alike if family.tokenizer.get("separator", Vocabulary.separator) in tokens]
    return (own or has_own_file or fitting or alike)[0]


def _text_rules(
    family: Bert, tokens: list[str], options: dict[str, Any], combined: dict[str, Any], unsupported: dict[str, Any]
) -> dict[str, Any]:
    """The fields that say how text is normalized. What cannot be obeyed is added to `unsupported`."""
    normalizer = combined.get("normalizer") or {}
    if family.algorithm == "wordpiece":
        lowercase = options.get("do_lower_case", normalizer.get("lowercase"))
        return {
            "lowercase": not has_capitals(tokens) if lowercase is None else lowercase,
            "strip_accents": options.get("strip_accents", normalizer.get("strip_accents")),
            "split_ideographs": options.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)),
        }
    if family.algorithm == "byte_bpe":
        adds_space = options.get("add_prefix_space", (combined.get("pre_tokenizer") or {}).get("add_prefix_space"))
        return {"add_prefix_space": bool(adds_space), "composes": normalizer.get("type") == "NFC"}
    if options.get("add_prefix_space") is False:
        unsupported["add_prefix_space"] = False
    if "lowercase" not in family.tokenizer:
        return {}
    lowercase, strips = options.get("do_lower_case", family.tokenizer["lowercase"]), not options.get("keep_accents")
    if lowercase and not strips:
        unsupported["keep_accents"] = True
    return {"lowercase": lowercase, "strip_accents": None if strips == lowercase else strips}


def _read_model(folder: Path, family: Bert, combined: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The tokens in id order, and the family's fields."""
    path, fields = folder / family.vocabulary_file, {"algorithm": family.algorithm, **family.tokenizer}
    has_own_file, model = path.exists() and path.name != "tokenizer.json", combined.get("model") or {}
    if family.algorithm == "sentencepiece" and (has_own_file or isinstance(model.get("vocab"), list)):
        import sentencepiece

        with reading(path):
            serialized = path.read_bytes() if has_own_file else tokenizer_json.to_sentencepiece(combined, family)
            processor = sentencepiece.SentencePieceProcessor(model_proto=serialized)
        if fields.get("is_plain_unigram"):  # transformers gives a model that has no normalizer of its own NFC.
            fields["composes"] = processor.normalize("e\u0301").endswith("\u0301")
        pieces = processor.id_to_piece(list(range(len(processor))))
        return family.tokens_of(pieces), fields | {"sentencepiece_model": serialized}
    if has_own_file and family.algorithm == "wordpiece":
        return list(read_lines(path)), fields
    if has_own_file:
        merges = [line for line in read_lines(path) if not line.startswith("#version")]
        model = {"vocab": storage.read_json(folder / "vocab.json"), "merges": merges}
    ids = model.get("vocab")
    if not isinstance(ids, dict) or tokenizer_json.algorithm_of(model) != family.algorithm:
        raise InputError(
            f"{folder} has no vocabulary that can be read as {family.tokenizer_class}'s. Expected a tokenizer.json, or "
            f"{family.vocabulary_file}. Copy the model's own into the folder."
        )
    by_id = {index: token for token, index in ids.items()}
    tokens = [by_id.get(index, f"[missing{index}]") for index in range(min(max(by_id) + 1, 2 * len(ids)))]
    return tokens, fields | {"merges": [m if isinstance(m, str) else " ".join(m) for m in model.get("merges", ())]}


def write_vocabulary(vocabulary: Vocabulary, folder: Path, config: BertConfig) -> None:
    options: dict[str, Any] = {theirs: getattr(vocabulary, ours) for ours, theirs in _SPECIAL_KEYS.items()}
    if vocabulary.row_layout == "bare":
        options["eos_token"] = vocabulary.separator
    options |= {"do_lower_case": vocabulary.lowercase, "model_max_length": config.max_length}
    has_segments = config.type_vocab_size > 1 or vocabulary.row_layout == "start_last"
    segments = ["token_type_ids"] if has_segments else []
    options["model_input_names"] = ["input_ids", *segments, "attention_mask"]
    options["added_tokens_decoder"] = {
        vocabulary.ids[token]: {"content": token, "special": False, "normalized": True} for token in vocabulary.added
    }
    options["tokenizer_class"], path = vocabulary.family.tokenizer_class, folder / vocabulary.family.vocabulary_file
    if vocabulary.algorithm == "wordpiece":
        write_lines(path, vocabulary.tokens)
        options |= {"strip_accents": vocabulary.strip_accents, "tokenize_chinese_chars": vocabulary.split_ideographs}
    elif path.name == "tokenizer.json":
        storage.write_json(path, tokenizer_json.of_byte_bpe(vocabulary))
    elif vocabulary.algorithm == "byte_bpe":
        storage.write_json(folder / "vocab.json", vocabulary.ids)
        write_lines(path, ["#version: 0.2", *vocabulary.merges])
    else:
        path.write_bytes(vocabulary.sentencepiece_model)
        options["keep_accents"] = not (vocabulary.lowercase or vocabulary.strip_accents)
    if vocabulary.algorithm == "byte_bpe":
        options["add_prefix_space"] = vocabulary.add_prefix_space
    storage.write_json(folder / "tokenizer_config.json", options)
