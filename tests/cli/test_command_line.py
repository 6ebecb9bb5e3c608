import importlib
import json
import re
import subprocess
import sys
import zipfile

import pytest
from support import TINY, cli, command, from_hub

import bert_keras as bk
from bert_keras import samples
from bert_keras.cli import main
from bert_keras.cli.main import COMMANDS
from bert_keras.errors import difference
from bert_keras.system import reporting


def run(capsys, *arguments):
    main.run(list(map(str, arguments)))
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_help_needs_no_tensorflow():
    script = (
        "import sys; from bert_keras.cli.main import *; [run([c, '--help']) for c in COMMANDS]; "
        "run([]); print('tensorflow' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.count("For example:") == len(main.COMMANDS)
    assert printed.endswith("False\n")


@pytest.mark.slow
def test_the_demo(tmp_path):
    from_hub(TINY)
    result = cli("demo", "--output", tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"^  (\w+) ", result.stdout, re.MULTILINE) == ["cooking", "sport", "technology", "weather"] * 2
    assert "tensorflow/core" not in result.stderr


@pytest.mark.slow
def test_from_a_corpus_to_predictions(tmp_path, capsys):
    vocab, mine, topics = tmp_path / "vocab.txt", tmp_path / "mine", tmp_path / "topics"
    run(capsys, "vocab", "--corpus", samples.CORPUS, "--size", 300, "--output", vocab)
    run(
        capsys,
        "pretrain",
        "--corpus",
        samples.CORPUS,
        "--config",
        "bert_tiny",
        "--vocab",
        vocab,
        "--steps=2",
        "--batch-size",
        2,
        "--output",
        mine,
    )
    (scores,) = run(capsys, "evaluate", "--model", mine, "--task", "pretraining", "--data", samples.CORPUS)
    assert {"mlm_accuracy", "nsp_accuracy", "loss"} <= scores.keys()
    run(
        capsys,
        "finetune",
        "--task",
        "classification",
        "--model",
        mine,
        "--train",
        samples.TOPICS,
        "--recipe",
        "swag",
        "--epochs",
        1,
        "--output",
        topics,
    )
    assert json.loads((topics / "run.json").read_text())["settings"]["batch_size"] == 16
    assert run(capsys, "evaluate", "--model", topics, "--data", samples.TOPICS) == [
        bk.load(topics).evaluate(samples.TOPICS)
    ]
    assert len(run(capsys, "predict", "--model", topics, "--data", samples.TOPICS)) == 80
    assert run(capsys, "tokenize", "--model", topics, "The a")[0]["offsets"] == [[0, 3], [4, 5]]


@pytest.mark.slow
def test_stdin_streams_in_order_and_a_closed_pipe_is_quiet(toy):
    lines = ["ada [MASK]", "", '{"text": "[MASK] [MASK]"}'] * 2000
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("predict", "--model", toy, "--task", "fill_mask"), **options) as process:
        process.stdin.write("\n".join(lines[:3000]))
        process.stdin.close()
        assert [len(json.loads(process.stdout.readline())["masks"]) for _ in range(6)] == [1, 0, 2] * 2
        process.stdout.close()
        assert "Error" not in process.stderr.read()
    assert process.returncode == 141


@pytest.mark.slow
def test_a_mistake_is_one_message_and_status_2(toy):
    result = cli("evaluate", "--model", toy, "--data", "missing.csv")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert result.stderr.startswith("missing.csv cannot be read")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predcit", 'Did you mean "predict"'),
        ("predict --modle x", 'Did you mean "--model"'),
        ("predict", "needs --model"),
        ("predict --model ./nowhere a", "no folder or file"),
        ("predict --model {toy} --task taging a", 'Did you mean "tagging"'),
        ("predict --model {toy} -5°C", "put -- before it"),
        ("predict --model {toy} --task question_answering a", '"question": ..., "context": ...'),
        ("export --model {toy} --format tflite --fixed_length 0 --output a.tflite", "at least 8"),
        ("predict --model {toy} --crf a", 'no setting "crf"'),
        ("predict --model {toy} --max-length 9999 a", "from 8 to 512"),
        ("predict --model {toy} --max-length many a", "See --help"),
    ],
)
def test_usual_mistakes_say_what_to_do(toy, arguments, message):
    with pytest.raises(bk.InputError, match=message):
        main.run(arguments.format(toy=toy).split())


def test_likely_slips_are_reported(toy, corpus, tmp_path, capsys, logs):
    run(capsys, "predict", "--model", toy, corpus)
    assert "pass it with --data" in logs.text
    (config := tmp_path / "config.json").write_text('{"num_layers": 1}')
    with pytest.raises(bk.InputError, match="no folder or file"):
        run(capsys, "pretrain", "--corpus", corpus, "--config", config, "--vocab", "./none", "--steps=1", "--output=a")
    assert '"num_layers" are ignored' in logs.text


@pytest.mark.slow
def test_the_version_and_a_table_on_stdin(toy):
    assert re.fullmatch(r"bert-keras \d[\w.]+\n", cli("--version").stdout)
    result = cli("tokenize", "--model", toy, "--data", "-", input="id,text\n1,ada\n")
    assert json.loads(result.stdout)["tokens"] == ["ada"]


def test_the_wheel_holds_every_file(wheel):
    source = wheel.with_name("source")
    folders = {"bert_keras": "", "export": "bert_keras/", "official_configs": "bert_keras/"}
    expected = {
        f"{prefix}{p.relative_to(source)}"
        for name, prefix in folders.items()
        for p in (source / name).rglob("*")
        if p.is_file()
    }
    runtime = source / "runtime"
    expected |= {str(p.relative_to(runtime)) for p in (runtime / "bert_keras_runtime").rglob("*") if p.is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == expected


def test_help_groups_every_flag_and_no_name_runs_into_its_text(capsys):
    for name in COMMANDS:
        main.run([name, "--help"])
        shown, command = capsys.readouterr().out, importlib.import_module(f"bert_keras.cli.{name}")
        listed = re.findall(r"(?m)^  --(\w+)  +\S", shown)
        assert sorted(listed) == sorted([*command.REQUIRED, *command.OPTIONAL, "verbose"])
        assert listed[: len(command.REQUIRED)] == list(command.REQUIRED)
        assert re.findall(r"(?m)^  --(\w+)", shown.partition("Other:")[2]) == ["verbose"]


def test_a_log_file_gets_whole_lines_and_each_warning_once(capsys, caplog, monkeypatch):
    monkeypatch.setattr(reporting, "_SECONDS_BETWEEN_LINES", 1e-9)
    with reporting.each_warning_once():
        for _ in reporting.progress("Reading", range(3)):
            reporting.log.warning("A row is %s.", "odd")
    reporting.log.warning("A row is odd.")
    lines = capsys.readouterr().err.split("\n")
    assert [line.partition(",")[0] for line in lines] == [*(f"Reading: {n} of 3" for n in "123"), ""]
    assert caplog.messages == ["A row is odd."] * 2  # Once in the job, and once after it.


def test_two_long_lists_are_told_apart_where_they_differ():
    labels = [f"label {number}" for number in range(99)]
    assert difference(labels, [*labels[:-1], "new"]) == 'now lacks "label 98" and also has "new"'
    assert difference(labels, [*labels[:-2], *labels[:-3:-1]]).startswith('had "label 97" in place 98')
