"""Finds a model, recognizes its format, and hands it to that format's reader or writer."""

import atexit
import contextlib
import dataclasses
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from bert_keras.checkpoints import averaging_block, hub, huggingface, kerashub, native, pruned, tf1
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.checkpoints.vocabulary import Vocabulary, has_capitals
from bert_keras.errors import InputError, interpreting, quote, reading
from bert_keras.system import remote, storage
from bert_keras.system.reporting import log

# A format is a module with `recognizes`, `read`, `read_vocabulary` and `write`. They are asked in this order.
FORMATS = {"tf1": tf1, "kerashub": kerashub, "huggingface": huggingface}
_WEIGHTS = (".safetensors", ".bin", ".h5")
MAX_UNZIPPED_BYTES = 16 * 2**30
_warned_of_casing: set[str] = set()


def read(
    model: Any, lowercase: bool | None = None, for_training: bool = False, needs_vocabulary: bool = True
) -> Checkpoint:
    """`model` is a hub name, a folder, a zip of one, or a KerasHub backbone."""
    if not isinstance(model, str | os.PathLike):
        return kerashub.from_backbone(model)
    folder = _find(model, with_weights=True)
    with _naming(folder, str(model)):
        checkpoint = _format_of(folder).read(folder, str(model))
    if f"blocks/{checkpoint.config.distinct_blocks}/contract/kernel" in checkpoint.weights:
        raise InputError(
            f"{model}: the config has {checkpoint.config.distinct_blocks} layers, and the weights have more. "
            "Check num_hidden_layers, or use the config that came with these weights."
        )
    if checkpoint.vocabulary.is_placeholder:
        if needs_vocabulary:
            raise InputError(
                f"{model} has weights but no vocabulary. Copy in the tokenizer's files, such as tokenizer.json or "
                "vocab.txt, from the model that it was trained from."
            )
        return checkpoint
    is_trained = checkpoint.task or checkpoint.head.labels or checkpoint.head.options or "data" in checkpoint.history
    vocabulary = _cased(checkpoint.vocabulary, str(model), lowercase, for_training and not is_trained)
    return dataclasses.replace(checkpoint, vocabulary=vocabulary)


def read_vocabulary(model: storage.PathLike, lowercase: bool | None = None, for_training: bool = False) -> Vocabulary:
    """As `read`, without fetching weights. A vocab.txt, or a folder with little else, will also do."""
    path = remote.fetched(model) if str(model).endswith(".txt") else Path(model).expanduser()
    if path.is_file() and not zipfile.is_zipfile(path):
        return Vocabulary.from_file(path, lowercase)
    folder = _find(model, with_weights=False)
    with _naming(folder, str(model)):
        vocabulary = _format_of(folder, default=huggingface).read_vocabulary(folder)
    return _cased(vocabulary, str(model), lowercase, for_training)


def write(checkpoint: Checkpoint, format_name: str, folder: Path) -> None:
    storage.check_ours(folder)
    if format_name == native.NAME:
        native.write(checkpoint.without_private_settings(), folder)
        return
    with storage.staged_files(folder) as aside:  # The folder itself stays: it may be a mount point, or the current one.
        FORMATS[format_name].write(in_standard_form(checkpoint.without_private_settings()), aside)


def in_standard_form(checkpoint: Checkpoint) -> Checkpoint:
    """Returns a model that gives the same answers, with only the parts that other libraries have."""
    return averaging_block.spelled_out(pruned.with_all_heads(checkpoint))


@contextlib.contextmanager
def _naming(folder: Path, source: str) -> Iterator[None]:
    """Adds the model's name to an error from a config or a vocabulary, which do not know it."""
    try:
        with interpreting(folder):
            yield
    except InputError as error:
        if source in str(error) or str(folder) in str(error):
            raise
        raise InputError(f"{source}: {error}") from error


def _cased(vocabulary: Vocabulary, source: str, lowercase: bool | None, starts_training: bool) -> Vocabulary:
    """A model that has been trained keeps its casing, since its answers would otherwise change."""
    if lowercase is not None:
        return dataclasses.replace(vocabulary, lowercase=lowercase)
    if vocabulary.lowercase or has_capitals(vocabulary.tokens):
        return vocabulary
    if starts_training:
        log.info("The vocabulary of %s has no capitals, so texts are lower-cased. --nolowercase keeps them.", source)
        return dataclasses.replace(vocabulary, lowercase=True)
    if source not in _warned_of_casing:
        _warned_of_casing.add(source)
        log.warning(
            '%s is set to keep case, but its vocabulary has no capitals, so "Apple" becomes %s. '
            "Pass --lowercase (lowercase=True) to read such words.",
            source,
            vocabulary.unknown,
        )
    return vocabulary


def is_of_model(name: str) -> bool:
    """Whether a file in a run's folder belongs to its model."""
    return not name.startswith(("checkpoints/", "logs/"))


def _find(model: storage.PathLike, with_weights: bool) -> Path:
    if str(model).startswith("hf://"):
        return _from_hub(str(model), with_weights)
    path = remote.fetched(model, lambda name: is_of_model(name) and (with_weights or not name.endswith(_WEIGHTS)))
    if path.is_dir():
        return path
    if not path.exists() and path.suffix in (".tflite", ".keras", ".zip"):
        raise InputError(f"There is no file {quote(str(path), 200)}. Check the path of the model.")
    if not path.exists():
        return _from_hub(str(model), with_weights)
    if path.suffix.lower() != ".zip":
        raise InputError(f"{path} is a file, and a model is a folder or a zip. Pass the folder that holds it.")
    return _unzip(path)


def _from_hub(name: str, with_weights: bool) -> Path:
    if name in kerashub.SAME_MODELS:
        raise InputError(
            f"{name} is a preset that KerasHub keeps on Kaggle. Pass {kerashub.SAME_MODELS[name]} instead."
        )
    if with_weights and not hub.has_cached_weights(name):
        folder = hub.fetch(name, with_weights=False)
        if huggingface.recognizes(folder) and not (kerashub.recognizes(folder) or native.recognizes(folder)):
            with _naming(folder, name):
                huggingface.check_without_weights(folder, name)
    return hub.fetch(name, with_weights)


def _format_of(folder: Path, default: ModuleType | None = None) -> ModuleType:
    for candidate in (native, *FORMATS.values()):
        if candidate.recognizes(folder):
            return candidate
    if native.RUN.is_in(folder):
        raise InputError(f"{folder} is a training run that has not finished. Run its command again to finish it.")
    if default:
        return default
    raise InputError(
        f"{folder} is not a model folder: it has no {native.MANIFEST}, config.json or {tf1.CONFIG}. "
        "Pass the folder that holds one of these."
    )


def _unzip(path: Path) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="bert-keras-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)  # Weights are read on demand, so it must stay.
    with reading(path), zipfile.ZipFile(path) as archive:
        for entry in archive.namelist():
            if not (folder / entry).resolve().is_relative_to(folder):
                raise InputError(f"{path}: the entry {quote(entry)} leaves its folder. Get the zip from its makers.")
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_UNZIPPED_BYTES:
            raise InputError(f"{path} unpacks to {size:,} bytes, and the limit is 16 GiB. Unpack it yourself.")
        archive.extractall(folder)
    inside = [entry for entry in folder.iterdir() if entry.name != "__MACOSX"]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
