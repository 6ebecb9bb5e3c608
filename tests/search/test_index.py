"""An index: its hits, its changes and its exports."""

import json
import random
import re
import shutil
import threading

import bm25s
import numpy as np
import pytest
import serving_checks
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from support import FIXTURES, WORDS, assert_close, cli, from_hub, run_example

import bert_keras as bk
from bert_keras.search import database, neighbours, passages
from bert_keras.search import index as index_module
from bert_keras.tasks.base import ranking
from bert_keras.tasks.search import exact_strings
from bert_keras.text import unicode

DOCUMENTS = [
    {"_id": "a", "text": "ada lives in paris", "url": "/ada", "score": 5},
    {"_id": "b", "title": "sky", "text": "the sky is blue"},
    {"_id": "c", "text": "bob left rome. " * 9 + "the food is good. " * 9},
]
QUERIES = ["ada lives in paris", "the food is good.", "臺北"]


@pytest.fixture(scope="module")
def embedder(toy):
    return bk.load(toy, max_length=24, query_prompt="who? ", document_prompt="# ")


@pytest.fixture(scope="module")
def index(embedder, tmp_path_factory):
    return bk.Index.build(embedder, DOCUMENTS, output=tmp_path_factory.mktemp("index"))


@pytest.fixture
def embedded(monkeypatch):
    """The texts that get embedded."""
    texts, encode = [], passages.encode
    monkeypatch.setattr(passages, "encode", lambda model, own: texts.extend(own) or encode(model, own))
    return texts


def scores_of(answer):
    return {hit["id"]: hit["score"] for hit in answer["hits"]}


def held(index):
    return {hit["id"]: hit["text"] for hit in index.search("ada", top_k=1000)["hits"]}


def test_hits_are_those_of_brute_force_over_passages_that_cover_each_document(embedder, index):
    with index._store.reading() as (stored, snapshot):
        spans = [np.frombuffer(stored.encoded(int(number)).spans, "<i4").reshape(-1, 2) for number in snapshot.numbers]
    arrays = {"passages": np.array([(number, *span) for number, own in enumerate(spans) for span in own])}
    texts = [f"{d['title']} {d['text']}" if "title" in d else d["text"] for d in DOCUMENTS]
    pieces = [texts[number][start:end] for number, start, end in arrays["passages"]]
    assert not any(answer["truncated"] for answer in embedder.predict([f"# {piece}" for piece in pieces]))
    long = arrays["passages"][2:, 1:]
    assert (long[0, 0], long[-1, 1], len(long) > 3, all(long[1:, 0] < long[:-1, 1])) == (0, len(texts[2]), True, True)

    queries, vectors = (
        ranking.comparable(embedder.embed(*side), "cosine") for side in ((QUERIES, "query"), (pieces, "document"))
    )
    for answer, scores in zip(index.search(QUERIES, keyword_weight=0), queries @ vectors.T, strict=True):
        best = {"abc"[number]: float(scores[arrays["passages"][:, 0] == number].max()) for number in range(3)}
        assert_close(
            [[hit["id"], hit["score"]] for hit in answer["hits"]],
            [[*hit] for hit in sorted(best.items(), key=lambda h: -h[1])],
        )
    hits = {hit["id"]: hit for hit in answer["hits"]}
    assert (hits["a"]["url"], hits["a"]["document_score"], hits["b"]["text"]) == ("/ada", 5, "the sky is blue")
    assert hits["c"]["passage"] in pieces


