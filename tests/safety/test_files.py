"""No file is lost, nothing private leaves with an export, and damaged weights do not load."""

import errno
import json
import os
import shutil
import socket
import stat
import types
import zipfile
from pathlib import Path

import huggingface_hub
import pytest
from support import EXAMPLES, TINY, from_hub, toy_pretrainer, toy_tokenizer

import bert_keras as bk
from bert_keras.checkpoints import hub

ROWS = EXAMPLES["classification"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("marker", ["run.json", "bert_keras.json", "index.json"])
def test_a_folder_that_only_looks_like_ours_is_refused(toy, tmp_path, marker):
    (tmp_path / "logs").mkdir()
    for name in (marker, "logs/notes.txt", "vocab.txt"):
        (tmp_path / name).write_text('{"mine": true}')
    before = contents(tmp_path)
    for write in (
        lambda: bk.finetune("classification", toy, ROWS, output=tmp_path, epochs=1),
        lambda: bk.load(toy).save(tmp_path),
        lambda: bk.Index.build(bk.load(toy), ["good film"], tmp_path),
    ):
        with pytest.raises(bk.InputError):
            write()
        assert contents(tmp_path) == before


def test_a_url_never_becomes_a_local_folder(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = bk.load(toy)
    for call in (
        lambda: bk.finetune("classification", toy, ROWS, output="nowhere://bucket/run"),
        lambda: bk.finetune("classification", toy, "nowhere://bucket/train.csv"),
        lambda: bk.pretrain("nowhere://bucket/corpus.txt", "run", model=toy, steps=1),
        lambda: bk.load("nowhere://bucket/model"),
        lambda: model.save("nowhere://bucket/model"),
        lambda: model.save(Path("memory://bucket/model")),
        lambda: model.write_predictions(["a"], "nowhere://bucket/a.csv"),
        lambda: bk.Index.build(model, ["a"], "memory://bucket/index"),
        lambda: bk.export.saved_model(model, "nowhere://bucket/serving"),
        lambda: bk.export.tflite(model, "nowhere://bucket/a.tflite"),
        lambda: bk.export.checkpoint(model, "nowhere://bucket/hf"),
    ):
        with pytest.raises(bk.InputError, match=r"is a URL|cannot be opened"):
            call()
    assert not list(tmp_path.glob("*:"))


def test_a_private_file_stays_private_when_it_is_replaced(toy, tmp_path):
    model = bk.load(toy)
    model.save(tmp_path / "model")
    paths = [model.write_predictions(["a"], tmp_path / "a.csv"), tmp_path / "model/model.safetensors"]
    for path in paths:
        path.chmod(0o600)
    model.write_predictions(["b"], tmp_path / "a.csv")
    model.save(tmp_path / "model")
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o600, 0o600]


@pytest.mark.slow
def test_a_checkpoint_is_exported_to_the_working_folder_and_through_a_link(toy, tmp_path, monkeypatch):
    for name in ("here", "real"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path))
    for output in (".", "~/link"):
        bk.export.checkpoint(bk.load(toy), output)
        assert bk.load(output).predict("ada") == bk.load(toy).predict("ada")
    assert (tmp_path / "link").is_symlink()


@pytest.mark.slow
def test_no_export_holds_a_text_a_path_or_the_hosts_name(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "markedhost")
    private = tmp_path / "markedfolder"
    base = shutil.copytree(toy, private / "markedbase")
    table = private / "markedfile.csv"
    rows = [*ROWS, ROWS[0] | {"label": "other"}]  # One of the two is a mistake, which the logs show.
    table.write_text("markedcolumn,label\n" + "".join(f"{row['text']} markedtext,{row['label']}\n" for row in rows))
    options = {"epochs": 40, "learning_rate": 3e-3, "max_length": 32, "text_column": "markedcolumn"}
    bk.finetune("classification", base, table, table, private / "markedrun", **options)
    assert "logs/" in (private / "markedrun/.gitignore").read_text().splitlines()
    model, exports = bk.load(private / "markedrun"), tmp_path / "exports"
    index = bk.Index.build(bk.load(base), table, private / "markedindex", text_column="markedcolumn")

    bk.export.saved_model(model, exports / "serving")
    bk.export.tflite(model, exports / "model.tflite", data=table)
    bk.export.mediapipe(model, exports / "mediapipe.tflite", data=table)
    bk.export.saved_model(index, exports / "index")
    bk.export.tflite(index, exports / "index.tflite")
    for name in ("huggingface", "tf1", "kerashub"):
        bk.export.checkpoint(model, exports / name, name)

    files = contents(exports)
    for path in filter(zipfile.is_zipfile, list(files)):
        with zipfile.ZipFile(path) as archive:
            files |= {path / name: archive.read(name) for name in archive.namelist()}
    marks = ["markedtext", "markedfolder", "markedfile", "markedrun", "markedbase", "markedhost", str(tmp_path.parent)]
    marks += [os.path.dirname(bk.__file__), '"accuracy"']  # noqa: PTH120
    assert [(path, mark) for path, content in files.items() for mark in marks if mark.encode() in content] == []
    assert any(b"markedtext" in content for content in contents(private / "markedrun/logs").values())

    model.save(tmp_path / "copy")
    assert not any(b"markedtext" in content for content in contents(tmp_path / "copy").values())


def test_changed_weights_are_refused_until_the_checksum_is_cleared(toy, tmp_path):
    model, other = shutil.copytree(toy, tmp_path / "model"), tmp_path / "other"
    toy_pretrainer(initializer_range=0.2).save_pretrained(other, toy_tokenizer())
    whole = (model / "model.safetensors").read_bytes()
    half = len(whole) // 2
    for changed in (whole[:-half] + bytes(half), (other / "model.safetensors").read_bytes()):
        (model / "model.safetensors").write_bytes(changed)
        with pytest.raises(bk.InputError, match="on purpose"):
            bk.load(model)
    manifest = json.loads((model / "bert_keras.json").read_text())
    manifest["history"]["checksum"] = None
    (model / "bert_keras.json").write_text(json.dumps(manifest))
    assert bk.load(model).predict("ada") == bk.load(other).predict("ada")


def test_an_index_refuses_another_embedder(toy, tmp_path):
    bk.Index.build(bk.load(toy), ["good film"], tmp_path / "index")
    toy_pretrainer(initializer_range=0.2).save_pretrained(tmp_path / "other", toy_tokenizer())
    (embedder,) = (path.parent for path in (tmp_path / "index").rglob("model.safetensors"))
    bk.load(tmp_path / "other").save(embedder)
    with pytest.raises(bk.InputError, match="embedder"):
        bk.load(tmp_path / "index")


def test_a_filled_cache_that_cannot_be_written_is_used(tmp_path, monkeypatch):
    cached = from_hub(TINY)
    (tmp_path / "file").touch()  # No folder can be made in it, even by root.
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "file"))
    assert hub.fetch(TINY, True) == cached


class TooManyRequests(OSError):
    response = types.SimpleNamespace(status_code=429)


@pytest.mark.parametrize(
    ("fault", "cause"), [(OSError(errno.ENOSPC, "No space left"), "No space left"), (TooManyRequests(), "HTTP 429")]
)
def test_a_failed_download_names_its_true_cause(monkeypatch, fault, cause):
    def fail(*arguments, **options):
        raise fault

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail)
    with pytest.raises(bk.InputError, match=cause):
        bk.load("nobody/nothing")
