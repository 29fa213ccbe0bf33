"""The order that every mutation follows: record what it destroys, make it, record the result."""

import errno
import os
from collections.abc import Callable
from typing import TypeVar

from cowfs.capture.actor import Actor
from cowfs.capture.contents import read_xattrs, save_range
from cowfs.capture.exclusions import Exclusions
from cowfs.capture.guards import Guard
from cowfs.capture.tree import Node, failure
from cowfs.store.records import NO_FILE, Change, Image, Op, Slot, Stat
from cowfs.store.store import Store

Result = TypeVar("Result")
_FREES_SPACE = (Op.UNLINK, Op.RMDIR)


class Subject:
    """A file that a change is about to touch: its inode, kept open, and its image so far."""

    __slots__ = ("before", "disk_bytes", "fd", "image", "node")

    def __init__(self, node: Node, fd: int, file: int, status: os.stat_result) -> None:
        self.node = node
        self.fd = fd
        self.before = Stat.of(status)
        self.disk_bytes = status.st_blocks * 512
        self.image = Image(file, self.before)

    @property
    def file(self) -> int:
        return self.image.file

    @property
    def has_other_names(self) -> bool:
        """Then no exclusion of one name applies to its contents and attributes."""
        return self.before.nlink > 1 and not self.node.is_folder

    def __enter__(self) -> "Subject":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def observe_result(self) -> bool:
        """Complete the image, and say whether the file changed."""
        self.image.after = Stat.of(os.fstat(self.fd))
        if self.image.xattrs is not None:
            self.image.xattrs_after = read_xattrs(self.fd)
        return self.image.after != self.before or self.image.xattrs_after != self.image.xattrs


class Recorder:
    """The caller holds `store.gate`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.exclusions: Exclusions | None = None

    def excluded(self, actor: Actor, node: Node, path: bytes) -> bytes | None:
        """The excluded file or folder that holds `path`, in the volume of `node`."""
        if self.exclusions is None or actor.restoring:
            return None
        return self.exclusions.match(path, node.tree.volume.path)

    def saves(self, actor: Actor, node: Node) -> bool:
        return actor.saves and (self.exclusions is None or not self.excluded(actor, node, node.path))

    def save(self, actor: Actor, subject: Subject, fd: int, start: int, end: int, *, deleting: bool = False) -> None:
        """Keep the old bytes that a change between these offsets destroys."""
        size = subject.before.size
        if not (self.saves(actor, subject.node) or (actor.saves and subject.has_other_names)):
            subject.image.unsaved = (start, min(end, size))
            return
        at_most = min(min(end, size) - start, subject.disk_bytes)
        self.store.space.admit_saving(at_most, over_limit=actor.restoring or deleting)
        subject.image.extents = save_range(self.store.blocks, fd, start, end, size)

    def subject(self, node: Node) -> Subject:
        """Open a node that is about to change. Use it in a `with`."""
        if node.guard is Guard.FROZEN:
            raise failure(errno.EPERM)
        fd, status = node.tree.open(node)
        try:
            if node.tree.volume.copies_up:
                node.tree.follow_copy_up(node, status)
            return Subject(node, fd, self._file_id(node, fd), status)
        except BaseException:
            os.close(fd)
            raise

    def folder_subject(self, folder: Node) -> Subject:
        """Like `subject`, but it borrows the folder's cached descriptor, so it needs no `with`."""
        if folder.guard is Guard.FROZEN:
            raise failure(errno.EPERM)
        fd = folder.tree.folder_fd(folder)
        return Subject(folder, fd, self._file_id(folder, fd), os.fstat(fd))

    def folder_id(self, folder: Node) -> int:
        unknown = []
        node: Node | None = folder
        while node is not None and node.file == NO_FILE:
            unknown.append(node)
            node = node.parent
        for node in reversed(unknown):
            self._file_id(node, node.tree.folder_fd(node))
        return folder.file

    def _file_id(self, node: Node, fd: int) -> int:
        if node.file != NO_FILE:
            return node.file
        file, _ = self.store.files.identify(node.tree.identity(node, fd), self._slot(node))
        if node.fd >= 0 or node.open_fds:
            node.file = file
        return file

    def _slot(self, node: Node) -> Slot | None:
        if node.parent is None:
            return (NO_FILE, node.name) if node is node.tree.root else None
        try:
            return self.folder_id(node.parent), node.name
        except OSError as error:
            # An open file stays writable after its folder was moved from outside.
            if error.errno == errno.ESTALE:
                return None
            raise

    def perform(
        self,
        actor: Actor,
        change: Change,
        subjects: list[Subject],
        mutate: Callable[[], Result],
        conclude: Callable[[], None] | None = None,
    ) -> Result:
        """`mutate` makes the change, or raises OSError. `conclude` then brings the file rows up to date."""
        journal = self.store.journal
        change.run, change.step, change.uid, change.program = actor.run, actor.step, actor.uid, actor.program
        change.images += [subject.image for subject in subjects]
        if self.exclusions and (excluded := self._wholly_excluded(actor, subjects[0], change)):
            self.exclusions.note(actor, excluded)
            result = mutate()
            self._conclude(subjects, conclude)
            self.store.tables.log_earlier_writes()
            return result
        if actor.restoring:
            self.store.space.with_reserve(lambda: journal.begin(change))
        else:
            if change.op not in _FREES_SPACE:
                self.store.space.admit_change()
            journal.begin(change)
        try:
            result = mutate()
        except OSError:
            # A failed call can still touch a file, which would later look like an outside edit.
            touched = [subject.image for subject in subjects if subject.observe_result()]
            if touched:
                change.images, change.entries, change.held = touched, [], None
                journal.finish(change)
            else:
                journal.cancel()
            raise
        try:
            self._conclude(subjects, conclude)
        finally:
            journal.finish(change)
        return result

    def _wholly_excluded(self, actor: Actor, subject: Subject, change: Change) -> bytes | None:
        """A move across the border is recorded."""
        if subject.has_other_names and not change.entries:
            return None
        node = subject.node
        excluded = self.excluded(actor, node, change.path)
        return excluded if not change.new_path or self.excluded(actor, node, change.new_path) else None

    def _conclude(self, subjects: list[Subject], conclude: Callable[[], None] | None) -> None:
        for subject in subjects:
            subject.observe_result()
            if subject.node.tree.volume.copies_up and not subject.node.is_folder:
                node = subject.node
                node.tree.follow_copy_up(node, os.fstat(subject.fd))
                self.store.files.rebind(subject.file, node.tree.identity(node, subject.fd))
        if conclude:
            conclude()


def update_file_rows(store: Store, change: Change) -> None:
    """Follow a change that was made: the names that files lost and gained, and the inodes held or freed."""
    files = store.files
    for entry in change.entries:
        if entry.before != NO_FILE:
            files.move(entry.before, (entry.folder, entry.name), None)
    for entry in change.entries:
        if entry.after != NO_FILE:
            files.move(entry.after, None, (entry.folder, entry.name))
    for file in removed_files(change):
        after = next(image.after for image in change.images if image.file == file)
        if change.held is not None:
            files.set_held(file, change.held)
        elif after is None or not after.nlink:
            files.release(file)


def removed_files(change: Change) -> set[int]:
    """The file that lost a name without gaining one, if any."""
    return {entry.before for entry in change.entries} - {entry.after for entry in change.entries} - {NO_FILE}
