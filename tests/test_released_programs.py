"""Programs and command lines that were written against a release. They may be added to, and never changed."""

import runpy
import shlex
import sys

import pytest
from support import FIXTURES

from bert_keras.cli import main

PROGRAMS = FIXTURES / "released_programs"


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").symlink_to(FIXTURES / "format_1/model")
    (tmp_path / "corpus.txt").symlink_to(FIXTURES / "format_1/corpus.txt")
    (tmp_path / "reviews.csv").write_text("Review;Stars;Mood\ngood film;5;up\nbad film;1;down\n")
    return tmp_path


@pytest.mark.parametrize("name", sorted(path.name for path in PROGRAMS.glob("*.py")))
@pytest.mark.slow
def test_a_program_runs_and_its_own_assertions_hold(workplace, name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(PROGRAMS / name))
    assert capsys.readouterr().out.endswith("done\n")


@pytest.mark.slow
def test_the_command_lines_run(workplace, capsys):
    """A line that starts with ">" is a text that the command before it must print."""
    for line in (PROGRAMS / "commands.txt").read_text().splitlines():
        if line.startswith("> "):
            assert line.removeprefix("> ") in capsys.readouterr().out
        else:
            main.run(shlex.split(line)[1:])
