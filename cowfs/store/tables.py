"""Key-value tables: an intent log and memory in front, LMDB behind.

A synced LMDB commit for each change would cost more than all the rest, and an unsynced one can corrupt the
store on power loss. So a write is one append to the log, and batches are folded into LMDB with a synced commit.
"""

import errno
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any

import lmdb
import lmdb._envid  # lmdb.open would import it, after the daemon has shut imports off

from cowfs.store.intent_log import Segment, Write, read_frames, segment_name, segment_numbers

log = logging.getLogger(__name__)

FOLD_DELAY_S = 1.0
FOLD_AT_BYTES = 8 << 20
STALL_AT_BYTES = 32 << 20
_MAP_SIZES = (1 << 44, 1 << 40, 1 << 36, 1 << 32)
_SCAN_BATCH = 1024
_FOLDED = b"folded"


class Table(IntEnum):
    META = 0
    BLOCKS = 1
    CHANGES = 2
    FILES = 3
    INODES = 4
    RUNS = 5
    STEPS = 6
    TALLIES = 7
    MARKS = 8
    AREAS = 9
    ERAS = 10


Batch = list[dict[bytes, bytes | None]]


def number_key(number: int) -> bytes:
    return number.to_bytes(8, "big")


def key_number(key: bytes) -> int:
    return int.from_bytes(key, "big")


def _empty_batch() -> Batch:
    return [{} for _ in Table]


def _open_environment(store_fd: int) -> lmdb.Environment:
    """Map as much as the address space allows, once: growing a map invalidates its readers."""
    # By descriptor, because the store's path may lead through our own mount.
    path = f"/proc/self/fd/{store_fd}/db"
    engine: dict[str, Any] = {} if os.path.exists(f"{path}/data.mdb") else {"lib_version": 0}
    for map_size in _MAP_SIZES[:-1]:
        with suppress(lmdb.MemoryError, lmdb.InvalidParameterError):
            return lmdb.open(path, map_size=map_size, max_dbs=64, mode=0o700, readahead=False, **engine)
    return lmdb.open(path, map_size=_MAP_SIZES[-1], max_dbs=64, mode=0o700, readahead=False, **engine)


