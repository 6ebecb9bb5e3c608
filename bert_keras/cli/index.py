"""Embed a collection, to search with predict. Run it again to resume, or when the file or folder has changed."""

from typing import Any

from bert_keras.settings.validation import take

EXAMPLE = "bert-keras index --model sentence-transformers/all-MiniLM-L6-v2 --data faq.csv --output runs/index"
REQUIRED = ("model", "data", "output")
_READING = ("text_column", "separator", "encoding")
_OF_THE_EMBEDDER = (
    "task revision subfolder lowercase max_length pooling layers normalize prompt query_prompt document_prompt"
)
OPTIONAL = ("confirm", *_READING, *_OF_THE_EMBEDDER.split())


def run(data: str, output: str, **options: Any) -> None:
    from bert_keras import loading
    from bert_keras.search.index import Index

    reading = take(options, ("confirm", *_READING))
    model: Any = loading.load(**options)
    Index.build(model.embedder if isinstance(model, Index) else model, data, output, **reading)
