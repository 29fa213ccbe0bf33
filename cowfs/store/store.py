"""One open store."""

import threading
import time
from collections.abc import Callable

import lmdb

from cowfs.errors import CowfsError
from cowfs.store.blocks import Blocks
from cowfs.store.files import Files
from cowfs.store.journal import Journal
from cowfs.store.records import Mark, Run, Step, StepKind
from cowfs.store.rows import Rows
from cowfs.store.tables import Table, Tables


class Store:
    """`fd` comes from `lock_store`, and stays the caller's to close."""

    def __init__(self, path: str, fd: int, clock: Callable[[], int] = time.time_ns) -> None:
        self.path = path
        self.fd = fd
        self.clock = clock
        # Held for each whole change, and for a whole rollback, which is how writers are paused.
        self.gate = threading.RLock()
        try:
            self.tables = Tables(fd)
        except (lmdb.Error, OSError) as error:
            raise CowfsError(
                f"cannot open the store {path}: {error}; check its disk, or give another --store"
            ) from error
        self.blocks = Blocks(self.tables)
        self.files = Files(self.tables)
        self.journal = Journal(self.tables, clock)
        self.runs = Rows(self.tables, Table.RUNS, Run)
        self.steps = Rows(self.tables, Table.STEPS, Step)
        self.marks = Rows(self.tables, Table.MARKS, Mark)
        self.areas = Rows(self.tables, Table.AREAS, bytes)

    def begin_step(self, run: int, kind: StepKind, command: bytes, uid: int, *, outside: bool = False) -> Step:
        with self.gate:
            step = Step(self.steps.new_number(), run, kind, command, uid, self.clock(), self.journal.last_seq, outside)
            self.steps.put(step.id, step)
            return step

    def settle(self) -> int:
        """Make all history so far readable by scans, and return the last sequence number in it."""
        with self.gate:
            last_seq = self.journal.last_seq
        self.tables.fold()
        return last_seq

    def close(self) -> None:
        self.tables.close()
