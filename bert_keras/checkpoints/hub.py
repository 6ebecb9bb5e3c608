"""Fetching a model from the Hugging Face hub, or from its cache."""

import contextlib
import errno
import re
import sys
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from bert_keras.checkpoints import kerashub, native
from bert_keras.checkpoints.huggingface import WEIGHT_FILES
from bert_keras.errors import InputError, quote
from bert_keras.system.reporting import log

_NAME = re.compile(r"(?:hf://)?(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\w[\w./-]*))?(?:#(\w[\w-]*(?:[./][\w-]+)*))?")
_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]
_LOCAL_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_WEIGHT_FILES = (*WEIGHT_FILES, kerashub.WEIGHTS)


class _NoBar(tqdm):
    """In a log file or a pipe, the redrawing of a bar is noise."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def fetch(name: str, with_weights: bool) -> Path:
    """A whole cached copy is used without asking the network, so a name keeps meaning the same weights."""
    parts = _NAME.fullmatch(name)
    if not parts:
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
            patterns += [best, best.replace(".", "-*-of-*."), kerashub.TASK_WEIGHTS]
            log.info("Downloading %s.", name)
        fetched = huggingface_hub.snapshot_download(
            repository,
            revision=snapshot.name if snapshot else revision,
            allow_patterns=[inside + pattern for pattern in patterns],
            ignore_patterns=[inside + pattern for pattern in _OTHER_RUNTIMES],
            tqdm_class=None if sys.stderr.isatty() else _NoBar,
        )
        # Offline, that returns whatever is cached. This raises.
        huggingface_hub.list_repo_files(repository, revision=revision)
    except Exception as error:  # The HTTP client's own errors pass through the hub's library.
        if not snapshot:
            raise _explained(name, error) from error
        log.warning(
            "The cached copy of %s is used as it is (%s). If another library has cached only some of its files, a "
            "sentence-transformers model lacks its pooling. Load it once with the network on and a writable cache.",
            name,
            type(error).__name__,
        )
        return snapshot / inside
    if not (Path(fetched) / inside).is_dir():
        raise InputError(f"{repository} has no model in the subfolder {quote(inside)}. Check its spelling.")
    with contextlib.suppress(OSError):  # The cache may be read-only. The hub is then asked each time.
        receipt = _receipt(repository, Path(fetched), inside)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()
    return Path(fetched) / inside


def has_cached_weights(name: str) -> bool:
    parts = _NAME.fullmatch(name)
    inside = f"{parts[3]}/" if parts and parts[3] else ""
    snapshot = _cached(parts[1], parts[2], inside) if parts else None
    return snapshot is not None and _has_weights(snapshot / inside)


def _receipt(repository: str, snapshot: Path, inside: str) -> Path:
    """Shows that a snapshot has all the small files. transformers, for one, fetches only those that it reads."""
    folders = (name.replace("/", "--") for name in ("bert-keras", repository, inside or "root"))
    return Path(huggingface_hub.constants.HF_ASSETS_CACHE, *folders, snapshot.name)


def _explained(name: str, error: Exception) -> InputError:
    """The hub's library often raises an error of its own, with the true one as its cause."""
    causes: list[Any] = [error, error.__cause__, error.__context__]
    statuses = [cause.response.status_code for cause in causes if getattr(cause, "response", None) is not None]
    local = [cause for cause in causes if isinstance(cause, OSError) and cause.errno in _LOCAL_FAULTS]
    shown = quote(name, 200)
    if local:
        return InputError(
            f"{shown} could not be written to the cache, {huggingface_hub.constants.HF_HUB_CACHE}: "
            f"{local[0].strerror}. Free some space, or set HF_HOME to a folder that you can write to."
        )
    if isinstance(error, errors.HFValidationError) or set(statuses) & {401, 403, 404}:
        return InputError(
            f"{shown} is neither a folder here nor a public model on the Hugging Face hub. Check "
            "the spelling (as in google-bert/bert-base-uncased), or set HF_TOKEN if the model is private."
        )
    if 429 in statuses:
        return InputError(
            f"{shown} was not downloaded: the hub has had too many requests from here (HTTP 429). Wait a few "
            "minutes, or set HF_TOKEN, which raises the limit."
        )
    if statuses:
        return InputError(f"{shown} was not downloaded: the hub answered HTTP {statuses[0]}. Try again later.")
    return InputError(
        f"{shown} is not a folder here, is not cached, and the Hugging Face hub could not be "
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
