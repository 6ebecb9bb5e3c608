"""Files behind a URL, such as s3://bucket/run, through fsspec. The work is done on a local copy.

An object store has no rename and no lock. One object is written whole or not at all, so a folder's manifest goes last,
and the folder counts once that is there. Where several objects must change together, they are first put under
a folder of ours, and a mark that is written after them makes readers prefer them until all have been copied into place.
"""

import atexit
import contextlib
import functools
import glob
import inspect
import logging
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, ParamSpec

from bert_keras import migrations
from bert_keras.errors import InputError, quote
from bert_keras.system import storage
from bert_keras.system.reporting import log, progress
from bert_keras.system.storage import PathLike

_OWNER_MARKS = ("run.json", "batching.config")  # They show that a folder is ours, so they are written first.
# These are written last, in this order.
_MANIFESTS = ("state.json", "corpus.json", "bert_keras.json", "bert_config.json", "config.json", "saved_model.pb")
_DESCRIPTIONS = (*_MANIFESTS, *_OWNER_MARKS, "README.md", ".gitignore")
_INCOMING, _READY = ".bert-keras-incoming/", ".ready"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
Arguments = ParamSpec("Arguments")
Wanted = Callable[[str], bool]  # Of a file's path inside the folder.


class StoreError(InputError):
    """A request to a store has failed. Unlike a mistake in the input, that may pass, so a runner should try again."""


def is_url(path: Any) -> bool:
    return isinstance(path, str) and bool(_URL.match(path)) and not path.startswith("hf://")


def opened(url: str) -> tuple[Any, str]:
    """The file system, and the path in it. Its library finds the credentials in its usual places."""
    import fsspec

    scheme, _, rest = url.partition("://")
    if ":" in rest.partition("/")[0].rpartition("@")[0] or re.search(r"\?\w[\w-]*=", rest):
        raise InputError(
            f"This {scheme} URL has a password or a query in it, which would be logged and stored with the run. Leave "
            "that out, and set credentials as the service's own tools do, such as in AWS_ACCESS_KEY_ID."
        )
    if ".." in rest.split("/"):
        raise InputError(f"{quote(url, 200)} has .. in it, which an object store does not follow. Give the full path.")
    try:
        return fsspec.url_to_fs(url.rstrip("/"), use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{quote(url, 200)} cannot be opened: {error}. Check its spelling, or install the package for {scheme}."
        ) from None


@contextlib.contextmanager
def reaching(url: str) -> Iterator[None]:
    """Each service's library has errors of its own."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise StoreError(
            f"{url} could not be reached ({type(error).__name__}: {error}). Check the address and the credentials, and "
            "run the command again."
        ) from error


class Mirror:
    """A local copy of the file, the folder or the glob at a URL."""

    def __init__(self, url: str, parent: Path, may_be_glob: bool = False) -> None:
        """An output is never a glob: `runs/lr[1]` is a folder's name, and not a pattern inside `runs`."""
        self._system, named = opened(url)
        with reaching(url):
            is_glob = may_be_glob and glob.has_magic(named) and not self._system.exists(named)
        parts = named.split("/")
        depth = list(map(glob.has_magic, parts)).index(True) if is_glob else len(parts)
        # The file or the folder that is copied: as the user knows it, in the store, and on the local disk.
        self.url = url.rstrip("/").rsplit("/", len(parts) - depth)[0]
        self._root = "/".join(parts[:depth])
        self.path = parent / (parts[depth - 1] or "files")
        self.pattern = self.path.joinpath(*parts[depth:])  # `path`, and after it any glob.
        self._known: dict[str, tuple[int, int]] = {}  # By file that the store has: its copy's size and time.
        self._incoming: dict[str, str] = {}  # The objects that wait to replace others, by the names of those.
        with reaching(url):
            self._objects = self._list(named if is_glob else None)

    def _list(self, pattern: str | None) -> dict[str, str]:
        """Each file's object, by its path inside the folder. A lone file's path is "."."""
        if pattern is None and self._system.isfile(self._root):
            return {".": self._root}
        matches = self._system.glob(pattern) if pattern else [self._root]
        found = [name for match in matches for name in self._system.find(match) if not name.endswith("/")]
        objects = {posixpath.relpath(name, self._root): name for name in found}
        folder = migrations.incoming_folder(objects, _INCOMING)
        self._incoming = {
            name.removeprefix(folder): objects.pop(name) for name in list(objects) if name.startswith(folder)
        }
        if _READY in self._incoming:
            objects |= {name: one for name, one in self._incoming.items() if name != _READY}
        return {name: one for name, one in objects.items() if ".." not in PurePosixPath(name).parts}

    def exists(self) -> bool:
        return bool(self._objects)

    def outline(self) -> None:
        """Fetches what describes the folder. Every other file is empty, which is enough to see whose folder it is."""
        for name in self._objects:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).touch()
            self._note(name)
        self.fetch(lambda name: name == "." or posixpath.basename(name) in _DESCRIPTIONS)

    def fetch(self, wanted: Wanted = lambda _: True) -> None:
        with reaching(self.url):
            for name in progress(f"Fetching {self.url}", list(filter(wanted, self._objects)), unit=" files"):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                self._system.get_file(self._objects[name], str(self.path / name))
                self._note(name)

    def upload(self, wanted: Wanted = lambda _: True) -> None:
        """Sends what is new or changed, and then deletes what has been removed from the copy."""
        files = [self.path] if self.path.is_file() else [one for one in self.path.rglob("*") if one.is_file()]
        present = [name for name in (file.relative_to(self.path).as_posix() for file in files) if not _is_aside(name)]
        changed = [name for name in present if wanted(name) and self._known.get(name) != self._state(name)]
        changed.sort(key=_upload_order)
        # A log only grows, and run.json only describes, so these need not change together with anything.
        coupled = [name for name in changed if not name.startswith("logs/") and name != "run.json"]
        replaced = [name for name in coupled if name in self._known]
        staged = coupled if len(replaced) > 1 else []
        with reaching(self.url):
            self._finish_replacing()
            for name in progress(f"Uploading to {self.url}", changed, unit=" files", leave=False):
                self._put(name, _INCOMING + name if name in staged else name)
            if staged:
                self._incoming = {name: self._object(_INCOMING + name) for name in (*staged, _READY)}
                self._system.pipe_file(self._incoming[_READY], b"ready")
                self._finish_replacing()
            for name in sorted(self._known.keys() - set(present), key=_upload_order, reverse=True):
                self._system.rm_file(self._object(name))
                del self._known[name]

    def move(self, name: str) -> None:
        """Uploads one file, and frees its place on the disk."""
        with reaching(self.url):
            self._put(name, name)
        del self._known[name]
        (self.path / name).unlink()

    def _put(self, name: str, target: str) -> None:
        state = self._state(name)  # From before the upload, during which a log may grow.
        if "local" in self._system.protocol or "sftp" in self._system.protocol:  # These have real folders.
            self._system.makedirs(posixpath.dirname(self._object(target)), exist_ok=True)
        self._system.put_file(str(self.path / name), self._object(target))
        self._known[name] = state

    def _finish_replacing(self) -> None:
        """Also for an upload that was killed. The mark goes only once everything is in its place."""
        waiting, self._incoming = self._incoming, {}
        if mark := waiting.pop(_READY, None):
            for name in sorted(waiting, key=_upload_order):
                target = self._objects[name] = self._object(name)
                self._system.cp_file(waiting[name], target)
            self._system.rm_file(mark)
        for leftover in waiting.values():
            self._system.rm_file(leftover)

    def _object(self, name: str) -> str:
        return self._root if name == "." else f"{self._root}/{name}"

    def _state(self, name: str) -> tuple[int, int]:
        status = (self.path / name).stat()
        return status.st_size, status.st_mtime_ns

    def _note(self, name: str) -> None:
        self._known[name] = self._state(name)


