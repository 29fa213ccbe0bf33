"""A covered folder that lies on one mount."""

import os
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from cowfs.capture.holding import Area
from cowfs.linux import fd_path
from cowfs.mount_table import Mount, mount_of_fd, mounts_below
from cowfs.paths import ancestors


def disk_id(top: bytes) -> int:
    """A filesystem is known by the path of its top, since device numbers change between boots."""
    return xxh3_64_intdigest(top)


@dataclass
class Volume:
    path: bytes
    fd: int
    disk: int
    mount: Mount
    mount_points: frozenset[bytes]
    area: Area | None = None

    @property
    def copies_up(self) -> bool:
        """The first change to a file of a lower layer copies it, which gives it a new identity."""
        return self.mount.fstype == b"overlay"

    def is_in_place(self, *, check_path: bool) -> bool:
        """False once the folder was deleted, moved or mounted over from outside, which takes our mount away."""
        try:
            is_there = os.readlink(fd_path(self.fd)) == self.path
            return is_there and (not check_path or os.path.samestat(os.stat(self.path), os.fstat(self.fd)))
        except OSError:
            return False


def open_volume(path: bytes, mounts: list[Mount]) -> Volume:
    """Open a real, absolute path. Call it before anything of ours is mounted there."""
    fd = os.open(path, os.O_PATH | os.O_DIRECTORY)
    device = os.fstat(fd).st_dev
    top = path
    for folder in ancestors(path):
        if os.stat(folder).st_dev != device:
            break
        top = folder
    below = frozenset(mount.point for mount in mounts_below(path, mounts))
    mount = mount_of_fd(fd, mounts)
    return Volume(path, fd, os.fstatvfs(fd).f_fsid if mount.fstype == b"btrfs" else disk_id(top), mount, below)
