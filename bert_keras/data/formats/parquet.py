"""Parquet. Where Hugging Face datasets wrote it, its metadata gives the names of numbered labels."""

import json

from bert_keras.data import class_names
from bert_keras.data.source import Records, Source
from bert_keras.errors import reading


def read(source: Source) -> Records | None:
    if not source.path.is_file():
        return None
    with source.path.open("rb") as file:
        return _rows(source) if file.read(4) == b"PAR1" else None


def _rows(source: Source) -> Records:
    import pyarrow.parquet

    with reading(source.name), pyarrow.parquet.ParquetFile(source.path) as file:
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
        for number, row in enumerate(class_names.named(rows, described.get("info", {}).get("features", {})), 1):
            yield f"{source.name}, row {number}", row