def test_keywords_are_mixed_in_as_bm25s_scores_them_also_after_changes(embedder, tmp_path):
    draw = random.Random(0)
    texts = {str(number): " ".join(draw.choices(WORDS, k=draw.randint(1, 12))) for number in range(60)}
    index = bk.Index.build(embedder, [{"id": name, "text": text} for name, text in texts.items()], tmp_path)
    index.search("ada")
    index.remove(["3", 4])
    index.add([{"id": "5", "text": "ada ada ada"}, {"id": "new", "text": "red sky"}])
    texts = {name: text for name, text in texts.items() if name not in ("3", "4")} | {
        "5": "ada ada ada",
        "new": "red sky",
    }

    reference = bm25s.BM25()
    reference.index([text.split() for text in texts.values()], show_progress=False)
    for query in ("ada lives in paris", "the red red sky"):
        theirs, cosines = reference.get_scores(query.split()), scores_of(index.search(query, 100, keyword_weight=0))
        expected = {
            name: 0.7 * cosines[name] + 0.3 * own / theirs.max() for name, own in zip(texts, theirs, strict=True)
        }
        assert scores_of(index.search(query, 100, keyword_weight=0.3)) == pytest.approx(expected, abs=1e-5)


@given(st.lists(st.text("aZ019--._ ，Ｍ１", max_size=90), min_size=1, max_size=3))
def test_a_graph_finds_the_strings_that_python_finds(texts):
    texts = [*texts, "9z" * 70]
    rows, hashes = (values.numpy() for values in exact_strings.in_graph(unicode.decode_strings(tf.constant(texts))))
    found = {(row, int(high) << 31 | int(low)) for row, (high, low) in zip(rows, hashes, strict=True)}
    assert found >= {(row, key) for row, text in enumerate(texts) for key in exact_strings.in_query(text)}


def test_an_exact_string_comes_first_whatever_its_spelling_with_the_passage_that_has_it(embedder, tmp_path):
    asked = {
        "Ｍ126NW": "M126nw",
        "1000xm5": "WH-1000XM5",
        "2.3.1": "v2.3.1",
        "3.2.1": "3.2.1",
        "10.0.1.7": "10.0.1.7:80",
    }
    asked |= {"err_10_20": "ERR_10_20", "ERR_20_10": "ERR_20_10", "ada@b.org": "ada@b.org", "M162nw": "m162nw"}
    long = "where is the film. " * 20 + "bob left E4471x in rome. " + "the sky is blue. " * 20
    texts = ["where is the film", "where is the 1.2.3.1 film", *(f"red {own}." for own in asked.values()), long]
    index = bk.Index.build(embedder, texts, tmp_path)
    *answers, of_long = index.search([f"where is the {string} film" for string in [*asked, "e4471x"]])
    assert [answer["hits"][0]["text"] for answer in answers] == texts[2:-1]
    assert "E4471x" in of_long["hits"][0]["passage"]


def test_keywords_count_little_for_short_documents_unless_one_has_the_whole_query(embedder, tmp_path):
    index = bk.Index.build(embedder, ["ada lives", "bob left rome", "red sky", "good film"], tmp_path)

    def weight(query, wanted):
        mixed, cosine = (scores_of(index.search(query, keyword_weight=own))[wanted] for own in (None, 0))
        return (mixed - cosine) / (scores_of(index.search(query, keyword_weight=1))[wanted] - cosine)

    assert weight("ada left the blue film", "1") < 0.03
    assert weight("ada", "1") == pytest.approx(0.4, abs=0.01)


