"""What every reader of a text format must do. A new one needs a file in `fixtures/formats`, named after it."""

import gzip
import json

import pytest
from support import FIXTURES

from bert_keras.data.formats import READERS
from bert_keras.data.source import Source
from bert_keras.tasks import TASKS
from bert_keras.tasks.reading import stream_examples

FOLDER = FIXTURES / "formats"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
SAVED_AS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "no last line end": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize("name", [name for name in READERS if name != "xlsx"])
def test_it_recognizes_and_reads_its_fixture_however_that_is_saved(tmp_path, name, way):
    (fixture,), expected = FOLDER.glob(f"{name}.*"), EXPECTED[name]
    (path := tmp_path / fixture.name).write_bytes(SAVED_AS[way](fixture.read_text("utf-8")))
    task, labelled = TASKS[expected["task"]](), expected.get("labelled", True)
    source = Source(str(path), task.columns, labelled, {}, path)
    assert next(key for key, reader in READERS.items() if reader(source) is not None) == name

    examples = list(stream_examples(task, path, labelled, {}))
    assert all(example.where.startswith(str(path)) for example in examples)
    found = [{field: example[field] for field in expected["examples"][0]} for example in examples]
    assert json.loads(json.dumps(found)) == expected["examples"]
