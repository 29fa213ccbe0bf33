"""Short forms of the calls that behaviours make."""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Callable
from pathlib import Path

NOREPLACE, EXCHANGE = 1, 2
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
_AT_FDCWD = -100
_libc = ctypes.CDLL(None, use_errno=True)


def same(found: object, expected: object) -> None:
    assert found == expected, f"{found!r:.300} is not {expected!r:.300}"


def fails(code: str, call: Callable[..., object], *arguments: object) -> None:
    try:
        call(*arguments)
    except OSError as error:
        same(errno.errorcode[error.errno], code)
    else:
        raise AssertionError(f"it worked, instead of giving {code}")


def put(path: str | bytes, data: bytes = b"", mode: int | None = None) -> None:
    with open(path, "wb") as file:
        file.write(data)
    if mode is not None:
        os.chmod(path, mode)


def get(path: str) -> bytes:
    return Path(path).read_bytes()


def mode_of(path: str) -> int:
    return stat.S_IMODE(os.lstat(path).st_mode)


def rename2(path: str, new_path: str, flags: int) -> None:
    if _libc.renameat2(_AT_FDCWD, os.fsencode(path), _AT_FDCWD, os.fsencode(new_path), flags):
        raise OSError(ctypes.get_errno(), "renameat2")


def acl(uid: int, rights: int) -> bytes:
    """All rights for the owner, `rights` for one more user, and none for the rest."""
    nobody = 0xFFFFFFFF
    entries = [(0x01, 7, nobody), (0x02, rights, uid), (0x04, 0, nobody), (0x10, 7, nobody), (0x20, 0, nobody)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