def test_filters_are_those_of_plain_python(embedder, tmp_path):
    rows = [
        (n, ["2020.0", "2021", "", "999", "2022.5"][n % 5], f"2024-0{n % 9 + 1}-01", f"1.1{'0' * (n % 2)}")
        for n in range(30)
    ]
    lines = [f"{n},film,{year},{day},{version}" for n, year, day, version in rows]
    (tmp_path / "a.csv").write_text("\n".join(["id,text,year,day,version", *lines]))
    index = bk.Index.build(embedder, tmp_path / "a.csv", tmp_path / "index")
    cases = [
        ({"year": 2020}, lambda year, day, version: year == "2020.0"),
        ({"year": {"$gte": 2021, "$lt": "2023"}}, lambda year, day, version: year in ("2021", "2022.5")),
        ({"year": {"$nin": ["2020", 999.0]}}, lambda year, day, version: year in ("2021", "", "2022.5")),
        (
            {"version": "1.10", "day": {"$gt": "2024-05-01"}},
            lambda year, day, version: version == "1.10" and day[6] > "5",
        ),
        ({"$or": [{"year": 999}, {"day": "2024-01-01"}]}, lambda year, day, version: year == "999" or day[6] == "1"),
    ]
    for where, passes in cases:
        assert scores_of(index.search("film", 99, where=where)).keys() == {
            str(n) for n, *cells in rows if passes(*cells)
        }
    for where, cause in (({"year": {"$after": 1}}, "after"), ({"year": {"$in": 1}}, "a list"), ({"$not": []}, "not")):
        with pytest.raises(bk.InputError, match=cause):
            index.search("film", where=where)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_an_index_holds_what_its_files_hold_through_any_edits_and_renamings(embedder, tmp_path, seed):
    draw, folder = random.Random(seed), tmp_path / "index"
    files = {tmp_path / f"{name}.csv": {f"{name}{n}": draw.choice(WORDS) for n in range(6)} for name in "ab"}
    expected = {}
    for step in range(8):
        path = draw.choice(list(files))
        rows = files[path]
        if path.exists() and draw.random() < 0.5:
            files[path := path.rename(tmp_path / f"{step}.csv")] = files.pop(next(p for p in files if files[p] is rows))
        gone, edited = draw.sample(sorted(rows), 2)
        del rows[gone]
        rows |= {edited: f"edit {step}", f"new{step}": draw.choice(WORDS)}
        path.write_text("id,text\n" + "".join(f"{name},{text}\n" for name, text in rows.items()))
        expected = {name: text for name, text in expected.items() if name != gone} | rows
        index = bk.Index.build(embedder, path, folder)
        assert held(index) == expected
        if draw.random() < 0.3:
            index.remove(edited)
            del expected[edited], rows[edited]


@pytest.mark.slow
def test_a_source_that_has_lost_most_of_itself_changes_nothing_unless_that_is_confirmed(embedder, tmp_path):
    file, folder = tmp_path / "faq.csv", tmp_path / "index"
    file.write_text("id,text\n1,ada\n2,bob\n3,sky\n")
    index = bk.Index.build(embedder, file, folder)
    index.add([{"id": 1, "text": "changed by hand"}])
    assert held(bk.Index.build(embedder, file, folder))["1"] == "ada"
    file.write_text("<html>502 Bad Gateway</html>\n<hr>\n")
    with pytest.raises(bk.InputError, match=r"3 of the 3 documents.*--confirm"):
        bk.Index.build(embedder, file, folder)
    assert held(index) == {"1": "ada", "2": "bob", "3": "sky"}
    assert "ada" not in held(bk.Index.build(embedder, file, folder, confirm=True)).values()


def test_a_folder_of_files_is_followed_by_path_and_a_table_with_no_header_keeps_its_ids(embedder, tmp_path):
    for name, text in {
        "a.md": "# ada",
        "sub/b.TXT": "bob",
        "sub/c.txt": "sky",
        ".git/d.md": "no",
        "e.png": "no",
    }.items():
        (tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "docs" / name).write_text(text)
    bk.Index.build(embedder, tmp_path / "docs", tmp_path / "docs/index")
    (tmp_path / "docs/sub/c.txt").rename(tmp_path / "docs/c.md")
    index = bk.Index.build(embedder, tmp_path / "docs", tmp_path / "docs/index")
    assert held(index) == {"a.md": "# ada", "sub/b.TXT": "bob", "c.md": "sky"}
    (tmp_path / "a.tsv").write_text("0\tthe sky is blue\n1\tada lives in paris\n")
    assert held(bk.Index.build(embedder, tmp_path / "a.tsv", tmp_path / "other"))["0"] == "the sky is blue"


