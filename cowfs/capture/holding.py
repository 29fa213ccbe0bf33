"""Holding areas, where a deleted file's inode waits: moving it there takes no time and no space."""

import os
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from cowfs.capture.guards import HOLDING_PREFIX
from cowfs.linux import fd_path, set_times
from cowfs.mount_table import mount_id
from cowfs.store.store import Store

STORE_AREA = 0
_STORE_AREA_NAME = b"held"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Area(NamedTuple):
    id: int
    fd: int


def _same_filesystem(fd: int, other_fd: int) -> bool:
    """Whether a rename can lead from one folder to the other."""
    return os.fstat(fd).st_dev == os.fstat(other_fd).st_dev and mount_id(fd) == mount_id(other_fd)


def _keep_mtime(folder_fd: int, before: os.stat_result) -> None:
    with suppress(OSError):
        set_times(fd_path(folder_fd), None, before.st_mtime_ns)


def open_area(host_fd: int, name: bytes, *, create: bool) -> int:
    if create:
        before = os.fstat(host_fd)
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=host_fd)
            _keep_mtime(host_fd, before)
    fd = os.open(name, _FOLDER, dir_fd=host_fd)
    if os.fstat(fd).st_uid != os.geteuid():
        os.close(fd)
        raise PermissionError(f"{name!r} belongs to someone else")
    return fd


class Areas:
    """The holding areas of one store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._name = HOLDING_PREFIX + xxh3_64_hexdigest(os.fsencode(store.path))[:8].encode()
        self._hosts: list[int] = []
        self.paths = dict(store.areas.items())
        self.fds = {STORE_AREA: open_area(store.fd, _STORE_AREA_NAME, create=True)}

    def for_folder(self, path: bytes, folder_fd: int) -> Area | None:
        """An area on the folder's filesystem: in the store, else beside the folder, else in it."""
        if _same_filesystem(folder_fd, self.fds[STORE_AREA]):
            return Area(STORE_AREA, self.fds[STORE_AREA])
        for host_path, relative in ((os.path.dirname(path), b".."), (path, b".")):
            with suppress(OSError):
                host_fd = os.open(relative, os.O_PATH | os.O_DIRECTORY, dir_fd=folder_fd)
                try:
                    if _same_filesystem(host_fd, folder_fd):
                        return self._open_in(host_path, host_fd)
                finally:
                    os.close(host_fd)
        return None

    def _open_in(self, host_path: bytes, host_fd: int) -> Area:
        path = os.path.join(host_path, self._name)
        area = next((area for area, known in self.paths.items() if known == path), None)
        if area is None or area not in self.fds:
            fd = open_area(host_fd, self._name, create=True)
            self._hosts.append(os.dup(host_fd))
            if area is None:
                area = self._store.areas.new_number()
                self._store.areas.put(area, path)
                self.paths[area] = path
            self.fds[area] = fd
        return Area(area, self.fds[area])

    def close(self) -> None:
        """An area that holds nothing leaves no trace."""
        for host_fd in self._hosts:
            before = os.fstat(host_fd)
            with suppress(OSError):
                os.rmdir(self._name, dir_fd=host_fd)
                _keep_mtime(host_fd, before)
            os.close(host_fd)
        for fd in self.fds.values():
            os.close(fd)
