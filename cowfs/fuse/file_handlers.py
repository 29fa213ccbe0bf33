"""Requests about open files."""

import errno
import os
from typing import TYPE_CHECKING

import trio

from cowfs.capture.actor import Actor
from cowfs.capture.edits import close_contents, open_contents
from cowfs.capture.tree import Node, failure
from cowfs.fuse.inodes import Inode
from cowfs.fuse.requests import Handlers, handler

if TYPE_CHECKING:
    from pyfuse3 import EntryAttributes, FileInfo, RequestContext

_MODE_AND_APPEND = os.O_ACCMODE | os.O_APPEND
_ONLY_APPENDS = os.O_WRONLY | os.O_APPEND


class Handle:
    """One open, numbered by its descriptor. The kernel names no caller for a write, so it is the opener's."""

    __slots__ = ("flags", "has_written", "inode", "opener")

    def __init__(self, inode: Inode, flags: int, opener: Actor | None) -> None:
        self.inode = inode
        self.flags = flags
        self.opener = opener
        self.has_written = False


class FileHandlers(Handlers):
    handles: dict[int, Handle]

    @handler
    def open(self, number: int, flags: int, context: "RequestContext") -> "FileInfo":
        inode = self.inodes.by_number[number]
        node = inode.node
        if node.open_fds:
            self._check_still_named(node)
        if flags & os.O_ACCMODE == os.O_RDONLY and not flags & os.O_TRUNC:
            return self._opened(inode, open_contents(node, os.O_RDONLY), flags, None)
        actor = self.actor(context)
        appends = os.O_APPEND if flags & _MODE_AND_APPEND == _ONLY_APPENDS else 0
        fd = self.capture.edits.open_for_writing(actor, node, appends)
        try:
            if flags & os.O_TRUNC:
                self.capture.edits.truncate(actor, node, fd, 0)
        except BaseException:
            close_contents(node, fd)
            raise
        return self._opened(inode, fd, flags, actor)

    def _check_still_named(self, node: Node) -> None:
        """An outside save may have replaced the file. ESTALE makes the kernel look the name up again."""
        folder, name = node.parent, node.name
        if folder is None:
            return
        try:
            status = os.lstat(name, dir_fd=self.tree.folder_fd(folder))
            if (status.st_dev, status.st_ino) == node.key:
                return
        except OSError:
            pass
        self.tree.drop_name(node, folder, name, node.open_fds[0])
        raise failure(errno.ESTALE)

    def _opened(self, inode: Inode, fd: int, flags: int, opener: Actor | None) -> "FileInfo":
        status = os.fstat(fd)
        version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        is_unchanged, inode.cached_version = version == inode.cached_version, version
        if status.st_size != inode.told_size and not flags & os.O_TRUNC:
            # Dropping only the attributes takes no lock in the kernel, so it is safe inside a request.
            self.binding.invalidate_inode(inode.number, attr_only=True)
        self.handles[fd] = Handle(inode, flags, opener)
        info: FileInfo = self.binding.FileInfo(fh=fd, keep_cache=is_unchanged)
        return info

    @handler
    def create(
        self, parent: int, name: bytes, mode: int, flags: int, context: "RequestContext"
    ) -> tuple["FileInfo", "EntryAttributes"]:
        actor = self.actor(context)
        try:
            node, fd = self.capture.creation.create(actor, self.node(parent), name, mode)
        except FileExistsError:
            # Made from outside a moment ago. The kernel must look again, and check permission on that file.
            raise failure(errno.EEXIST if flags & os.O_EXCL else errno.ESTALE) from None
        inode = self.inodes.acquire(node)
        attributes = self.inodes.attributes(inode, os.fstat(fd))
        return self._opened(inode, fd, flags, actor), attributes

    @handler
    def read(self, fd: int, offset: int, size: int) -> bytes:
        return os.pread(fd, size, offset)

    @handler
    def write(self, fd: int, offset: int, data: bytes) -> int:
        handle = self.handles[fd]
        inode = handle.inode
        if handle.opener is None:
            raise failure(errno.EBADF)
        # The kernel's idea of the end may be stale, but a mapped page comes back on an append handle too.
        appends = handle.flags & _MODE_AND_APPEND == _ONLY_APPENDS or (
            handle.flags & os.O_APPEND and offset >= inode.told_size
        )
        written = self.capture.edits.write(
            handle.opener, inode.node, fd, None if appends else offset, data, first=not handle.has_written
        )
        handle.has_written = True
        inode.told_size = max(inode.told_size, offset + written)
        return written

    @handler
    def release(self, fd: int) -> None:
        close_contents(self.handles.pop(fd).inode.node, fd)

    async def fsync(self, fd: int, only_data: bool) -> None:
        await self.sync_with_history(fd, only_data)

    async def sync_with_history(self, fd: int, only_data: bool) -> None:
        """The old bytes become durable before the new ones."""

        def sync() -> None:
            self.capture.store.tables.sync()
            (os.fdatasync if only_data else os.fsync)(fd)

        self.scheduler.hand_over()
        try:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(sync)
        except Exception as error:
            raise self.refusal(error) from None