def test_reading_threads_never_overlap_so_that_another_process_can_write(index):
    """SQLite lets a thread join its process's lock on a file even while another process waits to write."""
    inside, entered = threading.Event(), []

    def read():
        inside.wait()
        with index._store.reading():
            entered.append("second")

    thread = threading.Thread(target=read)
    thread.start()
    with index._store.reading():
        inside.set()
        thread.join(0.3)
        entered.append("first")
    thread.join()
    assert entered == ["first", "second"]


def test_an_index_follows_its_file_and_leaves_other_documents_alone(embedder, tmp_path, embedded, logs):
    file, folder = tmp_path / "faq.csv", tmp_path / "index"
    file.write_text("text,answer\ngood film,old\nbad food,stays\nred sky,goes\n ,empty\n")
    reader = bk.Index.build(embedder, file, folder)
    reader.add(["from elsewhere"])
    assert "Skipped 1 document with no text" in logs.text
    assert held(reader) == {"1": "good film", "2": "bad food", "3": "red sky", "4": "from elsewhere"}

    embedded.clear()
    file.write_text("answer,text\nstays,bad food\nnew,good film\nnew,blue sky\n")
    bk.Index.build(embedder, file, folder)
    assert embedded == ["blue sky"]
    assert "1 new, 1 changed, 1 removed, and 1 unchanged" in logs.text
    assert held(reader) == {"1": "good film", "2": "bad food", "4": "from elsewhere", "5": "blue sky"}
    assert reader.search("good film")["hits"][0]["answer"] == "new"


def test_ids_are_free_and_another_files_row_numbers_replace_nothing(embedder, tmp_path):
    for name in ("good", "bad"):
        (tmp_path / f"{name}.csv").write_text(f"id,text\n1,{name} film\n")
    index = bk.Index.build(embedder, tmp_path / "good.csv", tmp_path / "index")
    with pytest.raises(bk.InputError, match="another file"):
        bk.Index.build(embedder, tmp_path / "bad.csv", tmp_path / "index")
    index.add([{"text": "red"}, {"id": 2, "text": "blue"}])
    with pytest.raises(bk.InputError, match="none was removed"):
        index.remove([1, "nothing"])
    assert held(index) == {"1": "good film", "2": "blue", "3": "red"}


@pytest.mark.slow
def test_a_document_stays_while_any_source_holds_it_and_makes_way_for_an_id(embedder, tmp_path):
    def build(name, *lines):
        (tmp_path / name).write_text("\n".join(lines))
        return held(bk.Index.build(embedder, tmp_path / name, tmp_path / "index"))

    build("a.txt", "good film", "red sky")
    build("b.txt", "good film", "ada left")
    assert build("b.txt", "ada left") == {"1": "good film", "2": "red sky", "3": "ada left"}
    assert build("c.csv", "id,text", "1,blue sky") == {
        "1": "blue sky",
        "2": "red sky",
        "3": "ada left",
        "4": "good film",
    }
    assert "good film" not in build("a.txt", "red sky").values()


def test_an_open_index_follows_a_folder_that_is_made_anew_or_emptied(embedder, tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 1)
    index = bk.Index.build(embedder, ["good film", "red sky"], tmp_path / "index")
    before = index.search("good film")["hits"][0]
    shutil.rmtree(tmp_path / "index")
    bk.Index.build(embedder, ["red sky", "good film"], tmp_path / "index")
    assert_close(index.search("good film")["hits"][0], before | {"id": "2"})
    index.remove([1, 2])
    assert index.search("good film")["hits"] == []


