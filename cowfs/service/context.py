"""What a request is served with."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from cowfs.capture.capture import Capture
from cowfs.capture.guards import Guards
from cowfs.capture.holding import Areas
from cowfs.capture.locator import Locator
from cowfs.capture.recovery import settle_interrupted_change
from cowfs.capture.volume import Volume
from cowfs.rollback.apply import Traces
from cowfs.store.records import NO_RUN
from cowfs.store.store import Store

Message = dict[str, Any]
_PROGRESS_INTERVAL_S = 0.25


class Caller(NamedTuple):
    uid: int
    pid: int = 0
    # Root, or the store's owner. Not so the user who started a root daemon through sudo.
    privileged: bool = True
    inside: bool = False
    run: int = NO_RUN


class Site:
    """An open store and the folders that it covers. The daemon overrides what only a mount can do."""

    def __init__(self, store: Store, volumes: list[Volume], guards: Guards) -> None:
        self.store = store
        self.volumes = volumes
        self.guards = guards
        self.capture = Capture(store)
        self.areas = Areas(store)
        for volume in volumes:
            volume.area = self.areas.for_folder(volume.path, volume.fd)
        locator = self.new_locator()
        try:
            settle_interrupted_change(store, locator)
        finally:
            locator.close()

    def new_locator(self) -> Locator:
        return Locator(self.store, self.areas, self.volumes, self.guards)

    def flush_mapped_writes(self) -> None:
        """Call it without the gate."""

    def refresh(self, traces: Traces) -> None:
        """Call it without the gate."""

    def live_runs(self) -> list[int]:
        return []

    def close(self) -> None:
        self.areas.close()
        self.store.close()


class Progress:
    """Reports from a thread of its own, so that a slow listener never holds up the work."""

    def __init__(self, report: Callable[[Message], None]) -> None:
        self._report = report
        self._state: Message = {}
        self._over = threading.Event()
        self._ticker = threading.Thread(target=self._tick, name="progress", daemon=True)

    def begin(self, phase: str, total: int) -> None:
        is_first = not self._state
        self._state = {"phase": phase, "done": 0, "total": total}
        if is_first:
            self._ticker.start()

    def advance(self) -> None:
        self._state["done"] += 1

    def _tick(self) -> None:
        while not self._over.wait(_PROGRESS_INTERVAL_S):
            try:
                self._report(dict(self._state))
            except OSError:
                return

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        if self._state:
            self._ticker.join()
