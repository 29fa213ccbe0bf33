"""The operations that the state machine draws from, with results that can be compared between two folders."""

import errno
import mmap
import os
import stat
import zlib

from .calls import ACCESS_ACL, DEFAULT_ACL, acl, rename2

# Later times are the clock's, which differ between the two folders.
_LAST_CHOSEN_TIME = 10**18
_NO_DESCRIPTOR = 1 << 30


def _summary(status: os.stat_result) -> tuple[object, ...]:
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    mtime = status.st_mtime_ns if status.st_mtime_ns <= _LAST_CHOSEN_TIME else "recent"
    return stat.filemode(status.st_mode), status.st_uid, status.st_gid, status.st_nlink, size, mtime


def _digest(data: bytes) -> tuple[int, int]:
    return len(data), zlib.crc32(data)


def _pattern(seed: int, length: int) -> bytes:
    return (bytes(range(seed, 251)) * length)[:length] if length < 251 else _pattern(seed, 250) * (length // 250)


def describe(top: str) -> dict[str, tuple[object, ...]]:
    """Everything under a folder, as this process sees it."""
    tree, first_names = {}, {}
    paths = [os.path.join(folder, name) for folder, folders, files in os.walk(top) for name in folders + files]
    for path in sorted(paths):
        status, name = os.lstat(path), os.path.relpath(path, top)
        contents = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                contents = _digest(file.read())
        keys = os.listxattr(path, follow_symlinks=False)
        xattrs = {key: os.getxattr(path, key, follow_symlinks=False) for key in keys}
        tree[name] = (*_summary(status), contents, xattrs, first_names.setdefault(status.st_ino, name))
    return tree


class Side:
    """The descriptors and mappings of one folder, which is the working directory."""

    def __init__(self) -> None:
        self._fds: dict[int, int] = {}
        self._maps: dict[int, mmap.mmap] = {}

    def attempt(self, operation: str, *arguments: object) -> object:
        try:
            return getattr(self, operation)(*arguments)
        except OSError as error:
            return errno.errorcode[error.errno]

    mkdir, rmdir, unlink, symlink = map(staticmethod, (os.mkdir, os.rmdir, os.unlink, os.symlink))
    mkfifo, chmod, chown, truncate = map(staticmethod, (os.mkfifo, os.chmod, os.lchown, os.truncate))
    setxattr, removexattr, access, rename = map(staticmethod, (os.setxattr, os.removexattr, os.access, rename2))

    def link(self, path, new_path):
        os.link(path, new_path, src_dir_fd=-100, follow_symlinks=False)

    def stat(self, path):
        return _summary(os.lstat(path))

    def listdir(self, path):
        return sorted(os.listdir(path))

    def utime(self, path, time_ns):
        # A mapped write moves the time when it arrives, which on the mount is later. So the two never mix.
        for slot in list(self._maps):
            self.unmap(slot)
        os.utime(path, ns=(time_ns, time_ns), follow_symlinks=False)

    def set_acl(self, path, is_default, uid, rights):
        os.setxattr(path, DEFAULT_ACL if is_default else ACCESS_ACL, acl(uid, rights))

    def open(self, slot, path, flags, mode):
        fd = os.open(path, flags | os.O_NONBLOCK, mode)
        if stat.S_ISFIFO(os.fstat(fd).st_mode):
            return os.close(fd)
        self.close(slot)
        self._fds[slot] = fd
        return self.fstat(slot)

    def save(self, path, seed, length):
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o666)
        try:
            # Not write, which a FIFO would take without telling the mount to move its times.
            return os.pwrite(fd, _pattern(seed, length), 0)
        finally:
            os.close(fd)

    def close(self, slot):
        if slot in self._fds:
            os.close(self._fds.pop(slot))

    def close_all(self):
        for slot in {*self._fds, *self._maps}:
            self.close(slot)
            self.unmap(slot)

    def _fd(self, slot):
        """Any slot leads to an open descriptor, if there is one."""
        return self._fds.get(slot, next(iter(self._fds.values()), _NO_DESCRIPTOR))

    def fstat(self, slot):
        return _summary(os.fstat(self._fd(slot)))

    def read(self, slot, offset, length):
        return _digest(os.pread(self._fd(slot), length, offset))

    def write(self, slot, offset, seed, length):
        return os.pwrite(self._fd(slot), _pattern(seed, length), offset)

    def ftruncate(self, slot, size):
        os.ftruncate(self._fd(slot), size)

    def fchmod(self, slot, mode):
        os.fchmod(self._fd(slot), mode)

    def fsync(self, slot):
        os.fsync(self._fd(slot))

    def unmap(self, slot):
        if slot in self._maps:
            self._maps.pop(slot).close()

    def poke(self, slot, offset, seed):
        """Write through a shared mapping, which stays. Gives what was there."""
        if slot not in self._maps:
            status = os.fstat(self._fd(slot))
            if not (stat.S_ISREG(status.st_mode) and status.st_size and status.st_mtime_ns > _LAST_CHOSEN_TIME):
                return None
            self._maps[slot] = mmap.mmap(self._fd(slot), 0)
        mapping = self._maps[slot]
        # Touching a page beyond the file's end would kill us.
        size = min(len(mapping), mapping.size())
        if not size:
            return None
        before = _digest(mapping[:size])
        mapping[offset % size] = seed
        return before
