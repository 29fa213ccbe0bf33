"""Writing old files into a folder, as the calling user, and reading each back before it counts."""

import errno
import os
import stat
from contextlib import suppress

from xxhash import xxh3_128

from cowfs import linux
from cowfs.capture.contents import read_pieces, read_xattrs
from cowfs.linux import fd_path
from cowfs.runtime.channel import Message
from cowfs.service.stream import AnyItem, End, OldFile, OldLink, Piece, items_in
from cowfs.store.records import Stat

_TOP = b"top"
# The system gives every new file one of its own.
_LABEL = b"security.selinux"


class _Fingerprint:
    """Of a file's bytes and of where its holes are, however they come cut."""

    def __init__(self) -> None:
        self._bytes, self._holes, self._end = xxh3_128(), xxh3_128(), 0

    def add(self, offset: int, data: bytes) -> None:
        if offset != self._end:
            self._holes.update(b"%d-%d," % (self._end, offset))
        self._bytes.update(data)
        self._end = offset + len(data)

    def result(self) -> tuple[bytes, bytes, int]:
        return self._bytes.digest(), self._holes.digest(), self._end


def _set_attributes(fd: int, old: OldFile, wanted: Stat) -> str | None:
    """Sets as much as it may. Returns the first way in which the result differs."""
    path, mode = fd_path(fd), stat.S_IMODE(wanted.mode)
    try:
        os.chown(path, wanted.uid, wanted.gid)
    except OSError:
        # The old owner's setuid program must not become ours.
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    xattrs = {name: value for name, value in old.xattrs.items() if value is not None}
    # An ACL can take away the write permission that the others need.
    for name in sorted(xattrs, key=lambda name: name.startswith(b"system.")):
        with suppress(OSError):
            os.setxattr(path, name, xattrs[name])
    # Read now, since the mode may forbid it later.
    found = {name: value for name, value in read_xattrs(fd).items() if name != _LABEL or name in xattrs}
    with suppress(OSError):
        if not stat.S_ISLNK(wanted.mode):
            os.chmod(path, mode)
    with suppress(OSError):
        linux.set_times(path, None, wanted.mtime_ns)
    now = Stat.of(os.fstat(fd))
    if (now.uid, now.gid) != (wanted.uid, wanted.gid):
        return f"its owner is {now.uid}:{now.gid}, not {wanted.uid}:{wanted.gid}"
    if now.mode != wanted.mode:
        return f"its mode is {stat.filemode(now.mode)}, not {stat.filemode(wanted.mode)}"
    if now.mtime_ns != wanted.mtime_ns:
        return "its modification time differs"
    if now.rdev != wanted.rdev or (now.size != wanted.size and not stat.S_ISDIR(now.mode)):
        return "its size or device number differs"
    return "its extended attributes differ" if found != xattrs else None


class TreeWriter:
    """Builds in a private folder, so that nobody sees, or swaps a part of, a tree that is not finished."""

    def __init__(self, draft_fd: int) -> None:
        self._draft_fd = draft_fd
        self._folders: list[OldFile] = []
        self._file: OldFile | None = None
        self._fd = -1
        self._fingerprint = _Fingerprint()
        self.written = 0
        # By name, relative to the top.
        self.left: dict[bytes, str] = {}
        for name in read_xattrs(draft_fd).keys() & {b"system.posix_acl_default"}:
            os.removexattr(draft_fd, name)

    def take(self, message: Message) -> None:
        for item in items_in(message):
            try:
                self._apply(item)
            except OSError as error:
                old = item if isinstance(item, OldFile | OldLink) else self._file
                self.left[old.name if old else b""] = f"cannot be written: {error.strerror}"
                self._discard()

    def _apply(self, item: AnyItem) -> None:
        match item:
            case OldFile():
                self._make(item)
            case OldLink():
                at = self._draft_fd
                os.link(_at(item.first_name), _at(item.name), src_dir_fd=at, dst_dir_fd=at, follow_symlinks=False)
                self.written += 1
                if item.first_name in self.left:
                    self.left[item.name] = self.left[item.first_name]
            case Piece() if self._file:
                self._fingerprint.add(item.offset, item.data)
                done = 0
                while done < len(item.data):
                    done += os.pwrite(self._fd, item.data[done:], item.offset + done)
            case End(is_whole=True) if self._file:
                self._finish_file(self._file)
            case End():
                self._discard()

    def _make(self, old: OldFile) -> None:
        name, at = _at(old.name), self._draft_fd
        if old.stat is None or stat.S_ISDIR(old.stat.mode):
            os.mkdir(name, 0o700, dir_fd=at)
            self._folders.append(old)
            self.written += 1
        elif stat.S_ISREG(old.stat.mode):
            self._fd = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=at)
            self._file, self._fingerprint = old, _Fingerprint()
            # The size first: some filesystems fill ahead of a growing file.
            os.ftruncate(self._fd, old.stat.size)
        else:
            if old.link_target is None:
                os.mknod(name, stat.S_IFMT(old.stat.mode) | 0o600, old.stat.rdev, dir_fd=at)
            else:
                os.symlink(old.link_target, name, dir_fd=at)
            self._settle_name(old)
            self.written += 1

    def _finish_file(self, old: OldFile) -> None:
        found = _Fingerprint()
        for offset, _, data in read_pieces(self._fd, 0, os.fstat(self._fd).st_size):
            if data is not None:
                found.add(offset, data)
        if found.result()[1:] != self._fingerprint.result()[1:]:
            self.left[old.name] = "cannot be verified: this filesystem keeps its holes differently"
        elif found.result() != self._fingerprint.result():
            raise OSError(errno.EIO, "it reads back differently")
        self._settle(self._fd, old)
        self._close()
        self.written += 1

    def _settle(self, fd: int, old: OldFile) -> None:
        if old.stat and (difference := _set_attributes(fd, old, old.stat)):
            self.left.setdefault(old.name, f"is not as it was: {difference}")

    def _open(self, name: bytes) -> int:
        return os.open(_at(name), os.O_PATH | os.O_NOFOLLOW, dir_fd=self._draft_fd)

    def _settle_name(self, old: OldFile) -> None:
        fd = self._open(old.name)
        try:
            self._settle(fd, old)
        finally:
            os.close(fd)

    def _close(self) -> None:
        fd, self._fd, self._file = self._fd, -1, None
        if fd >= 0:
            os.close(fd)

    def _discard(self) -> None:
        """Part of a file would pass for the file."""
        if self._file:
            os.unlink(_at(self._file.name), dir_fd=self._draft_fd)
        self._close()

    def deliver(self, folder_fd: int, name: bytes) -> None:
        """Folders get their modes last, the deepest first, and the top only once moved: that needs it writable."""
        if not self.written:
            return
        for old in reversed(self._folders[1:]):
            self._settle_name(old)
        top_fd = self._open(b"")
        try:
            linux.move(self._draft_fd, _TOP, folder_fd, name)
            if self._folders:
                self._settle(top_fd, self._folders[0])
        finally:
            os.close(top_fd)


def _at(name: bytes) -> bytes:
    return os.path.join(_TOP, name) if name else _TOP
