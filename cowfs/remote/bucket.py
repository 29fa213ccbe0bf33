"""Where copies are kept: named objects that are written once, in a folder or behind S3."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from cowfs import linux
from cowfs.errors import CowfsError, UsageError

_DRAFT_PREFIX = ".draft-"


class BadObjectError(CowfsError):
    """An object is missing, or is not what was pushed."""


class Bucket(Protocol):
    url: str

    def folders(self) -> list[str]: ...

    def objects(self, folder: str) -> dict[str, int]:
        """Names and sizes."""

    def get(self, folder: str, name: str, length: int | None = None) -> bytes:
        """The object, or its first `length` bytes."""

    def put(self, folder: str, name: str, data: bytes) -> None:
        """All or nothing, and never over another object."""


def missing(url: str, folder: str, name: str) -> BadObjectError:
    return BadObjectError(f"the object {folder}/{name} is missing from {url}")


def taken(url: str, folder: str, name: str) -> CowfsError:
    return CowfsError(f"another push has just written {folder}/{name} to {url}; let it end, then push again")


def open_bucket(url: str, endpoint: str | None, *, create: bool) -> Bucket:
    if any(re.match(r"\w+://[^/]*@", text) for text in (url, endpoint or "")):
        raise UsageError("a URL must not hold credentials, which every process could see; use an AWS profile")
    if url.startswith("s3://"):
        # Imported late, since it takes longer than most pushes to a folder.
        from cowfs.remote.s3 import S3Bucket

        return S3Bucket(url, endpoint)
    path = url.removeprefix("file://")
    if not path or re.match(r"[A-Za-z][\w+.-]*://", path) or (path != url and not os.path.isabs(path)):
        raise UsageError("the URL must be s3://BUCKET/PREFIX or a folder; give an S3 server's address with --endpoint")
    if endpoint:
        raise UsageError("--endpoint goes with an s3:// URL, not with a folder")
    return FolderBucket(os.path.abspath(path), create=create)


def _sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


class FolderBucket:
    def __init__(self, path: str, *, create: bool) -> None:
        self.url = path
        # Not its parents: a missing one is most often a disk that is not plugged in.
        with self._explained(), suppress(FileExistsError):
            if create:
                os.mkdir(path, 0o700)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CowfsError(f"cannot use {self.url}: {error.strerror}; check the path and its disk") from None

    def folders(self) -> list[str]:
        with self._explained():
            return sorted(entry.name for entry in os.scandir(self.url) if entry.is_dir())

    def objects(self, folder: str) -> dict[str, int]:
        with self._explained():
            entries = os.scandir(os.path.join(self.url, folder))
            return {entry.name: entry.stat().st_size for entry in entries if not entry.name.startswith(_DRAFT_PREFIX)}

    def get(self, folder: str, name: str, length: int | None = None) -> bytes:
        with self._explained():
            try:
                with open(os.path.join(self.url, folder, name), "rb") as file:
                    return file.read(length)
            except FileNotFoundError:
                raise missing(self.url, folder, name) from None

    def put(self, folder: str, name: str, data: bytes) -> None:
        parent = os.path.join(self.url, folder)
        with self._explained():
            with suppress(FileExistsError):
                os.mkdir(parent, 0o700)
                _sync_folder(self.url)
            fd, draft = tempfile.mkstemp(prefix=_DRAFT_PREFIX, dir=parent)
            try:
                with open(fd, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(fd)
                    # Both paths are absolute, so the descriptors are ignored.
                    linux.move(fd, os.fsencode(draft), fd, os.fsencode(os.path.join(parent, name)))
            except FileExistsError:
                raise taken(self.url, folder, name) from None
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft)
            _sync_folder(parent)
