"""Whether a file on disk is what a target describes."""

import os
import stat

from cowfs.capture.contents import SMALLEST_HOLE, next_data, read_xattrs, small_file_digest
from cowfs.capture.tree import Node
from cowfs.linux import fd_path
from cowfs.rollback.targets import Target
from cowfs.store.blocks import Blocks
from cowfs.store.records import HOLE, Extent, Stat


def extent_is_there(fd: int, extent: Extent, blocks: Blocks) -> bool:
    if extent.block == HOLE:
        return next_data(fd, extent.offset, extent.end) == extent.end
    data = blocks.read(extent)
    if os.pread(fd, extent.length, extent.offset) != data:
        return False
    # Written zeros are not a hole.
    pages = (extent.offset + start for start in range(0, len(data), SMALLEST_HOLE) if not data[start])
    return all(next_data(fd, offset, offset + 1) == offset for offset in pages)


def content_difference(fd: int, target: Target, blocks: Blocks) -> str | None:
    for extent in target.extents:
        if not extent_is_there(fd, extent, blocks):
            return "its holes differ" if extent.block == HOLE else "its contents differ"
    if target.digest and small_file_digest(fd, target.stat.size) != target.digest:
        return "its contents differ"
    return None


def attribute_difference(current: Stat, target: Target) -> str | None:
    wanted = target.stat
    if current.mode != wanted.mode:
        return f"its mode is {stat.filemode(current.mode)}, not {stat.filemode(wanted.mode)}"
    if (current.uid, current.gid) != (wanted.uid, wanted.gid):
        return f"its owner is {current.uid}:{current.gid}, not {wanted.uid}:{wanted.gid}"
    if current.size != wanted.size and not target.is_folder:
        return f"it has {current.size} bytes, not {wanted.size}"
    if current.rdev != wanted.rdev:
        return "it is another device"
    if target.sets_mtime and current.mtime_ns != wanted.mtime_ns:
        return "its modification time differs"
    return None


def difference(node: Node, target: Target, blocks: Blocks, *, contents: bool = True) -> str | None:
    """The first difference, in words."""
    fd, status = node.tree.open(node)
    try:
        if found := attribute_difference(Stat.of(status), target):
            return found
        if target.link_target is not None and os.readlink(b"", dir_fd=fd) != target.link_target:
            return "it points elsewhere"
        if target.xattr_changes or target.replaces_xattrs:
            current = read_xattrs(fd)
            wanted = target.wanted_xattrs(current)
            if current.keys() != wanted.keys() or any(
                value is not None and wanted[name] not in (value, None) for name, value in current.items()
            ):
                return "its extended attributes differ"
        if not (contents and (target.extents or target.digest)):
            return None
        with open(fd_path(fd), "rb", buffering=0) as file:
            return content_difference(file.fileno(), target, blocks)
    finally:
        os.close(fd)
