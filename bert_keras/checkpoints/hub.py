"""Fetching a model from the Hugging Face hub, or from its cache."""

import re
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from bert_keras.checkpoints import native
from bert_keras.checkpoints.huggingface import WEIGHT_FILES
from bert_keras.errors import InputError, quote

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


def fetch(name: str, with_weights: bool) -> Path:
    """A whole cached copy is used without asking the network, so a name keeps meaning the same weights."""
    if not _NAME.fullmatch(name):
        raise InputError(f"There is no folder or file {quote(name, 200)}. Check the path of the model.")
    cached = _cached(name)
    if cached and (not with_weights or _has_weights(cached)):
        return cached
    try:
        patterns = list(_SMALL_FILES)
        if with_weights:
            files = huggingface_hub.list_repo_files(name)
            best = next((f for f in WEIGHT_FILES if f in files or f"{f}.index.json" in files), native.WEIGHTS)
            patterns += [best, best.replace(".", "-*-of-*.")]
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns=_OTHER_RUNTIMES))
    except Exception as error:  # The HTTP client's own errors pass through the hub's library.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error, errors.HFValidationError) or getattr(response, "status_code", 0) in (401, 403, 404):
            raise InputError(
                f"{quote(name, 200)} is neither a folder here nor a public model on the Hugging Face hub. Check "
                "the spelling (as in google-bert/bert-base-uncased), or set HF_TOKEN if the model is private."
            ) from error
        raise InputError(
            f"{quote(name, 200)} is not a folder here, is not cached, and the Hugging Face hub could not be "
            f"reached ({type(error).__name__}). Check the network, set HF_ENDPOINT to a mirror, or pass a folder."
        ) from error


def _cached(name: str) -> Path | None:
    for marker in ("config.json", native.MANIFEST):
        try:
            path = huggingface_hub.try_to_load_from_cache(name, marker)
        except errors.HFValidationError:
            return None
        if isinstance(path, str):
            folder = Path(path).parent
            vocabularies = ("vocab.txt", "tokenizer.json", "merges.txt", "*.model")
            return folder if any(any(folder.glob(pattern)) for pattern in vocabularies) else None
    return None


def _has_weights(folder: Path) -> bool:
    shards = [re.search(r"-of-(\d+)\.", path.name) for path in folder.glob("*-of-*")]
    all_shards = bool(shards) and all(shard and int(shard[1]) == len(shards) for shard in shards)
    return all_shards or any((folder / file).exists() for file in WEIGHT_FILES)
