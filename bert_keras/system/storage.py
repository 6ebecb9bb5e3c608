"""Writing that loses nothing: aside and then renamed, and never into a folder that is not ours."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bert_keras.errors import InputError, quote
from bert_keras_runtime.paths import PathLike, local

__all__ = ["PathLike", "local"]

_PARTIAL = re.compile(r"\.partial-[0-9a-f]{12}")
_COMMITTED = ".committed"


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path at which to write a file or folder. It becomes `target`, in one step, if the block succeeds."""
    # The rename must land on what a link points to, and not replace the link.
    real = target.resolve()
    aside = real.with_name(f".partial-{uuid.uuid4().hex[:12]}")
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        if real.is_file():  # What replaces a private file is private from its first byte.
            aside.touch(stat.S_IMODE(real.stat().st_mode) | stat.S_IWUSR)
        yield aside
        for path in [*aside.rglob("*"), aside]:
            _flush(path)
        _replace(aside, real)
        _flush(real.parent)
    except OSError as error:
        raise InputError(
            f"{target} could not be written: {error.strerror or error}. What was there before is whole. "
            "Free some space or choose another place, and run the command again."
        ) from error
    finally:
        remove(aside)


def _replace(new: Path, old: Path) -> None:
    if old.exists():
        shutil.copymode(old, new)
    new.replace(old)


@contextlib.contextmanager
def staged_files(folder: Path) -> Iterator[Path]:
    """A folder in which to write files that replace their namesakes in `folder`, all or none.

    One rename commits them. If the process dies while moving them into place, `current_file` still finds them.
    """
    is_new = not folder.exists()
    _finish_commit(folder)
    with staged(folder if is_new else folder / _COMMITTED) as aside:
        aside.mkdir()
        yield aside
    _finish_commit(folder)


def current_file(folder: Path, name: str) -> Path:
    committed = folder / _COMMITTED / name
    return committed if committed.exists() else folder / name


def _finish_commit(folder: Path) -> None:
    committed = folder / _COMMITTED
    if committed.is_dir():
        for path in committed.iterdir():
            _replace(path, folder / path.name)
        committed.rmdir()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink()


def is_partial(name: str) -> bool:
    """Whether this is the name of something that we were still writing."""
    return bool(_PARTIAL.fullmatch(name))


def remove_leftovers(folder: Path) -> None:
    """Of a writer that was killed."""
    for path in folder.iterdir():
        if is_partial(path.name):
            remove(path)


class Marker(NamedTuple):
    """A JSON file by which a folder is known as ours. Other programs use the same names, so its keys count too."""

    name: str
    keys: tuple[str, ...]

    def is_in(self, folder: Path) -> bool:
        try:
            return set(self.keys) <= read_json(current_file(folder, self.name)).keys()
        except (InputError, OSError):
            return False


def check_ours(folder: Path, *markers: Marker) -> None:
    """Refuses a folder that holds anything, unless one of `markers` shows that we wrote it."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, where a folder was expected. Choose another output.")
    # A new file system has a lost+found at its root.
    contents = [path.name for path in folder.iterdir() if not is_partial(path.name)]
    contents = [name for name in contents if name != "lost+found"]
    if contents and not any(marker.is_in(folder) for marker in markers):
        raise InputError(
            f"{folder} already holds other files, such as {quote(min(contents))}, and is not overwritten. "
            "Choose a new or empty folder."
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes out of `folder`. The system drops the lock however this one ends."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{folder} is in use by another run or export. Wait for it, or choose another output folder."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.
        remove_leftovers(folder)
        yield
    finally:
        os.close(descriptor)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path, expected: type = dict) -> Any:
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Check the path, or copy the whole folder again.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Fix it, or get it again.") from None
    if not isinstance(value, expected):
        raise InputError(f"{path} holds {quote(value)}, not a JSON {expected.__name__}. Get it again.")
    return value


def read_optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def check_format_version(where: object, stored: dict[str, Any], newest: int) -> None:
    version = stored.get("format_version")
    if not isinstance(version, int) or not 1 <= version <= newest:
        raise InputError(
            f"{where} has format version {quote(version)}, and this release reads up to {newest}. Upgrade bert-keras."
        )


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "bert-keras"
    return local(os.environ.get("BERT_KERAS_CACHE") or default)
