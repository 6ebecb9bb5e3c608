"""Writing that loses nothing: aside and then renamed, and never into a folder that is not ours."""

import contextlib
import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bert_keras.errors import InputError, quote

PathLike = str | os.PathLike[str]
PARTIAL = ".partial-"
_COMMITTED = ".committed"


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path at which to write a file or folder. It becomes `target`, in one step, if the block succeeds."""
    aside = target.with_name(f"{PARTIAL}{uuid.uuid4().hex[:12]}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield aside
        for path in [*aside.rglob("*"), aside]:
            _flush(path)
        aside.replace(target)
        _flush(target.parent)
    except OSError as error:
        raise InputError(
            f"{target} could not be written: {error.strerror or error}. What was there before is whole. "
            "Free some space or choose another place, and run the command again."
        ) from error
    finally:
        remove(aside)


@contextlib.contextmanager
def staged_files(folder: Path) -> Iterator[Path]:
    """A folder in which to write files that replace their namesakes in `folder`, all or none.

    One rename commits them. If the process dies while moving them into place, `current_file` still finds them.
    """
    _finish_commit(folder)
    with staged(folder / _COMMITTED) as aside:
        aside.mkdir()
        yield aside
    _finish_commit(folder)


def current_file(folder: Path, name: str) -> Path:
    committed = folder / _COMMITTED / name
    return committed if committed.exists() else folder / name


def _finish_commit(folder: Path) -> None:
    if (committed := folder / _COMMITTED).is_dir():
        for path in committed.iterdir():
            path.replace(folder / path.name)
        committed.rmdir()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink()


def check_ours(folder: Path, *markers: str) -> None:
    """Refuses a folder that holds anything, unless one of `markers` shows that we wrote it."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, where a folder was expected. Choose another output.")
    contents = [path.name for path in folder.iterdir() if not path.name.startswith(PARTIAL)]
    if contents and not any(current_file(folder, marker).exists() for marker in markers):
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
        for leftover in folder.glob(f"{PARTIAL}*"):  # Of a writer that was killed.
            remove(leftover)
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
