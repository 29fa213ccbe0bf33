"""What a mounted store does by itself: collect old history, enforce the size limit, and warn before it bites."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from cowfs.errors import CowfsError
from cowfs.service.collecting import collect, is_due
from cowfs.service.context import Site

log = logging.getLogger(__name__)

WARN_FROM = 0.8
_INTERVAL_S = 3600
_REST_S = 0.5
# Upkeep looks again each time this share of the limit has been stored.
_STRIDE = 0.02


def space_warning(site: Site) -> tuple[str, str] | None:
    """(kind, text)"""
    space = site.store.space
    limit, used = site.settings.max_bytes(space.disk_bytes()), space.used_bytes()
    way_out = "drop history with `cowfs gc --before WHEN`"
    if space.is_short or space.free_bytes() < min(space.disk_bytes() // 20, 1 << 30):
        state = "is full, so only deleting and rollback work" if space.is_short else "is nearly full"
        return f"disk {state}", f"the store's disk {state}; deleted files keep their space until you {way_out}"
    was_refused = used + space.refused_bytes > limit
    if used < WARN_FROM * limit and not was_refused:
        return None
    state = "will fail at 100%"
    if was_refused:
        state = "fail" if used >= limit else f"of {space.refused_bytes:,} bytes or more fail"
    text = f"history is at {100 * used // max(limit, 1)}% of max_size, and overwrites {state}"
    return f"limit {was_refused}", f"{text}; {way_out}, or raise the limit with `cowfs config set max_size SIZE`"


class Upkeep:
    def __init__(self, site: Site, notify: Callable[[str], None]) -> None:
        self._site = site
        self._notify = notify
        self._last_warning = ""

    def run(self) -> NoReturn:
        wake = self._site.store.space.needs_upkeep
        while True:
            wake.clear()
            try:
                self.tend()
            except (OSError, CowfsError) as error:
                log.error("upkeep failed: %s", error)
            # A full disk wakes us with every refusal.
            time.sleep(_REST_S)
            wake.wait(_INTERVAL_S)

    def tend(self) -> None:
        site, store = self._site, self._site.store
        try:
            with store.upkeep_lock:
                with suppress(OSError):
                    store.tables.fold()
                if is_due(site):
                    collect(site)
        finally:
            site.apply_size_limit(_STRIDE)
            kind, text = space_warning(site) or ("", "")
            if text and kind != self._last_warning:
                log.warning("%s", text)
                self._notify(text)
            self._last_warning = kind
