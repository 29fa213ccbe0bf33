"""A program that changes a folder at random, whatever fails: crash_load.py FOLDER SEED WRITERS [CHANGES]

With no count it goes on until its input ends. It uses whole paths, so it finds each new mount by itself.
"""

import ctypes
import mmap
import os
import select
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from random import Random

NAMES = "abcdef"
SIZES = (1, 100, 4095, 4096, 4097, 9000, 65536, 70000, 200_000)
AT_FDCWD, RENAME_EXCHANGE = -100, 2
libc = ctypes.CDLL(None)


def write(path: str, flags: int, offset: int, data: bytes, *, sync: bool = False) -> None:
    fd = os.open(path, os.O_WRONLY | flags, 0o644)
    try:
        os.pwrite(fd, data, offset)
        if sync:
            os.fsync(fd)
    finally:
        os.close(fd)


def write_mapped(path: str, data: bytes) -> None:
    with open(path, "r+b") as file, suppress(ValueError), mmap.mmap(file.fileno(), 0) as mapping:
        # By a system call, which fails where a plain store would raise SIGBUS.
        reader, writer = os.pipe()
        try:
            os.write(writer, data[:4096])
            os.readv(reader, [mapping])
        finally:
            os.close(reader)
            os.close(writer)


def save(path: str, data: bytes) -> None:
    write(path + "~", os.O_CREAT | os.O_TRUNC, 0, data)
    os.rename(path + "~", path)


def change(root: str, random: Random) -> None:
    def folder() -> str:
        return os.path.join(root, *random.choices("xyz", k=random.choice((0, 1, 1, 2))))

    old, new = (os.path.join(folder(), random.choice(NAMES)) for _ in range(2))
    data, offset = random.randbytes(random.choice(SIZES)), random.choice((0, *SIZES))
    choices: tuple[Callable[[], object], ...] = (
        lambda: write(old, os.O_CREAT | os.O_TRUNC, 0, data),
        lambda: write(old, os.O_CREAT, offset, data),
        lambda: write(old, 0, offset, data, sync=random.random() < 0.1),
        lambda: write(old, os.O_APPEND, 0, data),
        lambda: write_mapped(old, data),
        lambda: save(old, data),
        lambda: os.truncate(old, offset),
        lambda: os.unlink(old),
        lambda: os.rename(old, new),
        lambda: os.link(old, new, follow_symlinks=False),
        lambda: os.symlink("nowhere/" + random.choice(NAMES), old),
        lambda: libc.renameat2(AT_FDCWD, old.encode(), AT_FDCWD, new.encode(), RENAME_EXCHANGE),
        lambda: os.makedirs(folder()),
        lambda: os.rename(folder() + "/x", folder() + "/y"),
        lambda: shutil.rmtree(folder() + "/z"),
        lambda: os.chmod(old, random.choice((0o600, 0o644, 0o755))),
        lambda: os.utime(old, ns=(0, random.randrange(10**18))),
        lambda: os.setxattr(old, "user.note", data[:20]),
        lambda: os.removexattr(old, "user.note"),
    )
    random.choice(choices)()


def main(root: str, seed: str, writers: str, changes: str = "") -> None:
    for writer in range(int(writers)):
        if os.fork() == 0:
            random = Random(f"{seed}/{writer}")
            for _ in range(int(changes)) if changes else count():
                if not changes and select.select([0], [], [], 0)[0]:
                    break
                try:
                    change(root, random)
                except OSError as error:
                    if "connect" in str(error):
                        time.sleep(0.002)
            os._exit(0)
    print("started", flush=True)
    sys.exit(any([os.wait()[1] for _ in range(int(writers))]))  # noqa: C419


if __name__ == "__main__":
    main(*sys.argv[1:])
