"""Whether a span's end is its last character or one past it, where spans do not carry their own text."""

from collections import Counter
from collections.abc import Collection, Sequence

import regex

from bert_keras.data.examples import Example
from bert_keras.data.source import Report
from bert_keras.errors import InputError, quote
from bert_keras.settings.options import ReadOptions
from bert_keras.tasks.base.entities.annotations import has_spans, spans_in

_PAUSES = "，。、；：！？,;:!? \n"  # No entity ends in one.
_CLOSERS = dict(zip("《“「『（【", "》”」』）】", strict=True))
_IN_A_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]")
# In these scripts, nothing shows where a word ends.
_WITHOUT_SPACES = regex.compile(r"[\u2e80-\U0001efff\p{Han}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_CLEAR_MAJORITY = 5
_KNOWN_TO_BE_EXCLUSIVE = ("memory", "spacy")


def are_inclusive(examples: Sequence[Example], options: ReadOptions, report: Report) -> bool:
    if "inclusive_ends" in options:
        return options["inclusive_ends"]
    signs: Counter[str] = Counter()
    first_of: dict[str, str] = {}
    for example in filter(has_spans, examples):
        bare = [(start, end) for start, end, _, mention in spans_in(example) if mention is None]
        starts = {start for start, _ in bare}
        for start, end in bare:
            sign = _sign(example["text"], start, end, starts)
            signs[sign] += 1
            if sign not in first_of:
                ways = [quote(example["text"][start:stop]) for stop in (end, end + 1)]
                first_of[sign] = f"{example.where}: the entity from {start} to {end} may be {' or '.join(ways)}"

    if signs["inclusive"] > _CLEAR_MAJORITY * signs["exclusive"]:
        report.notes["<entity shows|entities show> that the ends in this data are inclusive, and all were read so"] = (
            signs["inclusive"]
        )
        return True
    most_stop_short = signs["short"] + signs["inclusive"] > signs.total() / 2
    is_undecided = signs["none"] and signs["exclusive"] <= _CLEAR_MAJORITY * signs["inclusive"]
    if most_stop_short or (is_undecided and report.format not in _KNOWN_TO_BE_EXCLUSIVE):
        doubt = next(first_of[sign] for sign in ("short", "none", "inclusive") if sign in first_of)
        raise InputError(
            f"{doubt}, and the other entities do not settle it. For the second, pass --inclusive_ends, and for the "
            "first --noinclusive_ends."
        )
    return False


def made_exclusive(example: Example) -> Example:
    """A span that has its own text is placed by that."""
    if has_spans(example):
        example["entities"] = [
            (start, end + 1 if mention is None else end, label, mention)
            for start, end, label, mention in spans_in(example)
        ]
    return example


def _sign(text: str, start: int, end: int, starts: Collection[int]) -> str:
    """What one span shows: "inclusive", "exclusive", that it stops "short" of a word's end, or "none"."""
    last, following, after = (text[max(place, 0) : place + 1] for place in (end - 1, end, end + 1))
    if start == end or (following and following == _CLOSERS.get(text[start : start + 1])):
        return "inclusive"
    if not following or following in _PAUSES or end in starts:
        return "exclusive"
    if _WITHOUT_SPACES.search(last + following):
        return "none"
    is_inside_word = last == following or (_IN_A_WORD.match(last) and _IN_A_WORD.match(following))
    if not is_inside_word:
        return "exclusive"
    return "none" if _IN_A_WORD.match(after) else "short"
