"""A write to a store may fail at any one of its requests. Nothing is lost, and the same command then finishes."""

import itertools

import fsspec
import keras
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support import EXAMPLES

import bert_keras as bk
from bert_keras.checkpoints import formats
from bert_keras.system import remote
from bert_keras.training import folder


class Store:
    """The store in memory, whose write of the number `fails_at` fails."""

    def __init__(self, monkeypatch):
        self.files, self.fails_at, self.writes = fsspec.filesystem("memory"), None, 0
        monkeypatch.setattr(MemoryFileSystem, "store", {})
        for name in ("put_file", "pipe_file", "cp_file", "rm_file"):
            monkeypatch.setattr(MemoryFileSystem, name, self._counted(getattr(MemoryFileSystem, name)))

    def _counted(self, request):
        def counted(*arguments, **keywords):
            self.writes += 1
            if self.writes == self.fails_at:
                raise OSError("503 Service Unavailable")
            return request(*arguments, **keywords)

        return counted

    def failures(self, write):
        """Yields after the write has failed at each of its requests in turn, always from the same contents."""
        before = {name: self.files.cat_file(name) for name in self.files.find("/")}
        for number in itertools.count(1):
            self.files.store.clear()
            self.files.pipe(before)
            self.writes, self.fails_at = 0, number
            try:
                write()
            except remote.StoreError:
                self.fails_at = None
                yield number
            else:
                assert number > 3
                return


@pytest.fixture
def store(monkeypatch):
    return Store(monkeypatch)


def checksum(url):
    return formats.read(url).checksum()


@pytest.mark.slow
def test_a_model_is_replaced_whole_or_not_at_all_and_a_users_files_stay(store, toy):
    old, new = bk.load(toy), bk.load(toy)
    new.network.encoder.pooler.dense.bias.assign_add(keras.ops.ones(32))
    old.save("memory://model")
    theirs = {f"/model/{name}": b"mine" for name in (".incoming/upload.csv", ".partial-notes", "notes/.partial-1")}
    store.files.pipe(theirs)
    for _ in store.failures(lambda: new.save("memory://model")):
        assert checksum("memory://model") in (old.checkpoint().checksum(), new.checkpoint().checksum())
        new.save("memory://model")
        assert checksum("memory://model") == new.checkpoint().checksum()
        assert store.files.cat(list(theirs)) == theirs


@pytest.mark.slow
def test_an_extended_run_ends_with_its_own_model_whichever_upload_fails(store, toy, monkeypatch):
    def run(epochs):
        bk.finetune("regression", toy, EXAMPLES["regression"], output="memory://run", epochs=epochs, max_length=8)

    run(1)
    # The extended run is played once. Its last uploads are then repeated from its local copy, without the training.
    finish, outcomes = folder.RunFolder.finish, []

    def finish_with_each_failure(run_folder):
        wanted, mirror = formats.read(run_folder.path).checksum(), run_folder._mirror
        known, record = dict(mirror._known), (run_folder.path / "run.json").read_bytes()

        def again():
            mirror._known, mirror._incoming = dict(known), {}
            (run_folder.path / "run.json").write_bytes(record)
            finish(run_folder)

        for _ in store.failures(again):
            is_said_to_be_over = b'"is_extended": true' not in store.files.cat_file("/run/run.json")
            outcomes.append(checksum("memory://run") == wanted or not is_said_to_be_over)

    monkeypatch.setattr(folder.RunFolder, "finish", finish_with_each_failure)
    run(2)
    assert outcomes and all(outcomes)


def test_predictions_to_a_url_resume_after_a_failed_upload(store, toy, logs):
    model, store.fails_at = bk.load(toy), 1
    with pytest.raises(remote.StoreError):
        model.write_predictions(["good", "bad"], "memory://out/answers.csv")
    model.write_predictions(["good", "bad"], "memory://out/answers.csv")
    assert "Resuming after the 2 answers" in logs.text
