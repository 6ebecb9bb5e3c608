"""The public API is typed and documented, and its examples run."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import keras
import pytest
import tensorflow as tf
from public_surface import CALLS
from support import ROOT, TINY, from_hub

import bert_keras as bk
from bert_keras import samples

REFERENCE = runpy.run_path(str(ROOT / "scripts/make_reference.py"))
PUBLIC = dict(REFERENCE["public_objects"]())


def test_the_reference_page_is_current_and_has_every_pinned_call():
    assert REFERENCE["page"]() == REFERENCE["PAGE"].read_text("utf-8"), "Run scripts/make_reference.py."
    assert {name.removesuffix(".__init__") for name in CALLS if not name.startswith("Task.")} <= PUBLIC.keys()


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_is_described(name):
    described = REFERENCE["sections"](PUBLIC[name]).get("Args", "")
    assert [p.name for p in REFERENCE["parameters"](PUBLIC[name]) if f"{p.name}: " not in described] == []


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    from_hub(TINY)
    folder = tmp_path_factory.mktemp("examples")
    things = ("film", "story", "cast", "ending", "soundtrack")
    rows = "".join(f"A fine {thing},good\nA dull {thing},bad\n" for thing in things)
    (folder / "reviews.csv").write_text(f"text,label\n{rows}")
    shutil.copy(samples.CORPUS, folder / "corpus.txt")
    bk.finetune("classification", TINY, folder / "reviews.csv", output=folder / "runs/reviews", epochs=10)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_its_example_runs(workplace, name, monkeypatch):
    monkeypatch.chdir(workplace)
    example = REFERENCE["sections"](PUBLIC[name])["Example"]
    assert name.rpartition(".")[2].removeprefix("__call__") in example or name in ("Pipeline", "Tokenizer")
    exec(example, {"bk": bk, "keras": keras, "tf": tf, "TINY": TINY})


MISTAKES = """
import bert_keras as bk

model = bk.load("folder")
bk.load("folder", max_length="long")
model.evaluate("a.csv", label_col=1)
bk.finetune("tagging", "folder", "a.conll", epoch=1)
model.predict(["a"])[0].append(1)
model.evaluate("a.csv")["f1"].upper()
"""


@pytest.mark.slow
def test_a_users_mypy_accepts_the_examples_and_finds_mistakes_in_the_installed_package(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    scripts = shutil.copytree(ROOT / "examples", tmp_path / "scripts", ignore=shutil.ignore_patterns("*.html"))
    (scripts / "mistakes.py").write_text(MISTAKES)
    (scripts / "mypy.ini").write_text(
        "[mypy]\nignore_missing_imports = true\n[mypy-tensorflow.*,keras.*]\nfollow_imports = skip"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "."], cwd=scripts, env=environment, capture_output=True, text=True
    )
    errors = [line.partition(": error")[0] for line in result.stdout.splitlines() if ": error" in line]
    assert sorted(set(errors)) == [f"mistakes.py:{line}" for line in range(5, 10)], result.stdout


def test_importing_and_reading_leave_logging_and_csv_alone(tmp_path):
    (tmp_path / "a.csv").write_text(f"text,label\n{'a' * 200_000},x\n")
    script = """
import csv, logging
logger = logging.getLogger("bert_keras")
state = lambda: (csv.field_size_limit(), logger.level, logger.propagate, logger.handlers[:], logging.root.handlers[:])
before = state()
from bert_keras.data import columns, examples
assert len(next(examples.read("a.csv", [columns.TEXT], False, {}))["text"]) == 200_000
import bert_keras.api
assert state() == before
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "taking text from" in result.stderr  # Progress is still shown.


@pytest.mark.slow
def test_the_notebook_runs_and_its_model_learns(tmp_path, monkeypatch):
    from_hub(TINY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "2")  # The notebook changes it.
    cells, names = json.loads((ROOT / "examples/bert_step_by_step.ipynb").read_text("utf-8"))["cells"], {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["accuracy"] > 1.5 / len(names["labels"])


def test_every_link_of_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"`[^`\n]+`", "", page.read_text("utf-8"))
        for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]*))?\)", prose):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            assert not anchor or anchor in anchors(linked), (page.name, target, anchor)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "model"), [("keras.md", TINY), ("migrating.md", "dslim/bert-base-NER")])
def test_a_guides_first_example_prints_what_the_guide_shows(page, model, tmp_path, monkeypatch, capsys):
    from_hub(model)
    monkeypatch.chdir(tmp_path)
    guide = (ROOT / "docs" / page).read_text("utf-8")
    code, shown = re.search(r"```python\n(.*?)```\n\n```text\n(.*?)```", guide, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out == shown
