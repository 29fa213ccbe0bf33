"""The store's folder: creating it, checking its format, and the lock that gives it one user at a time."""

import fcntl
import os
import stat
import time

from cowfs.errors import CowfsError

FORMAT_VERSION = 1
_FORMAT_FILE = "format"
_FORMAT_PREFIX = "cowfs store "
_LOCK_POLL_S = 0.02


class StoreBusyError(CowfsError):
    """Another process has the store open."""


def is_store(path: str) -> bool:
    return os.path.isfile(os.path.join(path, _FORMAT_FILE))


def lock_store(path: str, *, create: bool, wait_s: float = 0) -> int:
    """Return a descriptor of the store's folder. It holds the lock until its last copy is closed."""
    try:
        if create:
            os.makedirs(path, 0o700, exist_ok=True)
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        raise CowfsError(f"there is no store at {path}; run `cowfs mount PATH` first, or give --store") from None
    except OSError as error:
        way_out = "use sudo" if isinstance(error, PermissionError) and os.path.isdir(path) else "fix the path"
        raise CowfsError(f"cannot open the store {path}: {error.strerror}; {way_out} or give --store") from None
    try:
        _lock(fd, path, wait_s)
        if create and not set(os.listdir(fd)) - {"lost+found", _FORMAT_FILE + ".new"}:
            _initialise(fd)
        _check(fd, path)
    except OSError as error:
        os.close(fd)
        raise CowfsError(f"cannot use {path} as the store: {error.strerror}; give another --store") from None
    except BaseException:
        os.close(fd)
        raise
    return fd


def _lock(fd: int, path: str, wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    while True:
        try:
            return fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise StoreBusyError(
                    f"another cowfs command is using the store {path}; try again when it ends"
                ) from None
            time.sleep(_LOCK_POLL_S)


def _initialise(fd: int) -> None:
    if os.fstat(fd).st_uid != os.geteuid():
        os.fchown(fd, os.geteuid(), os.getegid())
    os.fchmod(fd, 0o700)
    draft = os.open(_FORMAT_FILE + ".new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600, dir_fd=fd)
    with open(draft, "w") as file:
        file.write(f"{_FORMAT_PREFIX}{FORMAT_VERSION}\n")
        file.flush()
        os.fsync(draft)
    os.rename(_FORMAT_FILE + ".new", _FORMAT_FILE, src_dir_fd=fd, dst_dir_fd=fd)
    os.fsync(fd)


def _check(fd: int, path: str) -> None:
    try:
        with open(os.open(_FORMAT_FILE, os.O_RDONLY, dir_fd=fd), errors="replace") as file:
            line = file.readline(100).strip()
    except FileNotFoundError:
        line = ""
    version = line.removeprefix(_FORMAT_PREFIX)
    if version == line or not version.isdecimal():
        raise CowfsError(f"{path} is not a cowfs store; give --store an existing store or, to mount, an empty folder")
    if int(version) > FORMAT_VERSION:
        raise CowfsError(f"the store {path} has format {version}, which is newer than this cowfs; upgrade cowfs")
    status = os.fstat(fd)
    if status.st_uid != os.geteuid():
        # Its owner could have written any history, and would be able to read what we add.
        raise CowfsError(f"the store {path} belongs to user {status.st_uid}; run as that user, or give another --store")
    if stat.S_IMODE(status.st_mode) & 0o077:
        os.fchmod(fd, 0o700)
