"""What no change may touch: the store, and the files that cowfs needs in order to recover."""

import os
from dataclasses import dataclass, field
from enum import IntEnum

from cowfs.paths import ancestors

HOLDING_PREFIX = b".cowfs-held-"

InodeKey = tuple[int, int]
"""(device, inode number)"""


class Guard(IntEnum):
    NONE = 0
    PINNED = 1
    """Cannot be moved or removed."""
    FROZEN = 2
    """Cannot be changed at all, and neither can anything under it."""


def _key(path: bytes) -> InodeKey:
    status = os.lstat(path)
    return status.st_dev, status.st_ino


@dataclass
class Guards:
    """By inode, so that no other path leads round them."""

    hidden: set[InodeKey] = field(default_factory=set)
    levels: dict[InodeKey, Guard] = field(default_factory=dict)

    frozen_paths: set[bytes] = field(default_factory=set)

    def hide(self, path: bytes) -> None:
        self.hidden.add(_key(path))
        self.pin(os.path.dirname(path))

    def freeze(self, path: bytes) -> None:
        self.levels[_key(path)] = Guard.FROZEN
        self.frozen_paths.add(path)
        self.pin(os.path.dirname(path))

    def pin(self, path: bytes) -> None:
        for step in (path, *ancestors(path)):
            self.levels.setdefault(_key(step), Guard.PINNED)
