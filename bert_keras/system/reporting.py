"""Messages and progress bars. Both go to stderr, since stdout is for results."""

import contextlib
import contextvars
import logging
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from tqdm import tqdm


class _Log(logging.LoggerAdapter):
    """Sends messages to the user's handlers where those would show them, and otherwise prints them.

    A long job must show its progress in a script that never set up logging, and a library must not set it up.
    """

    def isEnabledFor(self, level: int) -> bool:
        return level >= (self.logger.level or logging.INFO) and level > self.logger.manager.disable

    def log(self, level: int, msg: object, *args: object, **_: object) -> None:
        record = logging.LogRecord(self.name, level, "", 0, msg, args, None)
        if self.isEnabledFor(level) and not _is_repeated_warning(record):
            if self.logger.handlers or (self.logger.hasHandlers() and self.logger.isEnabledFor(level)):
                self.logger.handle(record)
            elif self.logger.filter(record):
                write = tqdm.write if sys.stderr.isatty() else print  # The first moves any bar out of the way.
                write(record.getMessage(), file=sys.stderr)

    @contextlib.contextmanager
    def silenced(self) -> Iterator[None]:
        def drop(record: logging.LogRecord) -> bool:
            return False

        self.logger.addFilter(drop)
        try:
            yield
        finally:
            self.logger.removeFilter(drop)


log = _Log(logging.getLogger("bert_keras"))
_warnings_given: contextvars.ContextVar[set[str]] = contextvars.ContextVar("warnings_given")
_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def each_warning_once() -> Iterator[None]:
    """For one job, which may read a file several times, or score in every epoch."""
    before = _warnings_given.set(_warnings_given.get(set()))
    try:
        yield
    finally:
        _warnings_given.reset(before)


def _is_repeated_warning(record: logging.LogRecord) -> bool:
    given = _warnings_given.get(None)
    if given is None or record.levelno < logging.WARNING:
        return False
    is_repeated = record.getMessage() in given
    given.add(record.getMessage())
    return is_repeated


def counted(count: float, one: str, several: str) -> str:
    """As in `counted(1, "text was", "texts were")`, which gives "1 text was"."""
    return f"{count:,.15g} {one if count == 1 else several}"


def with_count(count: int, note: str) -> str:
    """Puts a count before a note such as "<text was|texts were> cut", and picks the form that goes with it."""
    return f"{count:,} " + re.sub(r"<([a-z -]*)\|([a-z -]*)>", r"\1" if count == 1 else r"\2", note)


class _InLines(tqdm):
    """For a log file or a pipe, where a bar's redrawing would be noise: a whole line now and then."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and not self.disable:  # Otherwise, tqdm is wiping or closing the bar.
            print(self, file=self.fp, flush=True)
        return False

    def close(self) -> None:
        self.delay = math.inf  # A bar that has not appeared yet is closed in silence.
        super().close()


def progress(description: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that appears once the work has proved long."""
    options |= {"desc": description, "file": sys.stderr, "disable": not log.isEnabledFor(logging.INFO)}
    if sys.stderr.isatty():
        return tqdm(items, delay=2, mininterval=0.2, **options)
    has_total = "total" in options or isinstance(items, Sized)
    line = (
        "{desc}: {n_fmt} of {total_fmt}, with {remaining} left{postfix}"
        if has_total
        else "{desc}: {n_fmt}{unit} so far"
    )
    pause = _SECONDS_BETWEEN_LINES
    return _InLines(items, bar_format=line, delay=pause, mininterval=pause, maxinterval=math.inf, miniters=1, **options)
