"""fastText's format: each line has a text and its labels, as in `__label__good a fine film`."""

import re

from bert_keras.data.source import Records, Source

_LABEL = re.compile(r"(?<!\S)__label__(\S+?)(?: ?,)?(?:\s+|$)")


def read(source: Source) -> Records | None:
    is_ours = sum(bool(_LABEL.search(line)) for line in source.first_lines) > len(source.first_lines) / 2
    if not is_ours or source.chosen:
        return None
    lines = ((number, line) for number, line in enumerate(source.text.lines(), 1) if line.strip())
    return (
        (source.text.where(number), {"text": _LABEL.sub("", line).strip(), "labels": _LABEL.findall(line) or None})
        for number, line in lines
    )
