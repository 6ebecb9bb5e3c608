"""How a source's documents differ from those of an index. One with no id of its own is known by its content."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator

from bert_keras.data.documents import Document
from bert_keras.errors import InputError, quote
from bert_keras.search.database import IN_MEMORY, Database, Known
from bert_keras.search.records import Record
from bert_keras.system.reporting import progress

_CONFIRM = "If that is meant, pass --confirm, or confirm=True in Python."


class Difference:
    """`source` is None for a file that the index has not seen. If it `follows` a file, what that has lost goes.

    The file of a source that has `vanished` holds nothing any more. That is found out when another file brings one of
    its documents, as it does after a renaming.
    """

    def __init__(self, stored: Database, source: int | None, follows: bool, vanished: Collection[int]) -> None:
        self._stored, self._source, self._follows, self._vanished = stored, source, follows, set(vanished)
        self.sources = set() if source is None else {source}  # Those of which the given documents are all that is left.
        self.ids: set[str] = set()  # Those that the given documents have.
        self.kept: set[int] = set()  # The numbers of the index's documents that are among the given ones.
        self.newly_held: list[int] = []  # Those of them that this source did not hold before.
        self.released: list[int] = []  # Gone from this source, but held by another.
        self.gone: dict[int, Known] = {}
        self._gone_ids: dict[bytes, deque[str]] = defaultdict(deque)  # By the digest of the text.
        self._new_columns: dict[bytes, frozenset[str]] = {}  # Of the changed documents, by the digest of the text.
        self._repeated: dict[bytes, dict[bytes, list[Known]]] = {}  # By the digests of the text and of the content.
        self._replacing: list[tuple[str, str, set[int]]] = []  # A place, an id, and the sources of the old document.

    def to_store(self, given: Iterable[Document]) -> Iterator[Record]:
        """Yields those that are new or changed. The id is empty for one that has none."""
        for document in progress("Comparing", given, unit=" documents"):
            own_id = (document.id or "").encode(errors="backslashreplace").decode()
            record = Record(own_id, document.text, document.title, document.columns)
            self.ids |= {own_id} if own_id else set()
            known = next(iter(self._stored.known("id", own_id)), None) if own_id else self._equal_to(record)
            holders = self._stored.sources_of(known.number) if known else set()
            if known and known.content_digest == record.content_digest() and known.number not in self.kept:
                self.sources |= holders & self._vanished if self._follows else set()
                self.kept.add(known.number)
                self.newly_held += [] if self._source in holders else [known.number]
                continue
            if known and known.has_own_id:
                self._replacing.append((document.where, own_id, holders))
            self._new_columns[record.text_digest()] = frozenset(record.columns)
            yield record

    def _equal_to(self, record: Record) -> Known | None:
        """Returns a stored copy that no other row has claimed, and if there is one, this source's own."""
        text = record.text_digest()
        if text not in self._repeated:
            found = self._stored.known("text_digest", text)
            if len(found) < 2:
                return next((one for one in found if one.content_digest == record.content_digest()), None)
            self._repeated[text] = defaultdict(list)
            for one in sorted(
                found, key=lambda one: (self._source in self._stored.sources_of(one.number), -one.number)
            ):
                self._repeated[text][one.content_digest].append(one)
        copies = self._repeated[text][record.content_digest()]
        return copies.pop() if copies else None

    def finish(self, is_confirmed: bool) -> None:
        """Call this once all the documents have been seen. It refuses a change that looks like an accident."""
        if not self._follows:
            return
        clashes = [(where, own_id) for where, own_id, holders in self._replacing if self._are_others(holders)]
        if clashes and not is_confirmed:
            where, own_id = clashes[0]
            raise InputError(
                f"{where}: the id {quote(own_id)} is that of a document from another file, which would be replaced, "
                f"as would {len(clashes) - 1:,} more. Nothing was changed. Give them different ids. {_CONFIRM}"
            )
        for source in sorted(self.sources - {IN_MEMORY}):
            held = self._stored.held_by(source)
            lost = sum(self._let_go(number) for number in held if number not in self.kept)
            if lost > max(len(held) / 2, 1) and not is_confirmed:
                raise InputError(
                    f"This would remove or replace {lost:,} of the {len(held):,} documents that came from this source, "
                    f"so nothing was changed. Check that the data is whole. {_CONFIRM}"
                )

    def _are_others(self, holders: set[int]) -> bool:
        """What `add` has written over a document of this source is still this source's to replace."""
        return bool(holders - self.sources - ({IN_MEMORY} if holders & self.sources else set()))

    def _let_go(self, number: int) -> bool:
        """Notes that the source lacks a document as it was. Returns whether its text or one of its columns is lost."""
        (known,) = self._stored.known("number", number)
        if self._stored.sources_of(number) - self.sources:
            self.released.append(number)
        elif number not in self.gone:
            self.gone[number] = known
            if known.id not in self.ids:
                self._gone_ids[known.text_digest].append(known.id)
        columns = self._new_columns.get(known.text_digest)
        return columns is None or not columns >= self._stored.record(number).columns.keys()

    def inherited_id(self, record: Record) -> str | None:
        """A document whose text has stayed, and whose other columns have changed, keeps its id."""
        ids = self._gone_ids.get(record.text_digest())
        return ids.popleft() if ids else None

    def must_make_way(self, known: Known) -> bool:
        """Whether a document only happens to have been numbered with a given one's id, and so is not replaced by it."""
        is_bystander = known.number in self.kept or (self._follows and known.number not in self.gone)
        return is_bystander and not known.has_own_id
