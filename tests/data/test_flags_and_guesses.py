"""Files that are read through a flag, or that a guess once misread."""

import pytest

import bert_keras as bk
from bert_keras.data import writers
from bert_keras.data.cells import Cells
from bert_keras.data.source import Report
from bert_keras.tasks import TASKS
from bert_keras.tasks.base.reading import read_labelled, stream_examples


def read(path, task="classification", **options):
    return [dict(example) for example in read_labelled(TASKS[task](), path, options)]


def test_a_query_that_never_changes_is_not_read_in_training_or_afterwards(tmp_path):
    (tmp_path / "a.csv").write_text("query,text,label\nNO_QUERY,a fine film,up\nNO_QUERY,a dull film,down\n")
    report = Report()
    assert read_labelled(TASKS["classification"](), tmp_path / "a.csv", {}, report=report)[0] == {
        "text": "a fine film",
        "label": "up",
    }
    trained = TASKS["classification"](trained_columns=report.columns)
    assert next(stream_examples(trained, tmp_path / "a.csv", False, {})) == {"text": "a fine film"}
    (tmp_path / "b.csv").write_text("query,text,label\nwho,a fine film,up\nwhere,a dull film,down\n")
    assert read(tmp_path / "b.csv")[0] == {"text": "who", "text_pair": "a fine film", "label": "up"}


def test_a_separator_of_several_characters(tmp_path):
    (tmp_path / "a.txt").write_text("1_!_体育_!_主队险胜，球迷庆祝\n2_!_财经_!_央行下调利率, 股市上涨\n")
    examples = read(tmp_path / "a.txt", separator="_!_", text_column=3, label_column=2)
    assert examples[1] == {"text": "央行下调利率, 股市上涨", "label": "财经"}


def test_a_label_before_each_text_is_read_through_the_flag_that_the_refusal_names(tmp_path):
    lines = [
        f"{label} {text} {n} ?"
        for n in range(12)
        for label, text in (("LOC:city", "Which city"), ("HUM:ind", "Who , then"))
    ]
    (tmp_path / "train.label").write_text("\n".join(lines))
    with pytest.raises(bk.InputError, match="--separator first_space"):
        read(tmp_path / "train.label")
    assert read(tmp_path / "train.label", separator="first_space")[1] == {"text": "Who , then 0 ?", "label": "HUM:ind"}


def test_a_short_file_with_control_characters_between_its_words_is_text(tmp_path):
    (tmp_path / "a.tsv").write_text("text_a\tlabel\n" + "a\x02b\x02c\x02d\tO\x02B-X\x02O\x02O\n" * 2)
    assert read(tmp_path / "a.tsv", "tagging")[0]["words"] == ["a", "b", "c", "d"]


def test_a_workbook_gives_back_the_line_ends_that_it_was_given(tmp_path):
    row = {"text": "one\r\ntwo\rthree\nfour", "label": "a"}
    writers.write(tmp_path / "a.xlsx", [(Cells.of(row), {})])
    assert read(tmp_path / "a.xlsx") == [row]
