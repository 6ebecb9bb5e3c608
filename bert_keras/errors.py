"""The one error for a user's mistake, and the wording that its messages share."""

import contextlib
import difflib
import json
import numbers
from collections.abc import Collection, Iterable, Iterator


class InputError(ValueError):
    """A mistake that the caller can fix. Its message says where, what arrived, what was expected and what to do.

    Example:
        try:
            bk.load("./no/such/folder")
        except bk.InputError as error:
            print(error)
    """


def quote(value: object, limit: int = 60) -> str:
    """A user's value for a message: short, on one line, with control characters escaped."""
    text = value if isinstance(value, str) else repr(value)
    shown = json.dumps(text[:limit] + ("..." if len(text) > limit else ""), ensure_ascii=False)
    return shown if isinstance(value, str) else shown[1:-1]


def listing(values: Iterable[object], limit: int = 12) -> str:
    items = list(values)
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(quote, items[:limit])) + rest


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        close = difflib.get_close_matches(str(value), choices, n=1)
        hint = f" Did you mean {quote(close[0])}?" if close else ""
        raise InputError(f"Unknown {what} {quote(value)}.{hint} Choose from {listing(choices, 40)}.")


def check_instance(what: str, value: object, kind: type, advice: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{what} is {quote(value)}, but must be a {kind.__name__}. {advice}")


def check_range(what: str, value: float, lowest: float, highest: float = float("inf")) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not lowest <= value <= highest:
        expected = f"at least {lowest}" if highest == float("inf") else f"from {lowest} to {highest}"
        raise InputError(f"{what} is {quote(value)}, but must be a number {expected}. Change it.")


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Around another library's parsing of a file: turns what it raises into one message."""
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(
                f"{path} could not be read: {error.strerror}. Check the path and its permissions."
            ) from error
        raise InputError(
            f"{path} could not be read ({_reason(error)}). It is cut off or damaged: copy or download it again."
        ) from error


@contextlib.contextmanager
def interpreting(path: object) -> Iterator[None]:
    """Around our own use of a file's values, any of which may be missing or of another type."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} has a missing or unexpected value ({type(error).__name__}: {_reason(error)}). If the files are as "
            "their library wrote them, this is a fault of bert-keras, and --verbose shows where."
        ) from error


def _reason(error: Exception) -> str:
    return (str(error) or repr(error)).splitlines()[0][:200]
