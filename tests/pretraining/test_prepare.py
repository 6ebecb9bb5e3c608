"""`bert-keras prepare` writes the same bytes however the work is shared, and Beam answers as `predict` does."""

import json
import random
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.ml.inference.base import RunInference
from apache_beam.options.pipeline_options import PipelineOptions
from support import WORDS, assert_close, run_example, toy_tokenizer

import bert_keras as bk
from bert_keras.cli import prepare
from bert_keras.data import corpus_parts
from bert_keras.pretraining import parallel_preparation, preparation
from bert_keras.system import remote

IN_PROCESSES = ["--runner=FnApiRunner", "--direct_running_mode=multi_processing", "--direct_num_workers=2"]
LAYOUTS = {
    "blank_lines.txt": lambda lines: "\r\n".join([*lines, "", ""]),
    "line.txt": lambda lines: " ".join(lines).title() + "\n",
    "end_of_text.txt": lambda lines: "\n".join([*lines, "<|endoftext|>\n"]),
    "wikitext.raw": lambda lines: "\n".join([" = Title = ", *lines, ""]),
    "wiki_00": lambda lines: "\n".join(['<doc id="1">', "Title", *lines, "</doc>\n"]),
    "records.jsonl": lambda lines: json.dumps({"text": "\n".join(lines)}) + "\n",
}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_parts, "PART_BYTES", 700)
    draw, paths = random.Random(0), [tmp_path / name for name in LAYOUTS]
    for path, spell in zip(paths, LAYOUTS.values(), strict=True):
        documents = [
            [" ".join(draw.sample([*WORDS, "臺北"], 5)) + "." for _ in range(draw.randint(2, 9))] for _ in range(20)
        ]
        path.write_bytes("".join(map(spell, documents)).encode())
    return list(map(str, paths))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "how",
    [
        {"workers": 1},
        pytest.param({"workers": 2}, marks=pytest.mark.slow),
        pytest.param({"texts": IN_PROCESSES}, marks=pytest.mark.slow),
    ],
    ids=["alone", "processes", "beam"],
)
def test_the_bytes_are_those_of_one_reader(toy, files, tmp_path, how):
    assert sum(len(corpus_parts.parts_of(file, corpus_parts.Reading("auto", None, 1))) for file in files) > 20
    for number, file in enumerate(files if how.get("workers") == 1 else [files]):
        corpus, output = [file] if isinstance(file, str) else file, tmp_path / f"out{number}"
        prepare.run(corpus, str(toy), str(output), **{"texts": []} | how)
        assert contents(output) == contents(preparation.prepare(corpus, toy_tokenizer()).folder)
    assert not list(tmp_path.glob("*.parts-*"))


def test_a_mistake_is_reported_with_its_own_line(toy, files, tmp_path):
    with Path(files[-1]).open("a") as file:
        file.write("{broken\n")
    with pytest.raises(bk.InputError, match=r"records.jsonl, line 21"):
        prepare.run(files[-1:], str(toy), str(tmp_path / "out"), [], workers=1)
    assert not (tmp_path / "out").exists()


def test_pretraining_takes_it_only_with_the_same_vocabulary_and_words(toy, files, tmp_path):
    prepare.run(files[:1], str(toy), str(tmp_path / "out"), [], workers=1)
    ours, theirs = (next(iter(bk.pretraining_dataset(one, toy_tokenizer()))) for one in (tmp_path / "out", files[0]))
    assert ours[0]["token_ids"].numpy().tolist() == theirs[0]["token_ids"].numpy().tolist()
    with pytest.raises(bk.InputError, match="another vocabulary or casing"):
        bk.pretraining_dataset(tmp_path / "out", toy_tokenizer(lowercase=False))
    with pytest.raises(bk.InputError, match="--whole_words"):
        bk.pretraining_dataset(tmp_path / "out", toy_tokenizer(), whole_words=True)
    with pytest.raises(bk.InputError, match="holds a prepared corpus"):
        prepare.run(files[:1], str(toy), str(tmp_path / "out"), [])


@pytest.mark.slow
def test_run_inference_in_several_processes(toy, tmp_path):
    model, texts = bk.Pipeline.create("classification", toy, labels=["a", "b"]), [f"{word} film" for word in WORDS]
    path = bk.export.tflite(model, tmp_path / "model.tflite")
    with beam.Pipeline(options=PipelineOptions(IN_PROCESSES)) as pipeline:
        results = pipeline | beam.Create(texts) | RunInference(bk.beam.ModelHandler(path))
        (
            results
            | beam.Map(lambda one: [one.example, one.inference])
            | beam.Map(json.dumps)
            | beam.io.WriteToText(str(tmp_path / "out"))
        )
    answers = dict(json.loads(line) for file in tmp_path.glob("out-*") for line in file.read_text().splitlines())
    assert_close([answers[text] for text in texts], model.predict(texts))


@pytest.mark.slow
def test_the_example_on_two_workers_ends_as_one_worker_does(toy, corpus, tmp_path):
    run_example("pretrain_on_two_workers.py", corpus, toy, tmp_path)
    expected = bk.pretrain(corpus, tmp_path / "alone", model=toy, steps=30, batch_size=16, max_length=32).get_weights()
    for ours, theirs in zip(bk.BertPretrainer.from_pretrained(tmp_path / "run").get_weights(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4)


def test_a_failure_of_the_store_is_left_to_the_runner_to_retry(tmp_path, monkeypatch):
    def unavailable(*_):
        raise remote.StoreError("503 Service Unavailable")

    monkeypatch.setattr(parallel_preparation.Recipe, "tokenized", unavailable)
    recipe = parallel_preparation.Recipe(toy_tokenizer().vocabulary, None, None)
    with pytest.raises(remote.StoreError):
        parallel_preparation._leave_stream((0, None), recipe, str(tmp_path))
    assert not list(tmp_path.glob("*.npz"))


def test_beams_handler_loads_the_model_that_a_side_input_names(toy, tmp_path):
    bk.Pipeline.create("classification", toy, labels=["new", "newer"]).save(tmp_path / "new")
    handler = bk.beam.ModelHandler(toy)
    handler.update_model_path(str(tmp_path / "new"))
    assert handler.load_model().task.labels == ("new", "newer")