def test_a_removed_text_is_gone_from_the_folders_bytes(embedder, tmp_path):
    draw, marks = random.Random(0), [f"mark{number}q" for number in range(400)]
    rows = [
        {"id": n, "text": f"{mark} " * draw.choice([1, 5, 20]), "note": mark * draw.choice([1, 900])}
        for n, mark in enumerate(marks)
    ]
    index, left = bk.Index.build(embedder, rows, tmp_path), list(range(400))
    draw.shuffle(left)
    while len(left) > 100:  # Long enough for the database to be compacted on the way.
        index.remove([left.pop() for _ in range(60)])
        content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        assert {int(number) for number in re.findall(rb"mark(\d+)q", content)} == set(left)
        assert held(index).keys() == set(map(str, left))


def test_a_change_that_is_killed_is_absent_and_resumes_without_embedding_again(
    embedder, tmp_path, embedded, monkeypatch
):
    index = bk.Index.build(embedder, DOCUMENTS[:1], tmp_path / "index")
    insert = database.Database.insert

    def insert_and_copy(stored, record, *more):
        insert(stored, record, *more)
        if record.id == "c":  # The folder as a kill would leave it, with the changed pages written.
            stored._run("PRAGMA shrink_memory")
            shutil.copytree(tmp_path / "index", tmp_path / "killed")
            raise KeyboardInterrupt

    changed = [DOCUMENTS[0] | {"text": "changed"}, *DOCUMENTS[1:]]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(database.Database, "insert", insert_and_copy)
        index.add(changed)
    killed = bk.load(tmp_path / "killed")
    assert held(killed) == held(index) == {"a": "ada lives in paris"}
    embedded.clear()
    killed.add(changed)
    assert (embedded, held(killed)["a"], len(killed)) == ([], "changed", 3)
    with pytest.raises(bk.InputError, match="another embedder"):
        bk.Index.build(embedder.rebuilt(pooling="cls"), DOCUMENTS, output=tmp_path / "index")


def test_a_large_index_finds_the_same_through_its_graph_and_filters_exactly(embedder, tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 100)
    rows = [{"text": f"{first} {second}", "first": first, "size": len(second)} for first in WORDS for second in WORDS]
    index = bk.Index.build(embedder, rows[:200], output=tmp_path)
    index.add(rows[:-3])
    index.add(rows[-3:])  # These are too few to be linked.
    index.remove([hit["id"] for hit in index.search(QUERIES[0])["hits"]])
    assert [path.name for path in tmp_path.glob("*.usearch")] == [f"graph-{len(rows) - 3}.usearch"]
    queries, exact = [*QUERIES, rows[-1]["text"]], bk.load(tmp_path, exact=True)
    assert_close(index.search(queries), exact.search(queries))

    everything = exact.search("ada", top_k=1000, keyword_weight=0)["hits"]
    wanted = [hit for hit in everything if hit["first"] in ("red", "sky") and hit["size"] == 4]
    where = {"first": ["red", "sky"], "size": "4"}
    assert_close(index.search("ada", where=where, keyword_weight=0)["hits"], wanted[:10])
    assert index.search("ada", where={"first": "nothing"})["hits"] == []
    with pytest.raises(bk.InputError, match="first"):
        index.search("ada", where={"frist": "red"})


def test_a_reranker_orders_the_hits(theirs, index):
    reranker = bk.load(theirs / "cross_encoder")
    hits = index.search(QUERIES[0], reranker=reranker)["hits"]
    values = [
        reranker.predict(
            {"text": QUERIES[0], "text_pair": hit.get("passage") or f"{hit.get('title', '')} {hit['text']}"}
        )["value"]
        for hit in hits
    ]
    assert_close([hit["score"] for hit in hits], sorted(values, reverse=True))


