"""The mounts that this process can see."""

import os
import re
from typing import NamedTuple

from cowfs.paths import is_within

_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Mount(NamedTuple):
    id: int
    point: bytes
    fstype: bytes
    source: bytes
    options: frozenset[bytes]


def _unescape(field: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), field)


def read_mounts() -> list[Mount]:
    """Every mount, covered ones too, oldest first."""
    mounts = []
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            fields = line.rstrip(b"\n").split(b" ")
            fstype, source = fields[fields.index(b"-", 6) + 1 :][:2]
            options = frozenset(fields[5].split(b","))
            mounts.append(Mount(int(fields[0]), _unescape(fields[4]), fstype, _unescape(source), options))
    return mounts


def mount_id(fd: int) -> int:
    with open(f"/proc/self/fdinfo/{fd}", "rb") as info:
        return next(int(line.split()[1]) for line in info if line.startswith(b"mnt_id:"))


def mount_of_fd(fd: int, mounts: list[Mount]) -> Mount:
    wanted = mount_id(fd)
    # Inside a chroot the mount of the root folder is not listed.
    return next((mount for mount in mounts if mount.id == wanted), Mount(wanted, b"/", b"", b"", frozenset()))


def mount_of(path: bytes, mounts: list[Mount]) -> Mount:
    fd = os.open(path, os.O_PATH)
    try:
        return mount_of_fd(fd, mounts)
    finally:
        os.close(fd)


def mounts_below(folder: bytes, mounts: list[Mount]) -> list[Mount]:
    """The mounts under `folder` that we can reach and nothing hides, parents first."""
    found = []
    for mount in mounts:
        if mount.point != folder and is_within(mount.point, folder):
            try:
                if mount_of(mount.point, mounts).id == mount.id:
                    found.append(mount)
            except OSError:
                continue
    return sorted(found, key=lambda mount: mount.point)
