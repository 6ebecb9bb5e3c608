"""Files as people save them read the same as clean ones, and bad ones get one clear message."""

import contextlib
import csv
import gzip
import io
import json

import openpyxl
import pandas
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import shared

import bert_keras as bk
from bert_keras.data import examples as example_files
from bert_keras.data import limits
from bert_keras.data.formats import json_files
from bert_keras.tasks import TASKS
from bert_keras.tasks.base.reading import stream_examples

ROWS = [
    ("It was fine, mostly; 7/10", "1"),
    ('She said "no" twice', "0"),
    ("NA", "1"),
    ("Two\nlines here", "0"),
    ("Café – naïve", "1"),
]
CLEAN = [{"text": text, "label": label} for text, label in ROWS]


def read(source, task="classification", labelled=True, **options):
    return list(stream_examples(TASKS[task](), source, labelled, options))


def table(rows=ROWS, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return buffer.getvalue()


def written(folder, content, name="data.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


SAVED_AS = {
    "plain.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "pipes.csv": table(delimiter="|"),
    "tabs.tsv": table(delimiter="\t"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "crlf.csv": table(lineterminator="\r\n"),
    "cr.csv": table().replace("\n", "\r"),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.txt": table(delimiter="\t").encode("utf-16"),
    "utf16be.csv": table().encode("utf-16-be"),
    "western.csv": table().encode("cp1252"),
    "title.csv": "Reviews, 2024\n\n" + table() + "\n,\n",
    "hint.csv": "sep=;\n" + table(delimiter=";"),
    "names.csv": table([(i, label, text) for i, (text, label) in enumerate(ROWS)], ("ID", " Sentiment", "REVIEW ")),
    "joined.csv": table(ROWS[:2]) + table(ROWS[2:]),
    "wrapped.json": json.dumps({"data": CLEAN[:2], "version": 1}) + json.dumps({"data": CLEAN[2:]}),
    "headerless.csv": table(header=None),
    "zipped.csv.gz": gzip.compress(table().encode()),
    "by_column.json": pandas.DataFrame(CLEAN).to_json(),
    "split.json": pandas.DataFrame(CLEAN).to_json(orient="split"),
    "table.json": pandas.DataFrame(CLEAN).to_json(orient="table"),
    "lines.jsonl": "\n".join(map(json.dumps, CLEAN)) + "\n\n",
    "array.json": json.dumps([row | {"label": int(row["label"])} for row in CLEAN], indent=2),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_way_of_saving_reads_the_same(tmp_path, name):
    assert read(written(tmp_path, SAVED_AS[name], name)) == CLEAN


def test_workbooks_and_data_frames_read_the_same(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("Reviews",), (), ("Text", "Label"), *((text, float(label)) for text, label in ROWS)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "data.xlsx")
    assert read(tmp_path / "data.xlsx") == read(pandas.DataFrame(CLEAN).astype({"label": float})) == CLEAN


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("gb18030", "这家酒店的服务很好，房间也很干净。"), ("big5", "這家飯店的服務很好，房間也很乾淨。")],
)
def test_chinese_encodings_are_told_apart(tmp_path, encoding, text):
    assert read(written(tmp_path, table([(text, "好")]).encode(encoding))) == [{"text": text, "label": "好"}]


def test_a_dataset_of_tensors_reads_as_their_values():
    dataset = tf.data.Dataset.from_tensor_slices({"text": [t for t, _ in ROWS], "label": [int(n) for _, n in ROWS]})
    assert read(dataset) == CLEAN
    assert read(dataset.map(lambda row: row["text"]), labelled=False) == [{"text": text} for text, _ in ROWS]
    answers = {"text": tf.constant(["信義區"]), "answer_start": tf.constant([3])}
    (example,) = read(
        [{"question": "?", "context": tf.constant("臺北在信義區"), "answers": answers}], "question_answering"
    )
    assert example["answers"] == [("信義區", 3)]
    with pytest.raises(bk.InputError, match="must be a single value"):
        read(dataset.batch(2))


def test_decimal_commas(tmp_path):
    assert [e["label"] for e in read(written(tmp_path, "text;score\na b;3,5\nc d;-0,25\n"), "regression")] == [
        3.5,
        -0.25,
    ]


def test_stray_quotes_swallow_no_rows(tmp_path):
    path = written(tmp_path, 'text\tlabel\n"so it begins\t0\nmiddle\t1\nand ends"\t0\n', "data.tsv")
    assert [example["text"] for example in read(path)] == ['"so it begins', "middle", 'and ends"']


def test_a_text_file_gives_an_input_for_every_line(tmp_path):
    assert [e["text"] for e in read(written(tmp_path, "a, b\n\nc\u2028d\n", "texts.txt"), labelled=False)] == [
        "a, b",
        "",
        "c\u2028d",
    ]


def test_an_empty_text_in_a_table_of_one_column_is_an_input(tmp_path):
    path = written(tmp_path, 'text\na, b\n""\n\nc\n')
    assert [example["text"] for example in read(path, labelled=False)] == ["a, b", "", "c"]


@pytest.mark.parametrize(
    ("name", "content", "task", "options", "expected"),
    [
        ("a.txt", "id\ttext\n7\tsome words\n", "classification", {"labelled": False}, {"text": "some words"}),
        ("a.csv", "Text,Clean,Label\nx,y,1\n", "classification", {"text_column": 2}, {"text": "y"}),
        ("a.csv", "question,sentence,label\nx,y,1\n", "classification", {}, {"text": "x", "text_pair": "y"}),
        ("a.csv", "text,labels\nx,['joy' 'anger']\n", "multilabel", {}, {"labels": ["joy", "anger"]}),
        ("a.csv", "tokens,ner_tags\n['Ada'],['B-PER']\n", "tagging", {}, {"entities": [(0, 3, "PER")]}),
        (
            "a.jsonl",
            '{"words": ["a"], "pos": ["N"], "tags": ["O"]}',
            "tagging",
            {"label_column": "pos"},
            {"tags": ["N"]},
        ),
        ("a.jsonl", '{"text": "a", "label": 1, "data": []}', "classification", {}, {"text": "a"}),
    ],
)
def test_the_meant_columns_are_taken(tmp_path, name, content, task, options, expected):
    (example,) = read(written(tmp_path, content, name), task, **options)
    assert {field: example[field] for field in expected} == expected


def test_a_column_for_each_label_reads_as_lists_of_labels(tmp_path):
    header, rows = ("id", "comment_text", "quality", "rude", "votes"), [(0, "a", 1, 1, 7), (1, "b", 0, 0, 0)]
    records = [dict(zip(header, row, strict=True)) for row in rows]
    sources = written(tmp_path, table(rows, header)), written(tmp_path, json.dumps(records), "a.json")
    for source in (*sources, records, pandas.DataFrame(records).astype({"rude": bool})):
        assert read(source, "multilabel") == [{"text": "a", "labels": ["quality", "rude"]}, {"text": "b", "labels": []}]
        assert read(source, "multilabel", label_column="rude,1")[1]["labels"] == ["id"]
        assert read(source, "multilabel", labelled=False) == [{"text": "a"}, {"text": "b"}]
        with pytest.raises(bk.InputError, match=r'"votes" is "?7'):
            read(source, "multilabel", label_column="rude,votes")
    partly = written(tmp_path, "text,x,y\na,,1.0E+00\nb,,\n")
    assert read(partly, "multilabel", labelled=None) == [{"text": "a", "labels": ["y"]}, {"text": "b"}]
    with pytest.raises(bk.InputError, match='line 3: "x" is "n/a"'):
        read(written(tmp_path, "text,x,y,z\na,1,0,0\nb,n/a,1,0\nc,0,1,1\nd,0,0,1\n"), "multilabel")


@pytest.mark.parametrize("above", ["sep=,\n", "Entities, 2024\n\n"])
def test_a_table_of_words_may_have_lines_above_it(tmp_path, above):
    path = written(tmp_path, above + "sentence,word,tag\n1,Ada,B-PER\n1,left,O\n2,Rome,B-LOC\n")
    assert [example["words"] for example in read(path, "tagging")] == [["Ada", "left"], ["Rome"]]


def test_label_studio_results_that_are_not_read_are_counted(tmp_path, logs):
    task = {"data": {"text": "Ada left"}, "annotations": [{"result": [{"type": "hypertextlabels", "value": {}}]}]}
    read(written(tmp_path, json.dumps([task]), "data.json"), "tagging")
    assert '1 result of the type "hypertextlabels" is not read' in logs.text


def test_conll_has_hashes_for_words_and_white_space_for_breaks(tmp_path):
    path = written(tmp_path, "-DOCSTART- -X- O\n\n# id = 1\n# NN O\nAda NN I-PER\n \t\nRome NN I-LOC", "data.conll")
    assert [(e["words"], e["entities"]) for e in read(path, "tagging")] == [
        (["#", "Ada"], [(2, 5, "PER")]),
        (["Rome"], [(0, 4, "LOC")]),
    ]


@pytest.mark.parametrize(
    ("name", "content", "task", "message"),
    [
        ("a.csv", "text,label\nfine,1\nno label,\n", "classification", "a.csv, line 3: the label"),
        ("a.csv", "text,label\nfine,1\none, two,1\n", "classification", "line 3: the row has 3 cells"),
        ("a.csv", 'text,label\n"a, b",1\n"open,0\nnext,1\n', "classification", "line 3: a quoted field"),
        ("a.csv", "text,kind\na b,,1\nc d,,0\n", "classification", "a.csv: found no label"),
        ("a.csv", "text,x,y\nsome text,1,2\n", "classification", "--label_column"),
        ("a.csv", "text,score\nsome text,high\n", "regression", "line 2.*must be a number"),
        ("a.csv", "text,label\n很好很好,1\n".encode() + b"\xff,0\n", "classification", "uncertain.*--encoding"),
        (
            "a.jsonl",
            '{"text": "a", "label": 1}\n{"text": "b", "label": }\n',
            "classification",
            "line 2: this is not valid JSON",
        ),
        ("a.json", "[" * 100_000, "classification", "nests deeper"),
        ("a.conll", "Ada B-PER\nleft\n", "tagging", "line 2.*has no tag"),
        ("a.jsonl", '{"text": "ab", "entities": [[0, 5, "X"]]}', "tagging", "line 1.*does not fit"),
        ("a.jsonl", '{"text": "a", "labels": [0, 1, 0]}\n{"text": "b", "labels": [2]}', "multilabel", "zeros and ones"),
        ("a.xlsx", "not a workbook", "classification", "could not be read"),
    ],
)
def test_a_bad_file_names_its_line_and_the_cause(tmp_path, name, content, task, message):
    with pytest.raises(bk.InputError, match=message):
        read(written(tmp_path, content, name), task)


def test_a_zipped_table_is_not_called_a_damaged_workbook(tmp_path):
    pandas.DataFrame(CLEAN).to_csv(tmp_path / "data.csv.zip")
    with pytest.raises(bk.InputError, match="Unpack it"):
        read(tmp_path / "data.csv.zip")


def test_a_record_past_the_limit_is_refused(tmp_path):
    text = "a" * (limits.MAX_RECORD_CHARACTERS + 1)
    for source in ([text], written(tmp_path, text, "a.txt")):
        with pytest.raises(bk.InputError, match="longer than the limit"):
            read(source, labelled=False)


def test_a_large_json_file_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_RECORD_CHARACTERS", 1000)
    records = [{"text": "é" * (i % 700), "label": str(i)} for i in range(3000)]
    for text in (
        json.dumps({"version": "1", "data": records}),
        json.dumps(records),
        "\n".join(map(json.dumps, records)),
    ):
        assert read(written(tmp_path, text, "a.json")) == records
    with pytest.raises(bk.InputError, match="after record 2999: this is not valid JSON"):
        read(written(tmp_path, json.dumps(records)[:-5], "a.json"))


_PIECES = [*'\t\n\r,;"{}[]: 1a\0', "text", "label", '"text":', '"words":', '"entities":', "B-X", "O", "null", "语"]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.txt"])
@given(parts=st.lists(st.one_of(st.sampled_from(_PIECES).map(str.encode), st.binary(max_size=2)), max_size=30))
def test_any_file_reads_or_gets_our_own_error(tmp_path_factory, name, parts):
    path = written(tmp_path_factory.getbasetemp(), b"".join(parts), name)
    for task in TASKS:
        with contextlib.suppress(bk.InputError):
            assert all(example.where.startswith(str(path)) for example in read(path, task))


@pytest.mark.parametrize(
    ("name", "task", "count", "options"),
    [
        ("sst2/train.tsv", "classification", 67349, {}),
        ("mrpc/train.tsv", "classification", 3668, {}),
        ("chnsenticorp/train.tsv", "classification", 9600, {}),
        ("lcqmc/dev.tsv", "classification", 8802, {}),
        ("stsb/sts-train.csv", "regression", 5749, {"text_column": 6, "pair_column": 7, "label_column": 5}),
        ("goemotions/train.tsv", "multilabel", 43410, {"text_column": 1, "label_column": 2}),
        ("conll2003/eng.train", "tagging", 14041, {}),
        ("resume_ner/train.char.bmes", "tagging", 3821, {}),
        ("weibo_ner/weiboNER_2nd_conll.train", "tagging", 1350, {}),
        ("msra_ner/msra_test_bio.txt", "tagging", 3442, {}),
        ("squad_v1/dev-v1.1.json", "question_answering", 10570, {}),
        ("squad_v2_half/dev-v2.0.json", "question_answering", 6078, {}),
        ("cmrc2018/cmrc2018_dev.json", "question_answering", 3219, {}),
        ("drcd/DRCD_dev.json", "question_answering", 3524, {}),
    ],
)
def test_public_sets_read_as_they_are(name, task, count, options):
    examples = read(shared(f"data/{name}"), task, **options)
    settings = TASKS[task]().with_settings_from_data(examples).settings()
    assert len(examples) == count
    assert settings.get("by_character", False) == name.startswith(("resume", "weibo", "msra"))
    assert settings.get("pairs", False) == name.startswith(("mrpc", "lcqmc", "stsb"))
    assert all(
        e["context"].startswith(text, start) for e in examples for text, start in e.get("answers", ()) if start >= 0
    )


def test_a_named_encoding_shows_the_damaged_line(tmp_path):
    with pytest.raises(bk.InputError, match="line 3: these bytes are not utf-8"):
        read(written(tmp_path, "text,label\n很好很好,1\n".encode() + b"\xff,0\n"), encoding="utf-8")


def test_a_field_is_found_under_its_own_name_too(tmp_path):
    column = bk.Column("stars", ("rating",), "number")
    for header in ("rating", "stars"):
        assert list(example_files.read(written(tmp_path, f"id,{header}\n7,3\n"), [column], True, {})) == [{"stars": 3}]


ENGLISH = [(f"the parcel number {n} came late and wet", "bad") for n in range(60)]


@pytest.mark.parametrize(
    ("rows", "encoding"),
    [
        ([*ENGLISH, ("物流很慢，包装也破了", "bad")], "gb18030"),
        ([*ENGLISH, ("物流很慢，包裝也破了", "bad")], "big5"),
        ([*ENGLISH, ("it’s worth £5 at the café", "good")], "cp1252"),
        ([("a" * (2**18 - 12) + "’s a café", "good")], "utf-8"),
        ([*ENGLISH, *[("\x1b[31mred\x1b[0m", "bad")] * 20], "utf-8"),
        ([("Przesyłka dotarła szybko i była dobrze zapakowana", "good")], "cp1250"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_few_rows_show_the_encoding(tmp_path, rows, encoding):
    assert [example["text"] for example in read(written(tmp_path, table(rows).encode(encoding)))] == [
        t for t, _ in rows
    ]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "good, I think\nvery bad\nnot so bad\n", ["good, I think", "very bad", "not so bad"]),
        ("a.csv", "Good, really good\t0\nBad, really bad\t1\n", ["Good, really good", "Bad, really bad"]),
        ("a.csv", "Gut, wirklich gut;0\nSchlecht, sehr schlecht;1\n", ["Gut, wirklich gut", "Schlecht, sehr schlecht"]),
        ("a.csv", "Reviews, 2024\ntext;label\na b;0\n", ["a b"]),
        ("from_jsonl.json", '{"version": 1, "data": [{"text": "a"}]}', ["a"]),
        ("a.JSONL", '{"text": "a", "data": []}', ["a"]),
        ("a.jsonl", '\n[{"text": "a"},\n{"text": "b"}]', ["a", "b"]),
    ],
)
def test_files_that_look_like_another_kind(tmp_path, name, content, texts):
    assert [example["text"] for example in read(written(tmp_path, content, name), labelled=False)] == texts
