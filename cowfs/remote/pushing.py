"""Adding to a copy what it lacks. All that a push needs to know is in the bucket, so a killed one just runs again."""

import os
import socket
import time
from collections.abc import Callable

from cowfs.errors import CowfsError
from cowfs.remote.bucket import BadObjectError, Bucket
from cowfs.remote.copies import (
    KEY_OBJECT,
    BlockRecord,
    Body,
    Commit,
    Copy,
    Header,
    HeldRecord,
    Origin,
    Record,
    chunk_id,
    copy_names,
)
from cowfs.runtime.channel import Message
from cowfs.service.stream import Block, End, HeldFile, Piece, Row, items_in

PACK_BYTES = 16 << 20
# The index of a smaller pack is not worth a request: sending its chunks again costs no more.
_INDEXED_FROM = 256 << 10
_RECORD_BYTES = 50

Ask = Callable[[Message, Callable[[Message], None]], Message]


class _Writer:
    """Gathers chunks and records into packs."""

    def __init__(self, copy: Copy) -> None:
        self.copy = copy
        self.commit: Commit | None = None
        self.sent_bytes = self.sent_packs = 0
        self._commit_pack = self._last_pack = 0
        self._known: set[bytes] = set()
        self._chunks: dict[bytes, bytes] = {}
        self._records: list[Record] = []
        self._record_packs: list[int] = []
        self._chunk_bytes = self._record_bytes = 0
        self._held: HeldRecord | None = None

    def take_stock(self) -> None:
        """Find the last commit, and the chunks that are there already, those of a killed push too."""
        sizes = self.copy.pack_sizes()
        if gap := self.copy.first_gap(sizes):
            raise gap
        self._last_pack = len(sizes)
        headers = self.copy.headers(number for number, size in sizes.items() if size >= _INDEXED_FROM)
        for number in range(self._last_pack, 0, -1):
            header = headers.get(number) or (None if self.commit else self.copy.header(number))
            if isinstance(header, BadObjectError):
                raise header
            if header:
                self._known.update(header.chunks)
                if header.commit and not self.commit:
                    self.commit, self._commit_pack = header.commit, number

    def take(self, message: Message) -> None:
        for item in items_in(message):
            match item:
                case Row():
                    self._add_record(item, len(item.value))
                case Block():
                    self._add_record(BlockRecord(item.address, self._add_chunk(item.data)), 0)
                case HeldFile():
                    self._held = HeldRecord(item.file, item.stat, [])
                case Piece() if self._held:
                    self._held.pieces.append((item.offset, len(item.data), self._add_chunk(item.data)))
                case End(is_whole=True) if self._held:
                    self._add_record(self._held, _RECORD_BYTES * len(self._held.pieces))

    def _add_chunk(self, data: bytes) -> bytes:
        chunk = chunk_id(data)
        if chunk not in self._known:
            self._known.add(chunk)
            self._chunks[chunk] = data
            self._chunk_bytes += len(data) + _RECORD_BYTES
            if self._chunk_bytes >= PACK_BYTES:
                # Without records, so that losing this pack costs only the files that it has bytes of.
                self._write([], None)
        return chunk

    def _add_record(self, record: Record, size: int) -> None:
        self._records.append(record)
        self._record_bytes += size + _RECORD_BYTES
        if self._record_bytes >= PACK_BYTES:
            self._write_records(None)

    def _write_records(self, commit: Commit | None) -> None:
        self._write(self._records, commit)
        self._record_packs.append(self._last_pack)
        self._records, self._record_bytes = [], 0

    def _write(self, records: list[Record], commit: Commit | None) -> None:
        if not self.sent_packs:
            # The copy may have vanished while we followed, and packs are nothing without their key.
            self.copy.bucket.get(self.copy.name, KEY_OBJECT)
        header, body = Header(list(self._chunks), commit), Body(list(self._chunks.values()), records)
        self.sent_bytes += self.copy.write(self._last_pack + 1, header, body)
        self.sent_packs += 1
        self._last_pack += 1
        self._chunks, self._chunk_bytes = {}, 0

    def finish(self, state: Message) -> None:
        if self.commit is None or state != self.commit.state:
            commit = Commit(self._commit_pack, [*self._record_packs, self._last_pack + 1], state, time.time_ns())
            self._write_records(commit)
            self.commit, self._commit_pack = commit, self._last_pack
        # With the same state, whatever came was a held file that still cannot be read.
        self._records, self._record_packs, self._record_bytes = [], [], 0


class Pusher:
    """`get_passphrase` is told whether a typing mistake would go unnoticed."""

    def __init__(
        self, bucket: Bucket, store: str, store_id: str, ask: Ask, get_passphrase: Callable[[bool], bytes]
    ) -> None:
        self._bucket = bucket
        self._store = store
        self._store_id = store_id
        self._ask = ask
        self._get_passphrase = get_passphrase
        self._passphrase = b""
        self._writer: _Writer | None = None

    def _open(self, *, fresh: bool) -> _Writer:
        own = [name for name in copy_names(self._bucket) if name.startswith(self._store_id)]
        self._passphrase = self._passphrase or self._get_passphrase(fresh or not own)
        # A push that was killed before its first object can leave an empty folder.
        if own and not self._bucket.objects(own[-1]):
            name = own[-1]
        elif fresh or not own:
            name = f"{self._store_id}-{int(own[-1].partition('-')[2]) + 1 if own else 1}"
        else:
            try:
                writer = _Writer(Copy.open(self._bucket, own[-1], self._passphrase))
                writer.take_stock()
            except BadObjectError as error:
                raise CowfsError(f"{error}; put it back, or start a new copy with --fresh") from None
            return writer
        origin = Origin(os.fsencode(socket.gethostname()), os.fsencode(self._store), time.time_ns())
        return _Writer(Copy.create(self._bucket, name, self._passphrase, origin))

    def push(self, *, fresh: bool = False, on_progress: Callable[[int], None] = lambda _: None) -> Message:
        # After a failure, only the bucket knows what arrived.
        kept, self._writer = self._writer, None
        writer = kept if kept and not fresh else self._open(fresh=fresh)
        writer.sent_bytes = writer.sent_packs = 0

        def take(message: Message) -> None:
            writer.take(message)
            on_progress(writer.sent_bytes)

        result = self._ask({"op": "export", "state": writer.commit.state if writer.commit else None}, take)
        if "break" in result:
            note = f"{result['break']}, so this began a new copy; {writer.copy.name} stays as it is"
            return self.push(fresh=True, on_progress=on_progress) | {"notes": [note]}
        writer.finish(result["state"])
        self._writer = writer
        return {
            "url": self._bucket.url,
            "copy": writer.copy.name,
            "changes": result["changes"],
            "last_change": result["state"]["seq"],
            "objects": writer.sent_packs,
            "bytes": writer.sent_bytes,
            "left": result["left"],
            "notes": [],
        }
