"""The append-only log that makes a write survive a crash before LMDB has it."""

import os
import struct
from collections.abc import Iterator

import msgspec
from xxhash import xxh3_64_intdigest

Write = tuple[int, bytes, bytes | None]
"""(table, key, value). No value deletes the key."""

_FRAME_HEAD = struct.Struct(">IQ")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Write]).decode


def segment_name(number: int) -> str:
    return f"{number:012d}"


def segment_numbers(folder_fd: int) -> list[int]:
    return sorted(int(name) for name in os.listdir(folder_fd) if name.isdecimal())


class Segment:
    """One log file, open for appending frames."""

    def __init__(self, folder_fd: int, number: int) -> None:
        self.number = number
        self.size = 0
        self._folder_fd = folder_fd
        self._name_is_durable = False
        self._synced_size = 0
        self._fd = os.open(segment_name(number), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=folder_fd)

    def append(self, writes: list[Write]) -> None:
        """Add one frame. After a failure the next frame overwrites the torn one."""
        payload = _encode(writes)
        frame = _FRAME_HEAD.pack(len(payload), xxh3_64_intdigest(payload)) + payload
        written = os.pwrite(self._fd, frame, self.size)
        while written < len(frame):
            written += os.pwrite(self._fd, frame[written:], self.size + written)
        self.size += written

    def sync(self) -> None:
        size = self.size
        if size == self._synced_size:
            return
        os.fdatasync(self._fd)
        if not self._name_is_durable:
            os.fsync(self._folder_fd)
            self._name_is_durable = True
        self._synced_size = size

    def remove(self) -> None:
        os.unlink(segment_name(self.number), dir_fd=self._folder_fd)
        self.close()

    def close(self) -> None:
        os.close(self._fd)


def read_frames(folder_fd: int, number: int) -> Iterator[list[Write] | None]:
    """Yield a segment's frames, then None if bytes follow that are no whole frame."""
    with open(os.open(segment_name(number), os.O_RDONLY, dir_fd=folder_fd), "rb") as file:
        data = memoryview(file.read())
    offset = 0
    while offset + _FRAME_HEAD.size <= len(data):
        length, checksum = _FRAME_HEAD.unpack_from(data, offset)
        start = offset + _FRAME_HEAD.size
        payload = data[start : start + length]
        if len(payload) < length or xxh3_64_intdigest(payload) != checksum:
            break
        yield _decode(payload)
        offset = start + length
    if offset < len(data):
        yield None
