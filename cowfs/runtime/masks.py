"""Keeping a run from the store and from cowfs itself where no volume covers them, and so the daemon cannot."""

import os
from contextlib import suppress

from cowfs import linux
from cowfs.mount_table import mount_id
from cowfs.paths import to_bytes
from cowfs.runtime.channel import Message

# A user namespace may not drop these when it remounts. statvfs and mount give them the same bits.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC


def _open_unless_mounted_on(path: bytes) -> int | None:
    """An earlier run in this namespace has masked a mount point already."""
    fd, folder_fd = os.open(path, os.O_PATH | os.O_NOFOLLOW), os.open(os.path.dirname(path), os.O_PATH)
    is_masked = mount_id(fd) != mount_id(folder_fd) and os.fstatvfs(fd).f_flag & os.ST_RDONLY
    os.close(folder_fd)
    if is_masked:
        os.close(fd)
        return None
    return fd


def _hide(path: bytes) -> None:
    if (fd := _open_unless_mounted_on(path)) is not None:
        os.close(fd)
        linux.mount(b"cowfs-mask", path, b"tmpfs", linux.MS_RDONLY, b"mode=0,size=4k")


def _freeze(path: bytes) -> None:
    if (fd := _open_unless_mounted_on(path)) is None:
        return
    flags = os.fstatvfs(fd).f_flag
    if not flags & os.ST_RDONLY:
        # A mount point cannot be deleted or replaced, which is all that can happen to a symlink.
        tree = linux.clone_mount(fd)
        linux.attach_mount(tree, path)
        read_only = linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY | flags & _LOCKED_FLAGS
        linux.mount(b"none", linux.fd_path(tree), None, read_only)
        os.close(tree)
    os.close(fd)


def apply_masks(masks: Message) -> None:
    """Call it in a namespace that only runs use. Raises OSError if the store cannot be hidden."""
    for path in masks["hidden"]:
        with suppress(FileNotFoundError):
            _hide(to_bytes(path))
    for path in masks["frozen"]:
        with suppress(OSError):
            _freeze(to_bytes(path))
