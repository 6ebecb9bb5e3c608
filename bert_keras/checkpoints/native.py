"""Our own model folder: a manifest, the vocabulary and model.safetensors."""

import dataclasses
from pathlib import Path
from typing import Any

from bert_keras import migrations
from bert_keras.checkpoints import model_card, tensor_files
from bert_keras.checkpoints.record import Checkpoint, TrainedRows
from bert_keras.checkpoints.vocabulary import Vocabulary, read_lines, write_lines
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, interpreting, reading
from bert_keras.system import storage
from bert_keras.system.reporting import log

NAME = "bert_keras"  # Among the formats of an export
FORMAT_VERSION = 1
MANIFEST = "bert_keras.json"
WEIGHTS = "model.safetensors"
TRAINED_ROWS = "trained_rows.safetensors"
_GITIGNORE = ".gitignore"
# Git and the hub's upload both obey this.
_PRIVATE_FILES = f"# These hold some of the training texts, or sketches of them.\nlogs/\n{TRAINED_ROWS}\ncheckpoints/\n"
VOCABULARY_FILES = ("vocab.txt", "tokens.json", "merges.txt", "sentencepiece.model")
MODEL = storage.Marker(MANIFEST, ("format_version", "task", "config", "tokenizer"))
RUN = storage.Marker("run.json", ("format_version", "settings"))  # A run's folder is ours before it holds a model.


def recognizes(folder: Path) -> bool:
    return storage.current_file(folder, MANIFEST).exists()


def read_manifest(folder: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    path = storage.current_file(folder, MANIFEST)
    manifest = storage.read_json(path)
    storage.check_format_version(path, manifest, newest)
    return manifest


def read_vocabulary(folder: Path, newest: int = FORMAT_VERSION) -> Vocabulary:
    def file(name: str) -> Path:
        return storage.current_file(folder, name)

    with interpreting(folder / MANIFEST):
        fields = read_manifest(folder, newest)["tokenizer"]
        if fields["algorithm"] == "wordpiece":
            return Vocabulary(tokens=read_lines(file("vocab.txt")), **fields)
        if fields["algorithm"] == "byte_bpe":
            fields["merges"] = read_lines(file("merges.txt"))
        else:
            with reading(file("sentencepiece.model")):
                fields["sentencepiece_model"] = file("sentencepiece.model").read_bytes()
        return Vocabulary(tokens=tuple(storage.read_json(file("tokens.json"), list)), **fields)


def read(folder: Path, source: str) -> Checkpoint:
    manifest = read_manifest(folder)
    weights = tensor_files.read_safetensors(storage.current_file(folder, WEIGHTS))
    with interpreting(folder / MANIFEST):
        checkpoint = Checkpoint(
            source,
            BertConfig(**manifest["config"]),
            read_vocabulary(folder),
            weights,
            task=manifest["task"],
            settings=manifest["settings"],
            history=manifest.get("history", {}),
        )
        stored = checkpoint.history.get("checksum")
    if stored is not None and stored != tensor_files.checksum(storage.current_file(folder, WEIGHTS)):
        raise InputError(
            f"{folder / WEIGHTS} does not hold the weights that were saved with {MANIFEST}: they are damaged, or "
            f'another model\'s. Copy the folder again. If you changed them on purpose, set "checksum" in {MANIFEST} '
            "to null."
        )
    return dataclasses.replace(
        checkpoint,
        settings=migrations.task_settings(checkpoint.settings),
        trained_rows=_read_trained_rows(folder, manifest),
    )


def _read_trained_rows(folder: Path, manifest: dict[str, Any]) -> TrainedRows | None:
    path = storage.current_file(folder, TRAINED_ROWS)
    if "has_all_trained_rows" not in manifest or not path.exists():
        return None
    with interpreting(path):
        arrays = tensor_files.read_safetensors(path)
        return TrainedRows(arrays["texts"](), arrays["labelled_texts"](), manifest["has_all_trained_rows"])


def hide_private_files(folder: Path) -> None:
    """A .gitignore that the user has written gains our lines, and keeps its own."""
    path = folder / _GITIGNORE
    before = path.read_bytes() if path.exists() else b""
    if TRAINED_ROWS.encode() not in before:
        with storage.staged(path) as aside:
            aside.write_bytes(b"\n".join(filter(None, [before, _PRIVATE_FILES.encode()])))


def write_description(checkpoint: Checkpoint, folder: Path, **more: Any) -> None:
    """The manifest and the vocabulary. Exported models carry the same files."""
    vocabulary = checkpoint.vocabulary
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": checkpoint.task,
        "settings": checkpoint.settings,
        "config": checkpoint.config.to_dict(),
        "tokenizer": vocabulary.settings(),
    }
    storage.write_json(folder / MANIFEST, manifest | more)
    if vocabulary.algorithm == "wordpiece":
        write_lines(folder / "vocab.txt", vocabulary.tokens)
        return
    storage.write_json(folder / "tokens.json", vocabulary.tokens)
    if vocabulary.algorithm == "byte_bpe":
        write_lines(folder / "merges.txt", vocabulary.merges)
    else:
        (folder / "sentencepiece.model").write_bytes(vocabulary.sentencepiece_model)


def write(checkpoint: Checkpoint, folder: Path) -> None:
    storage.check_ours(folder, MODEL, RUN)
    keeps_card = (
        model_card.was_edited(folder, read_manifest(folder))
        if recognizes(folder)
        else (folder / model_card.NAME).exists()
    )
    with storage.staged_files(folder) as aside:
        history, record = model_card.history_of(checkpoint), {}
        if rows := checkpoint.trained_rows:
            # A history without data is that of weights which a user has trained further, on rows that we do not know.
            record = {"has_all_trained_rows": rows.is_complete and "data" in history}
            arrays = {"texts": rows.texts, "labelled_texts": rows.labelled_texts}
            tensor_files.write_safetensors(aside / TRAINED_ROWS, arrays)
        write_description(checkpoint, aside, history=history, **record)
        if keeps_card:
            log.warning("%s was edited, so it is kept, and may be out of date.", folder / model_card.NAME)
        else:
            (aside / model_card.NAME).write_bytes(model_card.render(read_manifest(aside)).encode())
        tensor_files.write_safetensors(aside / WEIGHTS, {n: read() for n, read in checkpoint.weights.items()})
    if checkpoint.trained_rows:
        hide_private_files(folder)
    else:
        storage.remove(folder / TRAINED_ROWS)  # Of the model that this one replaces.
