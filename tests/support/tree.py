"""Compare directory trees. This is the judge of every rollback, so it shares no code with cowfs."""

import errno
import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

AnyPath = str | bytes | os.PathLike[str]
Snapshot = dict[bytes, dict[str, Any]]

ROOT = b"."
MAX_LINES = 30
TYPES = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
    stat.S_IFSOCK: "socket",
    stat.S_IFCHR: "character device",
    stat.S_IFBLK: "block device",
}


def snapshot(root: AnyPath, ignore: Iterable[AnyPath] = ()) -> Snapshot:
    """Describe everything under `root`, keyed by relative path; `root` itself is b".".

    `ignore` holds glob patterns. Each is tried on an entry's relative path and on its bare name, and a
    folder that matches is left out with all it holds. Access times, change times and inode numbers are
    never recorded, since nothing can restore them.
    """
    top = os.fsencode(root)
    patterns = [os.fsencode(pattern) for pattern in ignore]
    tree: Snapshot = {}
    names_of_inode = defaultdict(list)
    pending = [ROOT]
    while pending:
        relative = pending.pop()
        path = os.path.join(top, relative)
        info = os.lstat(path)
        tree[relative] = _describe(path, info)
        if not stat.S_ISDIR(info.st_mode):
            names_of_inode[info.st_dev, info.st_ino].append(relative)
            continue
        for name in os.listdir(path):
            child = name if relative == ROOT else relative + b"/" + name
            if not any(fnmatchcase(child, p) or fnmatchcase(name, p) for p in patterns):
                pending.append(child)
    for names in names_of_inode.values():
        group = tuple(sorted(names))
        for name in names:
            tree[name]["link_group"] = group
    return tree


def differences(before: Snapshot, after: Snapshot) -> list[str]:
    """One line for each way in which two snapshots differ."""
    lines = []
    for path in sorted(before.keys() | after.keys()):
        shown = repr(path)[2:-1]
        old, new = before.get(path), after.get(path)
        if new is None:
            lines.append(f"{shown}: missing {before[path]['type']}")
        elif old is None:
            lines.append(f"{shown}: extra {new['type']}")
        elif old != new:
            fields = ["type"] if old["type"] != new["type"] else old
            lines += [f"{shown}: {f} was {old[f]}, is {new[f]}" for f in fields if old[f] != new[f]]
    return lines


def assert_same(before: Snapshot, after: Snapshot) -> None:
    __tracebackhide__ = True
    lines = differences(before, after)
    if lines:
        more = [f"... and {len(lines) - MAX_LINES} more"] if len(lines) > MAX_LINES else []
        raise AssertionError("\n  ".join(["the trees differ:", *lines[:MAX_LINES], *more]))


def _describe(path: bytes, info: os.stat_result) -> dict[str, Any]:
    kind = TYPES[stat.S_IFMT(info.st_mode)]
    entry = {
        "type": kind,
        "mode": f"{stat.S_IMODE(info.st_mode):04o}",
        "uid": info.st_uid,
        "gid": info.st_gid,
        "mtime_ns": info.st_mtime_ns,
        "xattrs": _xattrs(path),
    }
    # A folder's size and link count say how the filesystem lays it out, not what it holds.
    if kind != "folder":
        entry |= {"size": info.st_size, "links": info.st_nlink, "rdev": info.st_rdev}
    if kind == "symlink":
        entry["target"] = os.readlink(path)
    if kind == "file":
        with open(path, "rb", buffering=0) as file:
            entry["content"] = hashlib.file_digest(file, "sha256").hexdigest()
            entry["holes"] = _holes(file.fileno(), info.st_size)
    return entry


def _xattrs(path: bytes) -> dict[bytes, bytes]:
    """Extended attributes, which include the ACLs as system.posix_acl_*."""
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {os.fsencode(name): os.getxattr(path, name, follow_symlinks=False) for name in sorted(names)}


def _holes(fd: int, size: int) -> list[tuple[int, int]]:
    holes = []
    position = 0
    while position < size and (start := os.lseek(fd, position, os.SEEK_HOLE)) < size:
        try:
            position = os.lseek(fd, start, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            position = size
        holes.append((start, position))
    return holes
