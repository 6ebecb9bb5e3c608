"""Data, runs, models and exports at a URL, against an S3 server on loopback."""

import contextlib
import itertools
import os
import subprocess
import sys
import uuid

import numpy as np
import pytest
import s3fs
from moto.server import ThreadedMotoServer
from support import EXAMPLES, assert_close, cli

import bert_keras as bk
from bert_keras.checkpoints import formats
from bert_keras.system import remote

SECRET = "a-secret-that-is-never-shown"
TEXTS = ["good film", "bad food"]
TABLE = "text,label\n" + "".join(f"{row['text']},{row['label']}\n" for row in EXAMPLES["classification"])
# The command line, killed as it is about to upload the manifest of its second checkpoint.
KILLED = """
import os, s3fs
from bert_keras.cli.main import main
put = s3fs.S3FileSystem._put_file
async def put_or_die(self, source, target, **options):
    if target.endswith("step-000000004/state.json"):
        os.kill(os.getpid(), 9)
    return await put(self, source, target, **options)
s3fs.S3FileSystem._put_file = put_or_die
main()
"""


@pytest.fixture(scope="module")
def store():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}
    variables |= {"AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()), "no_proxy": "127.0.0.1"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield s3fs.S3FileSystem(use_listings_cache=False)
    server.stop()
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(store):
    name = uuid.uuid4().hex
    store.mkdir(name)
    return f"s3://{name}"


@pytest.mark.slow
def test_from_data_to_answers_without_a_local_path(store, bucket, toy, logs):
    store.pipe(f"{bucket}/train.csv", TABLE.encode())
    bk.load(toy).save(f"{bucket}/start")
    model = bk.finetune("classification", f"{bucket}/start", f"{bucket}/train.csv", output=f"{bucket}/run", epochs=2)
    assert f"The model is in {bucket}/run." in logs.text
    assert store.glob(f"{bucket}/run/logs/train/events*")
    exports = bk.export.tflite(model, f"{bucket}/a.tflite"), bk.export.checkpoint(model, f"{bucket}/theirs")
    for url in (f"{bucket}/run", *exports):
        assert_close(bk.load(url).predict(TEXTS), model.predict(TEXTS))
    model.write_predictions(f"{bucket}/train.csv", f"{bucket}/answers.csv")
    assert store.cat(f"{bucket}/answers.csv").count(b"\n") == 5
    assert not any(
        SECRET.encode() in content for content in (logs.text.encode(), *store.cat(store.find(bucket)).values())
    )


@pytest.mark.slow
def test_a_saved_model_becomes_the_next_version(store, bucket, toy):
    model = bk.load(toy, "embedding")
    assert [bk.export.saved_model(model, f"{bucket}/serving") for _ in "12"] == [f"{bucket}/serving/{n}" for n in "12"]
    assert store.size(f"{bucket}/serving/1/saved_model.pb") > 0
    np.testing.assert_allclose(bk.load(f"{bucket}/serving").embed(TEXTS), model.embed(TEXTS), atol=1e-5)


def test_what_is_not_ours_is_refused_and_so_is_a_password(store, bucket, toy):
    store.pipe(f"{bucket}/mine/notes.txt", b"mine")
    with pytest.raises(bk.InputError, match=f"{bucket}/mine already holds other files"):
        bk.finetune("classification", toy, EXAMPLES["classification"], output=f"{bucket}/mine", epochs=1)
    assert store.find(bucket) == [f"{bucket[5:]}/mine/notes.txt"]
    with pytest.raises(bk.InputError, match="has a password") as refusal:
        bk.load(f"s3://key:{SECRET}@{bucket[5:]}/model")
    assert SECRET not in str(refusal.value)
    with pytest.raises(bk.InputError, match="There is nothing at"):
        bk.load(f"{bucket}/missing")


@pytest.mark.slow
def test_a_model_is_the_old_one_or_the_new_one_wherever_its_upload_stops(store, bucket, toy, monkeypatch):
    old, new = (bk.Pipeline.create("classification", toy, labels=labels) for labels in (["a", "b"], ["a", "b", "c"]))
    system, found = remote.opened(bucket)[0], []
    for allowed in itertools.count():
        old.save(f"{bucket}/model")
        budget = iter(range(allowed))

        def failing(method, budget=budget):
            return lambda *arguments: method(*arguments) if next(budget, None) is not None else 1 / 0

        with monkeypatch.context() as patch, contextlib.suppress(bk.InputError):
            for name in ("put_file", "pipe_file", "cp_file", "rm_file"):
                patch.setattr(system, name, failing(getattr(system, name)))
            new.save(f"{bucket}/model")
        checkpoint = formats.read(f"{bucket}/model")  # It checks the weights against the manifest.
        found.append(len(checkpoint.settings["labels"]))
        if next(budget, None) is not None:
            break
    assert found == sorted(found)
    assert (found[0], found[-1], store.glob(f"{bucket}/model/.incoming/*")) == (2, 3, [])


@pytest.mark.slow
def test_a_run_that_is_killed_in_an_upload_resumes_on_an_empty_disk(store, bucket, toy, corpus, tmp_path):
    store.put(str(corpus), f"{bucket}/texts/a.txt")
    cli("prepare", "--corpus", f"{bucket}/texts/*.txt", "--model", toy, "--output", f"{bucket}/prepared", check=True)
    options = {"steps": 6, "checkpoint_every": 2, "batch_size": 4, "max_length": 24, "model": toy, "held_out": 0}
    flags = [f"--{name}={value}" for name, value in options.items()]
    arguments = ["pretrain", *flags, f"--corpus={bucket}/prepared", f"--output={bucket}/run"]
    killed = subprocess.run([sys.executable, "-c", KILLED, *arguments], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert killed.returncode == -9
    assert store.exists(f"{bucket}/run/checkpoints/step-000000004/variables.safetensors")

    resumed = cli(*arguments, check=True)
    assert f"Resuming {bucket}/run at step 2 of 6" in resumed.stderr
    expected = bk.pretrain(corpus, tmp_path / "local", **options).get_weights()
    for ours, theirs in zip(bk.BertPretrainer.from_pretrained(f"{bucket}/run").get_weights(), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert [name.rpartition("/")[2] for name in store.ls(f"{bucket}/run/checkpoints")] == ["step-000000006"]


def test_a_name_that_looks_like_a_glob_or_climbs_up_never_touches_the_folder_above(toy, tmp_path):
    bk.Pipeline.create("classification", toy, labels=["old", "older"]).save(tmp_path)
    bk.Pipeline.create("classification", toy, labels=["new", "newer"]).save(f"file://{tmp_path}/lr[1]")
    assert bk.load(tmp_path).task.labels == ("old", "older")
    assert bk.load(f"file://{tmp_path}/lr[1]").task.labels == ("new", "newer")
    with pytest.raises(bk.InputError, match="Give the full path"):
        bk.load(f"file://{tmp_path}/lr[1]/..")
