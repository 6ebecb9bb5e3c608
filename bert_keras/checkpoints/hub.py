"""Fetching a model from the Hugging Face hub, or from its cache. A name is OWNER/MODEL[@REVISION][#SUBFOLDER]."""

import os
import re
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from bert_keras.checkpoints import kerashub, native
from bert_keras.checkpoints.huggingface import WEIGHT_FILES
from bert_keras.errors import InputError, quote
from bert_keras.system.reporting import log

_NAME = re.compile(r"(?:hf://)?(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\w[\w./-]*))?(?:#(\w[\w-]*(?:[./][\w-]+)*))?")
_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]
_WEIGHT_FILES = (*WEIGHT_FILES, kerashub.WEIGHTS)


def located(model: Any, options: dict[str, Any]) -> Any:
    """Takes `revision` and `subfolder` out of the options, and puts them in the model's name."""
    revision, subfolder = options.pop("revision", None), options.pop("subfolder", None)
    if not (revision or subfolder):
        return model
    if isinstance(model, str) and not Path(model).expanduser().exists():
        return model + f"@{revision}" * bool(revision) + f"#{subfolder}".rstrip("/") * bool(subfolder)
    if revision or not isinstance(model, str | os.PathLike):
        raise InputError(f"{quote(str(model), 200)} is not a hub name, so it has no revisions. Leave revision out.")
    return Path(model, subfolder)


def fetch(name: str, with_weights: bool) -> Path:
    """A whole cached copy is used without asking the network, so a name keeps meaning the same weights."""
    if not (parts := _NAME.fullmatch(name)):
        raise InputError(f"There is no folder or file {quote(name, 200)}. Check the path of the model.")
    repository, revision, inside = parts[1], parts[2], f"{parts[3]}/" if parts[3] else ""
    snapshot = _cached(repository, revision, inside)
    if snapshot and with_weights and not _has_weights(snapshot / inside):
        snapshot = None
    if snapshot and _receipt(repository, snapshot, inside).exists():
        return snapshot / inside
    try:
        patterns = list(_SMALL_FILES)
        if with_weights and not snapshot:
            files = {
                f.removeprefix(inside)
                for f in huggingface_hub.list_repo_files(repository, revision=revision)
                if f.startswith(inside)
            }
            best = next((f for f in _WEIGHT_FILES if f in files or f"{f}.index.json" in files), native.WEIGHTS)
            patterns += [best, best.replace(".", "-*-of-*.")]
        fetched = huggingface_hub.snapshot_download(
            repository,
            revision=snapshot.name if snapshot else revision,
            allow_patterns=[inside + pattern for pattern in patterns],
            ignore_patterns=[inside + pattern for pattern in _OTHER_RUNTIMES],
        )
        # Offline, that returns whatever is cached. This raises.
        huggingface_hub.list_repo_files(repository, revision=revision)
    except Exception as error:  # The HTTP client's own errors pass through the hub's library.
        if not snapshot:
            raise _explained(name, error) from error
        log.warning(
            "The hub could not be reached, and another library may have cached only some files of %s. If it is a "
            "sentence-transformers model, its pooling may be missing. Load it once with the network on.",
            name,
        )
        return snapshot / inside
    if not (Path(fetched) / inside).is_dir():
        raise InputError(f"{repository} has no model in the subfolder {quote(inside)}. Check its spelling.")
    _receipt(repository, Path(fetched), inside).touch()
    return Path(fetched) / inside


def _receipt(repository: str, snapshot: Path, inside: str) -> Path:
    """Shows that a snapshot has all the small files. transformers, for one, fetches only those that it reads."""
    return huggingface_hub.cached_assets_path("bert-keras", repository, inside or "root") / snapshot.name


def _explained(name: str, error: Exception) -> InputError:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if isinstance(error, errors.HFValidationError) or getattr(response, "status_code", 0) in (401, 403, 404):
        return InputError(
            f"{quote(name, 200)} is neither a folder here nor a public model on the Hugging Face hub. Check "
            "the spelling (as in google-bert/bert-base-uncased), or set HF_TOKEN if the model is private."
        )
    return InputError(
        f"{quote(name, 200)} is not a folder here, is not cached, and the Hugging Face hub could not be "
        f"reached ({type(error).__name__}). Check the network, set HF_ENDPOINT to a mirror, or pass a folder."
    )


def _cached(repository: str, revision: str | None, inside: str) -> Path | None:
    """The snapshot, if it has a config and a vocabulary."""
    for marker in ("config.json", native.MANIFEST):
        try:
            path = huggingface_hub.try_to_load_from_cache(repository, inside + marker, revision=revision)
        except errors.HFValidationError:
            return None
        if isinstance(path, str):
            vocabularies = ("vocab.txt", "tokenizer.json", "merges.txt", "*.model")
            has_vocabulary = any(any(Path(path).parent.glob(pattern)) for pattern in vocabularies)
            return Path(path).parents[inside.count("/")] if has_vocabulary else None
    return None


def _has_weights(folder: Path) -> bool:
    shards = [re.search(r"-of-(\d+)\.", path.name) for path in folder.glob("*-of-*")]
    all_shards = bool(shards) and all(shard and int(shard[1]) == len(shards) for shard in shards)
    return all_shards or any((folder / file).exists() for file in _WEIGHT_FILES)
