"""Which file each name stood for at a moment. History comes first, so this works with no folder left on disk."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from cowfs.capture.locator import UNKNOWN_FILE
from cowfs.capture.tree import Node
from cowfs.service.timeline import PastFile, Timeline
from cowfs.service.versions import Version
from cowfs.store.records import NO_FILE


class PastNames:
    """Make it without the gate; call its methods while paused."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._rows = timeline.store.files.rows
        # Where files were last seen. It stands in for a folder that cannot be listed.
        self._hints: dict[int, dict[bytes, tuple[int, ...]]] = {}
        for file, row in self._rows.items():
            for folder, name in row.slots:
                names = self._hints.setdefault(folder, {})
                names[name] = (*names.get(name, ()), file)
        with timeline.paused():
            pass
        self._recorded_names = Counter(file for names in timeline.names.values() for file in names.values())
        self.tops = {path: self._likeliest(files) for path, files in self._hints.pop(NO_FILE, {}).items()}

    def _likeliest(self, files: Iterable[int]) -> int:
        """Of files that were all seen under one name, the last that was born by the moment."""
        births = {file: row.identity.birth_ns for file in files if (row := self._rows.get(file)) and row.identity}
        in_time = [file for file, birth_ns in births.items() if birth_ns <= self._timeline.moment_ns]
        return max(in_time) if in_time else min(births, default=NO_FILE)

    def is_folder(self, file: int) -> bool:
        return file in self._hints or file in self._timeline.names

    def _listable(self, folder: PastFile) -> Node | None:
        """A folder that was removed since has only what a rollback or someone outside put there later."""
        return None if folder.file in self._timeline.removed_folders else folder.node

    def names(self, folder: PastFile, path: bytes) -> list[bytes]:
        """Every name that `child` may find."""
        node = self._listable(folder)
        found = {*(node.tree.names(node) if node else ()), *self._timeline.names.get(folder.file, ())}
        found.update(os.path.basename(top) for top in self.tops if os.path.dirname(top) == path != top)
        return sorted(found.union(self._hints.get(folder.file, ())))

    def child(self, folder: PastFile, path: bytes, name: bytes, *, is_sure: bool) -> PastFile | None:
        """None if nothing shows such a name. `path` is the folder's, and `is_sure` whether it knows its names."""
        timeline = self._timeline
        recorded = timeline.names.get(folder.file, {}).get(name) if folder.images else None
        if recorded is not None:
            return None if recorded == NO_FILE else PastFile(timeline, recorded)
        node = self._listable(folder)
        if node and (found := timeline.locator.child(node, name)):
            occupant = PastFile(timeline, timeline.locator.file_id(found[0]), found[0])
            if not occupant.is_born_later and (not occupant.images or occupant.images[0].before):
                return occupant
            occupant.close()
        if is_sure:
            return None
        files = [file for file in self._hints.get(folder.file, {}).get(name, ()) if self._fits(file, folder.file, name)]
        if node:
            # It lost this name unrecorded. Only a change since the moment shows that this was not earlier.
            files = [file for file in files if file in timeline.images]
        file = self._likeliest(files) or (NO_FILE if node else self.tops.get(os.path.join(path, name), NO_FILE))
        if file == NO_FILE:
            return None
        hinted = PastFile(timeline, file)
        hinted.is_hinted = True
        return hinted

    def _fits(self, file: int, folder: int, name: bytes) -> bool:
        """A move from outside leaves a stale hint, so a file gets no more names than it had, the newest first."""
        images, row = self._timeline.images.get(file), self._rows.get(file)
        then = images[0].before if images else None
        if row is None or (images and then is None):
            return False
        count = then.nlink if then and not stat.S_ISDIR(then.mode) else 1
        names = self._timeline.names
        slots = [slot for slot in row.slots if slot[0] != NO_FILE and slot[1] not in names.get(slot[0], ())]
        return (folder, name) in slots[: max(0, count - self._recorded_names[file])]

    def top(self, path: bytes) -> PastFile:
        node = None
        if path not in self.tops:
            with suppress(OSError):
                node = self._timeline.locator.at_path(path)
        file = self._timeline.locator.file_id(node) if node else self.tops.get(path, UNKNOWN_FILE)
        return PastFile(self._timeline, file, node)

    def may_have_moved(self, folder: PastFile, version: Version | None) -> bool:
        """Whether a folder shows a trace of a move from outside, which stamps its ctime alone."""
        row = self._rows.get(folder.file)
        if version is None or version.stat.ctime_ns <= self._timeline.moment_ns:
            return False
        has_other_names = row is not None and sum(slot[0] != NO_FILE for slot in row.slots) > 1
        return has_other_names or version.stat.ctime_ns != version.stat.mtime_ns
