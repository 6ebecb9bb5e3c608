"""Several labels in one cell. Which character stands between them is decided for the whole column."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping

from bert_keras.errors import InputError, listing, quote

# The likeliest first. Not the # of "C#", nor the ## of a hierarchy.
_SEPARATORS = (r"\n", r"\|", r"[;；]", r"[,，、]", r"(?<=[^\W_])#(?=[^\W_])")
_ALSO_IN_NAMES = "/+&\\:_ "
_MANY_COMBINATIONS = 10
_NAMED = {"space": " ", "tab": "\t", "comma": ",", "semicolon": ";"}


def separator_of(cells: Mapping[str, str], has_lists: bool, given: str | None) -> str | None:
    """A pattern, or None if each cell is one label. `cells` has the first place of each distinct text."""
    if given is not None:
        return None if given == "none" else "|".join(map(re.escape, _NAMED.get(given, given.strip() or " ")))
    patterns: list[str] = []
    for pattern in _SEPARATORS:
        labels = {label for cell in cells for label in split(cell, "|".join(patterns) or None)}
        joined = [label for label in labels if re.search(pattern, label)]
        # Beside "Arts, Crafts|Toys", a comma is part of a name, unless its parts are labels of their own.
        partly_known = [label for label in joined if labels.intersection(split(label, pattern))]
        if joined and (not patterns or all(set(split(label, pattern)) <= labels for label in joined)):
            patterns.append(pattern)
        elif partly_known:
            where = next(where for cell, where in cells.items() if partly_known[0] in cell)
            raise InputError(
                f"{where}: {quote(partly_known[0])} may be one label or several, since other rows have another "
                "separator. Give --label_separator each character that stands between labels."
            )
    if patterns or has_lists:
        return "|".join(patterns) or None
    return next((re.escape(mark) for mark in _ALSO_IN_NAMES if _joins_labels(mark, cells)), None)


def split(cell: str, separator: str | None) -> list[str]:
    parts = re.split(separator, cell) if separator else [cell]
    return [part.strip() for part in parts if part.strip()]


def _joins_labels(mark: str, cells: Mapping[str, str]) -> bool:
    """A label comes back alone or beside others, and a word of a name hardly does."""
    parts = {cell: split(cell, re.escape(mark)) for cell in cells}
    joined = [cell for cell in cells if len(parts[cell]) > 1]
    occurrences = Counter(part for own in parts.values() for part in set(own))
    of_labels = [cell for cell in joined if all(occurrences[part] > 1 for part in parts[cell])]
    if len(of_labels) <= len(joined) / 2:
        return False
    are_nearly_all = len(of_labels) >= 0.9 * len(joined)
    could_be_chance = mark in " _" and len(of_labels) < 3  # As "science fiction" is, beside "science" and "fiction".
    stand_alone = all(part in cells for cell in of_labels for part in parts[cell])
    if are_nearly_all and not could_be_chance and (stand_alone or len(joined) >= _MANY_COMBINATIONS):
        return True
    cell = of_labels[0]
    raise InputError(
        f"{cells[cell]}: {quote(cell)} may be one label, or {listing(parts[cell])}, which other rows have too. If it "
        f"is one, pass --label_separator none, and otherwise --label_separator {shlex.quote(mark.strip() or 'space')}."
    )
