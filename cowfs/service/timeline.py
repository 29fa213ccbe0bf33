"""Reading files as they were at one moment, while writers go on."""

import os
import stat
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from xxhash import xxh3_128

from cowfs.capture.contents import read_pieces, read_xattrs
from cowfs.capture.locator import UNKNOWN_FILE, Locator
from cowfs.capture.tree import Node
from cowfs.linux import fd_path
from cowfs.rollback.overlay import covers
from cowfs.service.stream import Piece
from cowfs.service.versions import Inode, Version, version_of
from cowfs.store.blocks import DamagedBlockError
from cowfs.store.records import HOLE, Extent, Identity, Image, Stat
from cowfs.store.store import Store

_WINDOW = 1 << 20
_FEW_CHANGES = 64
_SHRUNK = "cannot be produced: it was cut short by a change that history did not see"
_WRONG = "is not as it was: a change that history did not see altered its contents"


class UnavailableError(Exception):
    """Why a file's old contents cannot be had."""


class Timeline:
    """Every change since the moment, by file and by name. The caller holds the upkeep lock."""

    def __init__(self, store: Store, locator: Locator, after_seq: int, moment_ns: int) -> None:
        self.store = store
        self.locator = locator
        self.moment_ns = moment_ns
        self.images: dict[int, list[Image]] = {}
        # What each name that has changed since stood for then.
        self.names: dict[int, dict[bytes, int]] = {}
        self.removed_folders: set[int] = set()
        self._seq = after_seq

    def _catch_up(self) -> None:
        journal = self.store.journal
        first, last = self._seq, journal.last_seq
        if last - first > _FEW_CHANGES:
            changes = (change for _, change in journal.between(first, last))
        else:
            changes = (journal.changes[seq] for seq in range(first + 1, last + 1))
        for change in changes:
            for image in change.images:
                self.images.setdefault(image.file, []).append(image)
                if image.after is None:
                    self.removed_folders.add(image.file)
            for entry in change.entries:
                self.names.setdefault(entry.folder, {}).setdefault(entry.name, entry.before)
        self._seq = last

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside, the disk and this timeline agree. Writers wait, so be brief."""
        self._catch_up()
        with self.store.gate:
            self._catch_up()
            self.locator.trim()
            yield


class PastFile:
    """One file's way back to the moment. Make it while paused, and close it."""

    def __init__(self, timeline: Timeline, file: int, node: Node | None = None) -> None:
        self._timeline = timeline
        self._identity: Identity | None = None
        self._fd = -1
        self.file = file
        self.node: Node | None = None
        self.doubt = ""
        # Found by where it was last seen, not by a recorded name or on the disk.
        self.is_hinted = False
        # A file that is out of reach may still be whole in history.
        with suppress(OSError):
            self._open(node)

    def _open(self, node: Node | None) -> None:
        locator = self._timeline.locator
        row = self._timeline.store.files.rows.get(self.file)
        if node := node or (locator.find(self.file) if row and row.slots else None):
            self._fd, self.node = node.tree.open(node)[0], node
            self._identity = node.tree.identity(node, self._fd)
        elif row and row.held and locator.held_status(row):
            self._fd = os.open(row.held.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=locator.area_fd(row.held.area))

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)

    @property
    def key(self) -> int | Identity | None:
        """The same for every name of the file."""
        return self._identity if self.file == UNKNOWN_FILE else self.file

    @property
    def images(self) -> list[Image]:
        if self.file == UNKNOWN_FILE and self._identity:
            # Its first change may have come since it was opened.
            self.file = self._timeline.store.files.find(self._identity) or UNKNOWN_FILE
        return self._timeline.images.get(self.file, [])

    @property
    def is_born_later(self) -> bool:
        return not self.images and bool(self._identity and self._identity.birth_ns > self._timeline.moment_ns)

    def version(self, *, is_top: bool = False) -> Version | None:
        """Call it while paused."""
        now = None
        if self._fd >= 0:
            status = os.fstat(self._fd)
            target = os.readlink(b"", dir_fd=self._fd) if stat.S_ISLNK(status.st_mode) else None
            now = Inode(Stat.of(status), read_xattrs(self._fd), target)
        return version_of(self.images, now, self._timeline.moment_ns, is_top=is_top)

    def pieces(self, version: Version) -> Iterator[Piece]:
        """The old bytes in order, without holes. Afterwards `doubt` says why they may be wrong."""
        size, digest, position = version.stat.size, xxh3_128(), 0
        self.doubt = version.content_doubt
        parts = version.extents if covers(version.extents, size) else self._parts_with_inode(version)
        try:
            for part in parts:
                if isinstance(part, Extent):
                    if part.block == HOLE:
                        continue
                    part = Piece(part.offset, self._timeline.store.blocks.read(part))
                if version.digest:
                    digest.update(bytes(part.offset - position) + part.data)
                    position = part.offset + len(part.data)
                yield part
        except DamagedBlockError as error:
            raise UnavailableError(f"cannot be produced: {error}") from None
        if version.digest:
            digest.update(bytes(size - position))
            self.doubt = "" if digest.digest() == version.digest else _WRONG

    def _parts_with_inode(self, version: Version) -> Iterator[Extent | Piece]:
        """A window at a time, each judged anew, since a writer moves bytes from the inode into history."""
        offset, size, seen = 0, version.stat.size, None
        try:
            with open(self._open_contents(), "rb", buffering=0) as contents:
                fd = contents.fileno()
                while offset < size:
                    with self._timeline.paused():
                        state = (len(self.images), Stat.of(os.fstat(fd)))
                        if state != seen:
                            version, seen = self._judge_again(version), state
                        parts, offset = _window(fd, version.extents, offset, size)
                        # The gate does not stop a writer outside.
                        if Stat.of(os.fstat(fd)) != state[1]:
                            self._judge_again(version)
                    yield from parts
        except OSError as error:
            raise UnavailableError(f"cannot be read: {error.strerror}") from None

    def _judge_again(self, earlier: Version) -> Version:
        version = self.version()
        if version is None or version.missing or version.stat != earlier.stat:
            raise UnavailableError((version and version.missing) or "was changed from outside as it was read")
        self.doubt = self.doubt or version.content_doubt
        return version

    def _open_contents(self) -> int:
        try:
            return os.open(fd_path(self._fd), os.O_RDONLY | os.O_NOATIME)
        except PermissionError:
            return os.open(fd_path(self._fd), os.O_RDONLY)


def _window(fd: int, extents: Sequence[Extent], offset: int, size: int) -> tuple[list[Extent | Piece], int]:
    """The parts from `offset` on, up to a window's worth of the inode's bytes, and where they end."""
    parts: list[Extent | Piece] = []
    index, room = bisect_right(extents, offset, key=lambda extent: extent.end), _WINDOW
    while offset < size and room > 0:
        if index < len(extents) and extents[index].offset <= offset:
            extent = extents[index]
            parts.append(Extent(offset, extent.end - offset, extent.block, extent.skip + offset - extent.offset))
            offset, index = extent.end, index + 1
            continue
        end = extents[index].offset if index < len(extents) else size
        if os.fstat(fd).st_size < end or (piece := next(read_pieces(fd, offset, end), None)) is None:
            raise UnavailableError(_SHRUNK)
        _, length, data = piece
        if data is not None:
            parts.append(Piece(offset, data))
            room -= length
        offset += length
    return parts, offset
