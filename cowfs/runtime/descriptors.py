"""Descriptors that a run inherits. They lead to the real files, so they are opened again through the mount."""

import fcntl
import os
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from cowfs.errors import CowfsError
from cowfs.paths import is_within, to_bytes, to_text
from cowfs.runtime.channel import Message

# Some kernels report the flags that acted only at the first open, and those must not act again.
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_DIRECT | os.O_NOATIME | os.O_PATH
_RIGHTS = {os.O_RDONLY: os.R_OK, os.O_WRONLY: os.W_OK}


class OpenFile(NamedTuple):
    """A regular file or a folder, and the descriptors that share this one opening of it."""

    fds: list[int]
    path: str
    flags: int
    is_folder: bool

    @property
    def has_offset(self) -> bool:
        # A position in a folder means something only to the filesystem that gave it.
        return not self.is_folder and not self.flags & os.O_PATH

    @property
    def rights(self) -> int:
        return os.F_OK if self.flags & os.O_PATH else _RIGHTS.get(self.flags & os.O_ACCMODE, os.R_OK | os.W_OK)


def open_fds() -> list[int]:
    """Includes the one that was used for listing, which is closed by now."""
    return sorted(map(int, os.listdir("/proc/self/fd")))


def inherited_fds() -> list[int]:
    """Whatever Python opens closes on exec, so the rest came from the caller."""
    found = []
    for fd in open_fds():
        with suppress(OSError):
            if os.get_inheritable(fd):
                found.append(fd)
    return found


def close_all_but(kept: Collection[int]) -> None:
    for fd in open_fds():
        if fd not in kept:
            with suppress(OSError):
                os.close(fd)


def blank(fd: int) -> None:
    """Let go of a standard stream, but keep its number taken."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, fd)
    os.close(null)


def _is_shared(file: OpenFile, fd: int) -> bool:
    """Flips a flag that means nothing to a file, and sees if both have it. Containers often deny kcmp."""
    first, flags = file.fds[0], fcntl.fcntl(fd, fcntl.F_GETFL)
    if flags & os.O_PATH or flags != fcntl.fcntl(first, fcntl.F_GETFL):
        return False
    fcntl.fcntl(first, fcntl.F_SETFL, flags ^ os.O_NONBLOCK)
    try:
        return fcntl.fcntl(fd, fcntl.F_GETFL) != flags
    finally:
        fcntl.fcntl(first, fcntl.F_SETFL, flags)


def inherited_files() -> list[OpenFile]:
    """Without those that have no name left, such as a here-document: nobody can miss their contents."""
    files: list[OpenFile] = []
    for fd in inherited_fds():
        try:
            status, path = os.fstat(fd), to_text(os.readlink(b"/proc/self/fd/%d" % fd))
        except OSError:
            continue
        is_folder = stat.S_ISDIR(status.st_mode)
        if not status.st_nlink or not (is_folder or stat.S_ISREG(status.st_mode)):
            continue
        if twin := next((file for file in files if file.path == path and _is_shared(file, fd)), None):
            twin.fds.append(fd)
        else:
            files.append(OpenFile([fd], path, fcntl.fcntl(fd, fcntl.F_GETFL) & _KEPT_FLAGS, is_folder))
    return files


def _bypasses(file: OpenFile, mount: Message) -> bool:
    # From any folder of the outer namespace, a relative path leads to the real files.
    if file.is_folder and mount["mode"] == "private":
        return True
    covered = dict.fromkeys(mount["mounted"], True) | {entry["path"]: False for entry in mount["uncovered"]}
    above = [folder for folder in covered if is_within(to_bytes(file.path), to_bytes(folder))]
    return bool(above) and covered[max(above, key=len)]


def _obstacle(file: OpenFile, mount: Message, may_open: Callable[[bytes, int], bool]) -> str:
    path = to_bytes(file.path)
    if is_within(path, to_bytes(mount["store"])):
        return "it is in the store"
    try:
        named, opened = os.lstat(path), os.fstat(file.fds[0])
    except FileNotFoundError:
        return "that name is gone"
    except OSError as error:
        return str(error.strerror)
    # Under --here the name already leads through the mount, which numbers files in its own way.
    if not os.path.samestat(named, opened) and (mount["mode"] == "private" or named.st_dev == opened.st_dev):
        return "that name is now another file's"
    return "" if may_open(path, file.rights) else "the user may not open it"


def plan_reopening(
    files: list[OpenFile], mount: Message, may_open: Callable[[bytes, int], bool]
) -> tuple[list[OpenFile], list[str]]:
    """The files to open again, and a sentence on each that needs it but cannot be."""
    wanted, gaps = [], []
    for file in files:
        if not _bypasses(file, mount):
            continue
        if obstacle := _obstacle(file, mount, may_open):
            gaps.append(f"changes through descriptor {file.fds[0]} ({file.path}) are not recorded: {obstacle}")
        else:
            wanted.append(file)
    return wanted, gaps


def reopen(file: OpenFile) -> None:
    """Inside the mount, as the run's user."""
    try:
        fd = os.open(to_bytes(file.path), file.flags | os.O_NOFOLLOW * (not file.is_folder))
        if file.has_offset:
            os.lseek(fd, os.lseek(file.fds[0], 0, os.SEEK_CUR), os.SEEK_SET)
    except OSError as error:
        # The run has begun as protected, so it must not go on with the real file.
        raise CowfsError(
            f"cannot open {file.path} (descriptor {file.fds[0]}) inside the mount: {error.strerror}; "
            "close it, or use a pipe"
        ) from None
    for number in file.fds:
        os.dup2(fd, number)
    os.close(fd)


class Reopened:
    """The caller's opening of a file, and the command's."""

    def __init__(self, file: OpenFile, inside_fd: int) -> None:
        self.file = file
        self._inside_fd = inside_fd
        self._start = os.lseek(inside_fd, 0, os.SEEK_CUR)

    def hand_back(self) -> bool:
        """Move the caller on to where the command stopped. False if both wrote, each unaware of the other."""
        outer = self.file.fds[0]
        try:
            theirs, ours = (os.lseek(fd, 0, os.SEEK_CUR) for fd in (outer, self._inside_fd))
            if ours == self._start:
                return True
            os.lseek(outer, ours if theirs == self._start else max(ours, theirs), os.SEEK_SET)
            return theirs == self._start or self.file.rights == os.R_OK or bool(self.file.flags & os.O_APPEND)
        except OSError:
            return True
        finally:
            # Closing fails if the mount has ended.
            with suppress(OSError):
                os.close(self._inside_fd)


class Streams:
    """Lets go of the caller's descriptors, so that the other end notices when the command closes them."""

    def __init__(self, kept: Collection[int]) -> None:
        self._error_pipe: int | None = None
        for fd in inherited_fds():
            if fd in kept or os.isatty(fd):
                continue
            if fd > 2:
                os.close(fd)
            elif fd < 2:
                blank(fd)
            elif stat.S_ISFIFO(os.fstat(fd).st_mode) and os.access("/proc/self/fd/2", os.W_OK):
                # This does not count as a writer, yet can be opened as one for our last words.
                self._error_pipe = os.open("/proc/self/fd/2", os.O_PATH)
                blank(fd)

    def regain_stderr(self) -> None:
        if self._error_pipe is not None:
            with suppress(OSError):
                os.dup2(os.open(f"/proc/self/fd/{self._error_pipe}", os.O_WRONLY | os.O_NONBLOCK), 2)
                os.set_blocking(2, True)
            self._error_pipe = None
