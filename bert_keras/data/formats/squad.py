"""SQuAD's JSON: articles of paragraphs of questions, flattened to a record a question."""

from collections.abc import Iterable, Iterator
from typing import Any

from bert_keras.errors import InputError


def flatten(records: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Records of any other shape pass through."""
    for where, record in records:
        if not isinstance(record, dict) or not record.keys() & {"paragraphs", "qas"}:
            yield where, record
            continue
        try:
            for paragraph in record.get("paragraphs", [record]):
                for number, entry in enumerate(paragraph["qas"], 1):
                    answers = [] if entry.get("is_impossible") else entry.get("answers")
                    fields = {"question": entry["question"], "context": paragraph["context"]}
                    name = f"{where}, question {entry.get('id', number)}"
                    yield name, fields if answers is None else fields | {"answers": answers}
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f'{where}: this article is not laid out as SQuAD is ({error!r}). Expected "paragraphs", each '
                'with a "context" and "qas", each with a "question". Fix the article.'
            ) from None