class Tables:
    """Safe to use from several threads. Scans see only what was folded."""

    def __init__(self, store_fd: int) -> None:
        with suppress(FileExistsError):
            os.mkdir("log", 0o700, dir_fd=store_fd)
        self._log_fd = os.open("log", os.O_RDONLY | os.O_DIRECTORY, dir_fd=store_fd)
        self._env = _open_environment(store_fd)
        self._env.reader_check()
        self._dbs = self._open_databases()
        self._fresh = _empty_batch()
        self._folding = _empty_batch()
        self._unlogged: list[Write] = []
        self._lock = threading.Lock()
        self._fold_lock = threading.Lock()
        self._dirty = threading.Event()
        self._urgent = threading.Event()
        self._closing = False
        self._retired: list[Segment] = []
        self._segment = Segment(self._log_fd, self._replay() + 1)
        self._folder = threading.Thread(target=self._fold_in_background, name="fold", daemon=True)
        self._folder.start()

    def _open_databases(self) -> list[lmdb._Database]:
        with self._env.begin(write=True) as txn:
            return [self._env.open_db(table.name.lower().encode(), txn=txn) for table in Table]

    def get(self, table: Table, key: bytes) -> bytes | None:
        with self._lock:
            if key in self._fresh[table]:
                return self._fresh[table][key]
            if key in self._folding[table]:
                return self._folding[table][key]
        with self._env.begin(db=self._dbs[table]) as txn:
            value: bytes | None = txn.get(key)
        return value

    def put(self, table: Table, key: bytes, value: bytes | None) -> None:
        """Write in memory. The write joins the next frame of the log."""
        with self._lock:
            self._fresh[table][key] = value
            self._unlogged.append((table, key, value))

    def put_logged(self, table: Table, key: bytes, value: bytes | None) -> None:
        """Write so that this and every earlier write survive a crash, or raise OSError and drop this one."""
        if self._segment.size > STALL_AT_BYTES:
            self.fold()
        with self._lock:
            self._append([*self._unlogged, (table, key, value)])
            self._fresh[table][key] = value

    def log_earlier_writes(self) -> None:
        """Log what `put` wrote. If the disk refuses, every `put_logged` fails until it is logged."""
        with self._lock, suppress(OSError):
            if self._unlogged:
                self._append(self._unlogged)

    def _append(self, writes: list[Write]) -> None:
        segment = self._segment
        was_empty = not segment.size
        segment.append(writes)
        self._unlogged = []
        if was_empty:
            self._dirty.set()
        if segment.size > FOLD_AT_BYTES:
            self._urgent.set()

    def sync(self) -> None:
        """Make every write so far survive power loss."""
        self.log_earlier_writes()
        with self._fold_lock:
            for segment in (*self._retired, self._segment):
                segment.sync()

    def fold(self) -> None:
        """Move every write so far into LMDB. Raises OSError if the disk has no room; nothing is lost then."""
        with self._fold_lock:
            with self._lock:
                if any(self._fresh):
                    successor = Segment(self._log_fd, self._segment.number + 1)
                    self._retired.append(self._segment)
                    self._segment = successor
                    for folding, fresh in zip(self._folding, self._fresh, strict=True):
                        folding.update(fresh)
                    self._fresh = _empty_batch()
            if not self._retired:
                return
            self._commit(self._folding, self._retired[-1].number)
            self._folding = _empty_batch()
            while self._retired:
                self._retired.pop().remove()

    def _commit(self, batch: Batch, last_segment: int) -> None:
        try:
            with self._env.begin(write=True) as txn:
                for db, writes in zip(self._dbs, batch, strict=True):
                    txn.cursor(db).putmulti(sorted((key, value) for key, value in writes.items() if value is not None))
                    for key in [key for key, value in writes.items() if value is None]:
                        txn.delete(key, db=db)
                txn.put(_FOLDED, number_key(last_segment), db=self._dbs[Table.META])
        except (lmdb.MapFullError, lmdb.DiskError) as error:
            raise OSError(errno.ENOSPC, f"the store is full ({error})") from error
        except lmdb.Error as error:
            raise OSError(errno.EIO, f"the store cannot be written ({error})") from error

    def _fold_in_background(self) -> None:
        while self._dirty.wait() and not self._closing:
            self._urgent.wait(FOLD_DELAY_S)
            self._urgent.clear()
            self._dirty.clear()
            try:
                self.fold()
            except OSError as error:
                log.warning("the intent log stays unfolded: %s", error)
            if self._closing:
                return

    def _replay(self) -> int:
        """Fold what a crash left in the log. Returns the last segment number used."""
        last = key_number(self.get(Table.META, _FOLDED) or b"")
        for number in segment_numbers(self._log_fd):
            if number > last:
                batch = _empty_batch()
                for frame in read_frames(self._log_fd, number):
                    for table, key, value in frame or ():
                        batch[table][key] = value
                if any(batch):
                    self._commit(batch, number)
                    last = number
            os.unlink(segment_name(number), dir_fd=self._log_fd)
        return last

    def scan(self, table: Table, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """Yield rows in key order. Reads in short transactions, since a long one pins old pages."""
        while True:
            with self._env.begin(db=self._dbs[table]) as txn:
                cursor = txn.cursor()
                if not cursor.set_range(start):
                    return
                rows = [row for _, row in zip(range(_SCAN_BATCH), cursor, strict=False)]
            yield from rows
            start = rows[-1][0] + b"\0"

    def last_number(self, table: Table) -> int:
        with self._env.begin(db=self._dbs[table]) as txn:
            cursor = txn.cursor()
            return key_number(cursor.key()) if cursor.last() else 0

    def close(self) -> None:
        self._closing = True
        self._dirty.set()
        self._urgent.set()
        self._folder.join()
        try:
            self.fold()
        except OSError:
            self.sync()
        for segment in (*self._retired, self._segment):
            segment.close()
        self._env.close()
        os.close(self._log_fd)
