"""C3: `[[lines of a passage], [{"question", "choice", "answer"}, ...], id]`."""

from typing import Any

from bert_keras.data.source import Records, Source


def flatten(where: str, record: Any, source: Source) -> Records | None:
    match record:
        case [list() as lines, [{"question": _, "choice": _}, *_] as questions, *_]:
            return (
                (f"{where}, question {number}", {"context": "\n".join(lines), "choices": one["choice"]} | _rest(one))
                for number, one in enumerate(questions, 1)
            )
    return None


def _rest(question: dict[str, Any]) -> dict[str, Any]:
    return {name: question[name] for name in ("question", "answer") if name in question}
