"""Every command and every piece of Python in the manual runs, with toys in place of the models that it names."""

import json
import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest
from support import EXAMPLES, ROOT, WORDS, toy_corpus, toy_pretrainer, toy_tokenizer

import bert_keras as bk
from bert_keras.checkpoints import hub
from bert_keras.cli import flags, main
from bert_keras.finetuning import plan
from bert_keras.pretraining import parallel_preparation
from bert_keras_runtime.server import listening, versions

PAGES = {page.name: page for page in [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")] if page.name != "reference.md"}
MEASUREMENTS = ("results.md", "speed.md")  # Their commands need the real data sets, so only their flags are checked.
# Python that is followed by what it prints runs on the real model, in test_documentation.py.
BLOCK = re.compile(r"```(sh|python)\n((?:(?!```).)*)```(\n\n```text)?", re.DOTALL)


def commands_in(code):
    lines = (
        shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines() if "bert-keras " in line
    )
    return [words[1:] for words in lines if words[:1] == ["bert-keras"]]


@pytest.mark.parametrize("page", MEASUREMENTS)
def test_a_measurements_command_has_flags_that_exist(page):
    for language, code, _ in BLOCK.findall(PAGES[page].read_text()):
        for name, *rest in commands_in(code) if language == "sh" else ():
            command = main._command(name)
            assert set(command.REQUIRED) <= flags.parse(rest, (*command.REQUIRED, *command.OPTIONAL))[0].keys()


@pytest.fixture(scope="module")
def shelf(tmp_path_factory, theirs):
    """The files that the manual takes for granted, and a toy for each kind of hub model."""
    folder = tmp_path_factory.mktemp("manual")
    toy_pretrainer(num_hidden_layers=3, hidden_size=16).save_pretrained(toy := folder / "toy", toy_tokenizer())
    texts = [f"the {WORDS[n % 21]} is in {WORDS[n * 8 % 19]} {n * 7919}" for n in range(40)]
    table = "text,label\n" + "".join(f"{text},{'ab'[n % 2]}\n" for n, text in enumerate(texts[:12]))
    tagged = "".join("".join(map("{} {}\n".format, row["words"], row["tags"])) + "\n" for row in EXAMPLES["tagging"])
    tables = "intents reviews tickets corrected test train dev questions"
    contents = {f"{name}.csv": table for name in tables.split()} | {
        "评论.tsv": table.replace(",", "\t"),
        "texts.csv": "text\n" + "\n".join(texts),
        "faq.csv": "id,text,answer\nrefund,good film,yes\ntoner,red sky,no\n",
        "titles.csv": "text,target\nada lives in paris,ada\nthe sky is blue,sky\n",
        "sts-train.csv": "".join(f"a\tb\tc\td\t{n}.5\t{texts[n]}\t{texts[n + 5]}\n" for n in range(5)),
        "conll04_train.json": json.dumps(EXAMPLES["relations"]),
    }
    contents |= dict.fromkeys(("train.conll", "简历.bmes"), tagged) | {"texts.txt": "\n".join(texts)}
    for name, content in contents.items():
        (folder / name).write_text(content)
    for name in ("speeches", "texts", "chinese_texts"):
        (folder / name).mkdir()
        toy_corpus(folder / name / "a.txt")
    toy_corpus(folder / "other.txt")
    book = openpyxl.Workbook()
    book.active.append(["text"]), book.active.append(["good film"])
    book.save(folder / "new.xlsx")

    for name in ("runs/intents", "runs/mine"):
        bk.Pipeline.create("classification", toy, labels=["a", "b"]).save(folder / name)
    bk.Pipeline.create("tagging", toy, labels=["PER", "LOC"]).save(folder / "runs/ner")
    bk.Pipeline.create("classification", toy, labels=["contradiction", "neutral", "entailment"]).save(folder / "nli")
    bk.Pipeline.create("embedding", toy).save(folder / "embedder")
    shutil.unpack_archive(ROOT / "tests/fixtures/second_release.tar.xz", folder / "released")
    shutil.copy(folder / "released/lite/classification.tflite", folder / "intents.tflite")
    by_ending = {"NER": folder / "runs/ner", "mnli": folder / "nli", "cnn": theirs / "bart"}
    return folder, by_ending | {"all-MiniLM-L6-v2": folder / "embedder", "": toy}


def run_command(words):
    output = Path(words[words.index("--output") + 1]) if "--output" in words else None
    if output and words[0] in ("finetune", "pretrain", "prepare"):  # A page may show two ways to one result.
        shutil.rmtree(output, ignore_errors=True)
    for flag, toy_value in (("--steps", "2"), ("--size", "200"), ("--config", "bert_tiny")):
        if flag in words:
            words[words.index(flag) + 1] = toy_value
    main.run(words + ["--max_length", "16"] * (words[0] == "pretrain") + ["--count", "10"] * (words[0] == "suggest"))
    if words[0] == "suggest":  # As the reader would, in Excel.
        book = openpyxl.load_workbook(output)
        for number, cells in enumerate(list(book.active.rows)[1:]):
            cells[-2].value = "ab"[number % 2]
        book.save(output)
    assert output is None or output.exists()


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(PAGES.keys() - set(MEASUREMENTS)))
def test_a_pages_examples_run(page, shelf, tmp_path, monkeypatch):
    folder, toys = shelf
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work"))
    monkeypatch.setattr(hub, "fetch", lambda name, *_, **__: next(toys[end] for end in toys if name.endswith(end)))
    monkeypatch.setattr(plan, "_epochs", lambda *_: 1)
    monkeypatch.setattr(
        listening, "serve", lambda name, load, **_: versions.Versions(name, load).current.scheduler.close()
    )
    prepare = parallel_preparation.prepare  # Beam's runner has its own test.
    monkeypatch.setattr(
        parallel_preparation, "prepare", lambda *given, beam_options: prepare(*given[:3], 1, beam_options=[])
    )
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "1")
    names = {"bk": bk}
    for language, code, shows_output in BLOCK.findall(PAGES[page].read_text()):
        if language == "python" and not shows_output:
            exec(code, names)
        for words in commands_in(code) if language == "sh" else ():
            run_command(words)
