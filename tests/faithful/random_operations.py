"""Random calls for the worker, aimed mostly at names that exist, so that most of them do something."""

import os
from collections.abc import Iterator
from pathlib import Path
from random import Random

from tests.faithful.worker.calls import EXCHANGE, NOREPLACE
from tests.faithful.worker.people import ANN, BOB, STRANGERS, TEAM

PEOPLE = ["root", "root", "ann", "ann", "bob"]
NAMES = "abcdef"
# Either side of a page and of a block in the store.
SIZES = [0, 1, 100, 4095, 4096, 4097, 20_000, 65_535, 65_537, 140_000]
# No setuid or setgid: the mount judges a write by who opened the file, and here users share descriptors.
MODES = [0o777, 0o777, 0o666, 0o770, 0o755, 0o644, 0o600, 0o500, 0o200, 0, 0o1777]
OPEN_FLAGS = [os.O_RDWR] * 4 + [os.O_RDONLY, os.O_WRONLY]
MORE_OPEN_FLAGS = [0, 0, 0, os.O_APPEND, os.O_TRUNC, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_NOFOLLOW]

STARTING_TREE = [
    ("root", "chmod", ".", 0o777),
    ("ann", "mkdir", "a"),
    ("ann", "chmod", "a", 0o777),
    ("ann", "save", "a/b", 1, 140_000),
    ("bob", "save", "b", 2, 5000),
    ("bob", "link", "b", "a/c"),
    ("root", "open", 0, "a/b", os.O_RDWR, 0),
    ("root", "open", 1, "b", os.O_RDWR, 0),
]


def operations(random: Random, twin: Path, count: int) -> Iterator[tuple]:
    """Yields (person, operation, *arguments). Make each call before asking for the next."""
    for _ in range(count):
        yield random.choice(PEOPLE), *_operation(random, twin)


def _operation(random: Random, twin: Path) -> tuple:
    pick = random.choice
    paths = sorted(str(path.relative_to(twin)) for path in twin.rglob("*"))
    folders = ["", *(f"{path}/" for path in paths if (twin / path).is_dir())]

    def new() -> str:
        return pick(folders) + pick(NAMES)

    def old() -> str:
        return pick(paths) if paths and random.random() < 0.95 else new()

    slot, seed, size, offset = random.randrange(3), random.randrange(250), pick(SIZES), pick(SIZES)
    key = pick(["user.a", "user.b"])
    weighted = [
        (3, ("mkdir", new(), pick(MODES))),
        (1, ("mkfifo", new())),
        # Only ever downwards, so that nothing outside the folder can be reached.
        (1, ("symlink", old(), new())),
        (5, ("save", pick([new, old])(), seed, size)),
        (3, ("link", old(), new())),
        (5, ("rename", old(), pick([new, old])(), pick([0, 0, 0, NOREPLACE, EXCHANGE]))),
        (3, ("unlink", old())),
        (1, ("rmdir", pick(folders) or old())),
        (2, ("chmod", old(), pick(MODES))),
        (1, ("chown", old(), pick([-1, 0, ANN, BOB]), pick([-1, TEAM, STRANGERS]))),
        (1, ("utime", old(), random.randrange(10**18))),
        (2, ("truncate", old(), size)),
        (1, ("setxattr", old(), key, b"v" * pick([0, 1, 200]), pick([0, os.XATTR_CREATE, os.XATTR_REPLACE]))),
        (1, ("removexattr", old(), key)),
        (1, ("set_acl", old(), pick([False, True]), pick([ANN, BOB]), pick([0, 4, 7]))),
        (1, ("access", old(), pick([os.R_OK, os.W_OK, os.X_OK]))),
        (1, ("stat", old())),
        (1, ("listdir", old())),
        (6, ("open", slot, old(), pick(OPEN_FLAGS) | pick(MORE_OPEN_FLAGS), pick(MODES))),
        (1, ("close", slot)),
        (1, ("fstat", slot)),
        (2, ("read", slot, offset, size)),
        (5, ("write", slot, offset, seed, size)),
        (2, ("ftruncate", slot, size)),
        (1, ("fchmod", slot, pick(MODES))),
        (1, ("fsync", slot)),
        (4, ("poke", slot, offset, seed)),
        (1, ("unmap", slot)),
    ]
    weights, calls = zip(*weighted, strict=True)
    return random.choices(calls, weights)[0]
