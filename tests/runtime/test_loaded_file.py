"""A loaded .tflite file is one model, whatever happens to its path, and a damaged one is not loaded."""

import pickle
import random
import shutil

import pytest

import bert_keras as bk
import bert_keras_runtime


@pytest.fixture(scope="module")
def exported(toy, tmp_path_factory):
    model = bk.Pipeline.create("classification", toy, labels=["a", "b"], max_length=16)
    return bk.export.tflite(model, tmp_path_factory.mktemp("loaded") / "model.tflite")


@pytest.mark.parametrize("load", [bert_keras_runtime.load, bk.load])
def test_nothing_that_happens_to_the_path_changes_an_answer(exported, tmp_path, load):
    inputs, path = ["good film", {"text": "ada", "text_pair": "rome"}], shutil.copy(exported, tmp_path / "a.tflite")
    expected, model = load(exported).predict(inputs), load(path)
    path.write_bytes(b"")  # As `cp` begins, before the model has answered anything.
    assert model.predict(inputs) == expected
    with pytest.raises(bk.InputError):
        pickle.loads(pickle.dumps(model))
    path.unlink()
    assert model.predict(inputs) == expected


def test_any_flipped_bit_is_refused(exported, tmp_path):
    whole, draw = exported.read_bytes(), random.Random(0)
    for place in [*draw.sample(range(len(whole)), 100), *range(len(whole) - 400, len(whole))]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << draw.randrange(8)
        (tmp_path / "a.tflite").write_bytes(damaged)
        with pytest.raises(bk.InputError):
            bert_keras_runtime.load(tmp_path / "a.tflite")


@pytest.mark.parametrize(("inputs", "signature"), [(["ada"], "serving_default"), (["ada", "bob"], "batch")])
def test_one_signature_is_held_at_a_time_and_runs_in_xnnpack(exported, inputs, signature):
    model = bert_keras_runtime.load(exported)
    model.predict("first"), model.predict(inputs)
    assert list(model._file._runners) == [signature]
    assert "DELEGATE" in {op["op_name"] for op in model._file._runners[signature]._interpreter._get_ops_details()}
