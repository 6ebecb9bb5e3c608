"""Notes and progress bars. Both go to stderr, since stdout is for results."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


log = logging.getLogger("bert_keras")
log.addHandler(_AboveProgressBars())
log.setLevel(logging.INFO)
log.propagate = False


def progress(description: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that appears once the work has proved long, and redraws rarely in a log file."""
    return tqdm(
        items,
        desc=description,
        file=sys.stderr,
        delay=2,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        disable=not log.isEnabledFor(logging.INFO),
        **options,
    )
