"""The columns that `review` and `suggest` add to a user's table, and how such a table is read when it comes back."""

import re
from collections.abc import Collection
from typing import Any

from bert_keras.data.writers import FORMULA

SUGGESTED, DOUBT, COPY_OF, ROW, LABEL = "suggested_label", "doubt", "copy_of", "row", "label"
FROM_SUGGEST = "from_suggest"  # `review` adds it to a table of `suggest`, which is then still read as one.
REVIEW, SUGGEST = "review", "suggest"


def command_of(keys: Collection[Any]) -> str | None:
    """Returns the command that wrote a table with these columns, if one did."""
    if SUGGESTED not in keys:
        return None
    return REVIEW if (DOUBT in keys and FROM_SUGGEST not in keys) or LABEL not in keys else SUGGEST


def added(keys: Collection[Any]) -> set[str]:
    """Returns the names of our columns among `keys`. Beside a user's own "row", ours was written with a prefix."""
    if command_of(keys) is None:
        return set()
    return {
        f"predicted_{name}" if f"predicted_{name}" in keys else name
        for name in (SUGGESTED, DOUBT, COPY_OF, ROW, FROM_SUGGEST)
    }


def unguarded(cell: Any) -> Any:
    """Takes off the apostrophe that keeps a spreadsheet from running a text in a CSV file as a formula."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and re.match(FORMULA, cell[1:]) else cell
