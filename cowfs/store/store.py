"""One open store."""

import threading
import time
from collections.abc import Callable

from cowfs.errors import CowfsError
from cowfs.store.blocks import Blocks
from cowfs.store.files import Files
from cowfs.store.journal import Journal
from cowfs.store.records import Mark, Run, Step, StepKind
from cowfs.store.rows import Rows
from cowfs.store.space import Space
from cowfs.store.tables import Table, Tables


class Store:
    """`fd` comes from `lock_store`, and stays the caller's to close."""

    def __init__(self, path: str, fd: int, clock: Callable[[], int] = time.time_ns) -> None:
        self.path = path
        self.fd = fd
        self.clock = clock
        # Held for each whole change, and for a whole rollback, which is how writers are paused.
        self.gate = threading.RLock()
        # Held by whatever removes history or reads all of it. Take it before the gate.
        self.upkeep_lock = threading.RLock()
        try:
            self.tables = Tables(fd)
            self.space = Space(fd, self.tables)
        except OSError as error:
            raise CowfsError(
                f"cannot open the store {path}: {error.strerror}; check its disk, or give another --store"
            ) from error
        self.blocks = Blocks(self.tables, on_stored=self.space.spend)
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

    def close(self) -> None:
        self.space.close()
        self.tables.close()