def _upload_order(name: str) -> int:
    if name in _OWNER_MARKS:
        return -1
    base = posixpath.basename(name)
    return 1 + _MANIFESTS.index(base) if base in _MANIFESTS else 0


def _is_aside(name: str) -> bool:
    return any(map(storage.is_partial, name.split("/")))


def fetched(path: PathLike, wanted: Wanted = lambda _: True) -> Path:
    """A local path as it is, or the copy of a URL. It lasts until the process ends, since files are read on demand."""
    if not is_url(path):
        return storage.local(path)
    parent = Path(tempfile.mkdtemp(prefix="bert-keras-"))
    atexit.register(_remove_if_own, parent, os.getpid())
    mirror = Mirror(str(path), parent, may_be_glob=True)
    if not mirror.exists():
        raise InputError(f"There is nothing at {quote(str(path), 200)}. Check the address.")
    mirror.fetch(wanted)
    return mirror.pattern


def _remove_if_own(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # And not a forked child
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def mirrored(url: str, may_be_glob: bool = False) -> Iterator[Mirror]:
    """A mirror with its `outline`, for which messages name the URL and not the copy."""
    with tempfile.TemporaryDirectory(prefix="bert-keras-") as parent:
        mirror = Mirror(url, Path(parent).resolve(), may_be_glob)

        def renamed(record: logging.LogRecord) -> bool:
            record.msg, record.args = record.getMessage().replace(str(mirror.path), mirror.url), ()
            return True

        mirror.outline()
        log.logger.addFilter(renamed)
        try:
            yield mirror
        except InputError as error:
            raise type(error)(str(error).replace(str(mirror.path), mirror.url)) from error
        finally:
            log.logger.removeFilter(renamed)


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[Path]:
    """A local path as it is. For a URL, one whose content is uploaded if the block succeeds."""
    if not is_url(path):
        yield storage.local(path)
        return
    with mirrored(str(path)) as mirror:
        yield mirror.path
        mirror.upload()


def to_url_too(export: Callable[Arguments, Path]) -> Callable[Arguments, Path]:
    """Lets an export, which returns its `output` or a folder in it, write to a URL. It then returns a string."""

    @functools.wraps(export)
    def exporting(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Path:
        bound = inspect.signature(export).bind(*arguments, **keywords)
        output = bound.arguments["output"]
        with writing(output) as path:
            bound.arguments["output"] = path
            written = export(*bound.args, **bound.kwargs)
        return result(output, path, "" if written == path else written.name)

    return exporting


def result(given: PathLike, written: Path, inside: str = "") -> Any:
    """What a function that wrote to `given` returns: a path, or for a URL a string."""
    if is_url(given):
        return posixpath.join(str(given), inside).rstrip("/")
    return written / inside
