"""Paths as bytes, and their text form in messages between processes."""

import os


def is_within(path: bytes, folder: bytes) -> bool:
    """Whether the absolute `path` is `folder` or lies under it."""
    return path == folder or path.startswith(folder.rstrip(b"/") + b"/")


def overlaps(path: bytes, other: bytes) -> bool:
    return is_within(path, other) or is_within(other, path)


def parts_below(path: bytes, folder: bytes) -> list[bytes]:
    return [part for part in path[len(folder) :].split(b"/") if part]


def ancestors(path: bytes) -> list[bytes]:
    """The folders above an absolute path, nearest first."""
    found = []
    while path != b"/":
        path = os.path.dirname(path)
        found.append(path)
    return found


def to_text(raw: bytes) -> str:
    """Text that turns back into the same bytes, whatever the locale."""
    return raw.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
