"""Our own model folder: a manifest, the vocabulary and model.safetensors."""

from pathlib import Path
from typing import Any

from bert_keras.checkpoints import model_card, tensor_files
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.checkpoints.vocabulary import Vocabulary, read_lines, write_lines
from bert_keras.config import BertConfig
from bert_keras.errors import interpreting, reading
from bert_keras.system import storage
from bert_keras.system.reporting import log

FORMAT_VERSION = 1
MANIFEST = "bert_keras.json"
WEIGHTS = "model.safetensors"
RUN_MARKER = "run.json"  # A training run's folder is ours before it holds a model.


def recognizes(folder: Path) -> bool:
    return storage.current_file(folder, MANIFEST).exists()


def read_manifest(folder: Path) -> dict[str, Any]:
    path = storage.current_file(folder, MANIFEST)
    manifest = storage.read_json(path)
    storage.check_format_version(path, manifest, FORMAT_VERSION)
    return manifest


def read_vocabulary(folder: Path) -> Vocabulary:
    def file(name: str) -> Path:
        return storage.current_file(folder, name)

    with interpreting(folder / MANIFEST):
        fields = read_manifest(folder)["tokenizer"]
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
        config = BertConfig(**manifest["config"])
        described = {name: manifest[name] for name in ("task", "settings")} | {"history": manifest.get("history", {})}
        return Checkpoint(source, config, read_vocabulary(folder), weights, **described)


def write_description(checkpoint: Checkpoint, folder: Path, **more: Any) -> None:
    """Everything but the weights. Exported models carry the same files."""
    vocabulary = checkpoint.vocabulary
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": checkpoint.task,
        "settings": checkpoint.settings,
        "config": checkpoint.config.to_dict(),
        "tokenizer": vocabulary.settings(),
        "history": model_card.history_of(checkpoint),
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


def write_keras_description(folder: Path, **more: Any) -> None:
    """For the export of a user's own Keras model, which has no task."""
    storage.write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "task": None} | more)


def write(checkpoint: Checkpoint, folder: Path) -> None:
    storage.check_ours(folder, MANIFEST, RUN_MARKER)
    keeps_card = (
        model_card.was_edited(folder, read_manifest(folder))
        if recognizes(folder)
        else (folder / model_card.NAME).exists()
    )
    with storage.staged_files(folder) as aside:
        write_description(checkpoint, aside)
        if keeps_card:
            log.warning("%s was edited, so it is kept, and may be out of date.", folder / model_card.NAME)
        else:
            (aside / model_card.NAME).write_bytes(model_card.render(read_manifest(aside)).encode())
        tensor_files.write_safetensors(aside / WEIGHTS, {n: read() for n, read in checkpoint.weights.items()})
