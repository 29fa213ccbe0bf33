"""Paths whose changes the user chose not to record."""

import fnmatch
import os
import re

from cowfs.capture.actor import Actor
from cowfs.paths import is_within, to_bytes, to_text
from cowfs.store.store import Store

_MAX_NAMED = 16
# How stale a step's note of its last excluded change may be.
NOTE_INTERVAL_NS = 100_000_000


class Exclusions:
    """A pattern is an absolute path or a bare name, with wildcards. It takes in everything below a match."""

    def __init__(self, store: Store, patterns: list[str]) -> None:
        self._store = store
        self._paths = [[re.compile(fnmatch.translate(part)) for part in p.split("/")] for p in patterns if "/" in p]
        self._names = [re.compile(fnmatch.translate(pattern)) for pattern in patterns if "/" not in pattern]

    def match(self, path: bytes, top: bytes) -> bytes | None:
        """The excluded file or folder that holds `path`. Bare names count only below `top`, the covered folder."""
        parts = to_text(path).split("/")
        for pattern in self._paths:
            if len(pattern) <= len(parts) and all(map(re.Pattern.match, pattern, parts)):
                return to_bytes("/".join(parts[: len(pattern)]))
        for depth in range(top.count(b"/") + 1, len(parts)):
            if any(name.match(parts[depth]) for name in self._names):
                return to_bytes("/".join(parts[: depth + 1]))
        return None

    def note(self, actor: Actor, excluded: bytes) -> None:
        """So that the step shows as partial, and a plan can name what it will not bring back."""
        step, now = self._store.step_in_use(actor.step, actor.run, actor.uid), self._store.clock()
        is_new = not any(is_within(excluded, known) for known in step.excluded)
        if is_new or now - step.excluded_ns > NOTE_INTERVAL_NS:
            if is_new:
                is_full = len(step.excluded) == _MAX_NAMED
                step.excluded.append(os.path.commonpath([step.excluded.pop(), excluded]) if is_full else excluded)
            step.excluded_ns = now
            self._store.steps.put(step.id, step)
