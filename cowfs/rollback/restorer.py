"""Bringing one file's contents and attributes to its target, by recorded changes."""

import os
import stat

from cowfs.capture.actor import Actor
from cowfs.capture.capture import Capture
from cowfs.capture.contents import PAGE, read_xattrs
from cowfs.capture.edits import close_contents
from cowfs.capture.tree import Node
from cowfs.rollback.compare import content_difference, extent_is_there
from cowfs.rollback.targets import Target
from cowfs.store.records import HOLE, Xattrs


class WrongContentsError(Exception):
    """What was read back is not the target."""


def _xattrs_of(node: Node) -> Xattrs:
    fd, _ = node.tree.open(node)
    try:
        return read_xattrs(fd)
    finally:
        os.close(fd)


class Restorer:
    def __init__(self, capture: Capture, actor: Actor) -> None:
        self._edits = capture.edits
        self._creation = capture.creation
        self._blocks = capture.store.blocks
        self._actor = actor

    def make(self, folder: Node, name: bytes, target: Target, file: int) -> None:
        """Make an empty file of the target's type, private until `restore` has filled it."""
        actor, mode = self._actor, target.stat.mode
        if stat.S_ISDIR(mode):
            self._creation.mkdir(actor, folder, name, 0o700, file)
        elif stat.S_ISREG(mode):
            close_contents(*self._creation.create(actor, folder, name, 0o600, file=file))
        elif target.link_target is not None:
            self._creation.symlink(actor, folder, name, target.link_target, file)
        else:
            self._creation.mknod(actor, folder, name, stat.S_IFMT(mode) | 0o600, target.stat.rdev, file)

    def restore(self, node: Node, target: Target) -> None:
        """Sets as much as it may, then raises the first refusal."""
        status, wanted = node.tree.stat(node), target.stat
        rewrites = stat.S_ISREG(wanted.mode) and bool(target.extents or status.st_size != wanted.size)
        reowns = (status.st_uid, status.st_gid) != (wanted.uid, wanted.gid)
        # Writing and chown strip capabilities, so the attributes are read first.
        sets_xattrs = rewrites or reowns or target.xattr_changes or target.replaces_xattrs
        xattrs = target.wanted_xattrs(_xattrs_of(node)) if sets_xattrs else None
        if rewrites:
            self._restore_contents(node, target)
        try:
            if reowns:
                self._edits.chown(self._actor, node, wanted.uid, wanted.gid)
        finally:
            try:
                if xattrs is not None:
                    self._restore_xattrs(node, xattrs)
            finally:
                self._restore_mode_and_time(node, target, node.tree.stat(node) if sets_xattrs else status)

    def _restore_contents(self, node: Node, target: Target) -> None:
        actor, size = self._actor, target.stat.size
        fd = self._edits.open_for_writing(actor, node)
        try:
            # The size first: some filesystems punch no hole past the end, or fill ahead of a growing file.
            if os.fstat(fd).st_size != size:
                self._edits.truncate(actor, node, fd, size)
            for extent in target.extents:
                if extent_is_there(fd, extent, self._blocks):
                    continue
                if extent.block == HOLE:
                    # Only a whole page is freed, and the last one may reach past the end.
                    length = extent.length + (-size % PAGE if extent.end == size else 0)
                    self._edits.punch_hole(actor, node, fd, extent.offset, length)
                    continue
                data, offset = self._blocks.read(extent), extent.offset
                while data:
                    written = self._edits.write(actor, node, fd, offset, data)
                    data, offset = data[written:], offset + written
            # Checked now as well, since the file's own mode may forbid reading it later.
            if found := content_difference(fd, target, self._blocks):
                raise WrongContentsError(found)
        finally:
            close_contents(node, fd)

    def _restore_xattrs(self, node: Node, wanted: Xattrs) -> None:
        current = _xattrs_of(node)
        if current == wanted:
            return
        status = node.tree.stat(node)
        if os.geteuid() != 0 and status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWUSR:
            self._edits.chmod(self._actor, node, status.st_mode | stat.S_IWUSR)
        for name in current.keys() - wanted.keys():
            self._edits.remove_xattr(self._actor, node, name)
        # An ACL can take away the write permission that the others need.
        for name, value in sorted(wanted.items(), key=lambda item: item[0].startswith(b"system.")):
            if value is not None and current.get(name) != value:
                self._edits.set_xattr(self._actor, node, name, value)

    def _restore_mode_and_time(self, node: Node, target: Target, status: os.stat_result) -> None:
        wanted, mode = target.stat, target.stat.mode
        if (status.st_uid, status.st_gid) != (wanted.uid, wanted.gid):
            # The old owner's setuid program must not become ours.
            mode &= ~(stat.S_ISUID | stat.S_ISGID)
        if status.st_mode != mode and not stat.S_ISLNK(mode):
            self._edits.chmod(self._actor, node, mode)
        if target.sets_mtime and status.st_mtime_ns != wanted.mtime_ns:
            self._edits.set_times(self._actor, node, None, wanted.mtime_ns)