@pytest.mark.slow
def test_an_index_exports_as_one_model_with_the_same_mixed_search(embedder, tmp_path, monkeypatch):
    rows = [
        *DOCUMENTS,
        {"id": "gone", "text": "ada"},
        {"id": "e", "text": "v2.3.1"},
        {"id": "d", "text": "bob M126nw", "答案": "臺北"},
    ]
    bk.Index.build(embedder, rows, tmp_path / "index").remove("gone")
    index, queries = (
        bk.load(tmp_path / "index", returns=["text", "答案"]),
        [*QUERIES, "the sky m126nw", "ada 2.3.1 M126nw m126nw", ""],
    )
    expected = [
        answer
        | {"hits": [{key: hit.get(key, "") for key in ("id", "score", "text", "答案")} for hit in answer["hits"]]}
        for answer in index.search(queries)
    ]
    folder = bk.export.saved_model(index, tmp_path / "serving")
    serving_checks.check_ops(folder)
    serving_checks.check_cpp_loader(folder)
    forms = [{}, {"inputs": "ids"}, {"inputs": "text", "fixed_length": 24}]
    for export in (folder, *(bk.export.tflite(index, tmp_path / f"{n}.tflite", **one) for n, one in enumerate(forms))):
        assert_close(bk.load(export).predict(queries), expected)
    monkeypatch.setattr(index_module, "MOST_EXPORTED_PASSAGES", 3)
    with pytest.raises(bk.InputError, match="an export holds 3"):
        bk.export.saved_model(index, tmp_path / "serving")


@pytest.mark.slow
def test_the_commands_index_search_and_score(toy, tmp_path):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, DOCUMENTS[:2])))
    (tmp_path / "queries.jsonl").write_text(
        '{"_id": 1, "text": "ada lives in paris"}\n{"_id": 2, "text": "sky the sky is blue"}'
    )
    (tmp_path / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n1\ta\t1\n2\ta\t1\n")
    cli("index", "--model", toy, "--data", tmp_path / "corpus.jsonl", "--output", tmp_path / "index", check=True)
    (hit,) = json.loads(
        cli("predict", "--model", tmp_path / "index", "--where", "url=/ada", QUERIES[0], check=True).stdout
    )["hits"]
    assert (hit["id"], hit["score"]) == ("a", pytest.approx(1))
    assert [bk.load(model).evaluate(tmp_path)["mrr_at_10"] for model in (toy, tmp_path / "index")] == [0.75, 0.75]


def test_an_index_of_the_first_format_gives_the_same_hits_and_is_migrated_by_its_first_change(tmp_path):
    folder = shutil.copytree(FIXTURES / "index_1", tmp_path / "index")
    index, stored = bk.load(folder), load_file(next(folder.glob("parts/*.safetensors")))
    ids = [json.loads(line)["id"] for line in next(folder.glob("parts/*.jsonl")).read_text().splitlines()]
    cosines = stored["vectors"] @ ranking.comparable(index.embedder.embed(["ada lives"], "query"), "cosine")[0]
    expected = {name: cosines[stored["passages"][:, 0] == number].max() for number, name in enumerate(ids)}
    assert scores_of(index.search("ada lives")) == pytest.approx(expected, abs=1e-5)
    assert (folder / "parts").exists()

    index.add([{"id": "new", "text": "bob left"}])
    assert not (folder / "parts").exists()
    hits = [answer["hits"][0] for answer in bk.load(folder).search(["ada lives in paris", "bob left"])]
    assert [(hit["id"], hit.get("url"), round(hit["score"], 4)) for hit in hits] == [("a", "/ada", 1), ("new", None, 1)]


@pytest.mark.slow
def test_the_chinese_faq_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_example("chinese_faq.py", from_hub("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"))
    found, served = capsys.readouterr().out.splitlines()
    assert found.startswith("password 在登录页面")
    assert "'id': 'password'" in served


@pytest.mark.slow
def test_a_match_on_filler_words_does_not_beat_the_meaning(tmp_path):
    questions = ["How long does a refund take?", "How do I unblock my PIN?", "How do I close my account?"]
    index = bk.Index.build(bk.load(from_hub("sentence-transformers/all-MiniLM-L6-v2")), questions, tmp_path)
    assert index.search("How do I get my money back?")["hits"][0]["text"] == questions[0]
