"""One store's copy in a bucket: a key object, then numbered packs. docs/remote.md describes the format."""

import hashlib
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import zstandard
from msgspec import Struct

from cowfs.errors import CowfsError
from cowfs.remote import sealing
from cowfs.remote.bucket import BadObjectError, Bucket, missing
from cowfs.service.stream import Row
from cowfs.store.folder import FORMAT_VERSION as STORE_FORMAT
from cowfs.store.records import Stat

FORMAT_VERSION = 1
KEY_OBJECT = "key"
_COPY_NAME = re.compile(r"[0-9a-f]{16}-[0-9]{1,9}")
_KEY_LAYOUT = re.compile(rb"cowfs copy ([0-9]{1,9})\n(.*)", re.DOTALL)
_CHECKSUM_SIZE = 32
_LENGTH_SIZE = 4
_FIRST_READ = 64 << 10
_READERS = 8


class WrongKeyError(CowfsError):
    pass


class NewerFormatError(CowfsError):
    pass


class Origin(Struct, array_like=True):
    host: bytes
    store: bytes
    created_ns: int


class _Key(Struct, array_like=True):
    salt: bytes
    cost: int
    sealed_origin: bytes


class BlockRecord(Struct, array_like=True, tag=True, gc=False):
    address: bytes
    chunk: bytes


class HeldRecord(Struct, array_like=True, tag=True, gc=False):
    """A held file as it was after the push's last change: offset, length and chunk of all but its holes."""

    file: int
    stat: Stat
    pieces: list[tuple[int, int, bytes]]


Record = Row | BlockRecord | HeldRecord


class Commit(Struct, array_like=True):
    """Ends a push. The records of a push that has none count for nothing."""

    # The pack that has the commit before this one, or 0.
    previous: int
    record_packs: list[int]
    state: dict[str, Any]
    pushed_ns: int
    store_format: int = STORE_FORMAT


class Header(Struct, array_like=True):
    chunks: list[bytes]
    commit: Commit | None


class Body(Struct, array_like=True):
    chunks: list[bytes]
    records: list[Record]


def chunk_id(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:20]


def copy_names(bucket: Bucket) -> list[str]:
    """A store's later copies come after its earlier ones."""
    return sorted(filter(_COPY_NAME.fullmatch, bucket.folders()), key=lambda name: (name[:16], int(name[17:])))


def _pack_name(number: int) -> str:
    return f"{number:012d}"


def _damaged(bucket: Bucket, copy: str, name: str) -> BadObjectError:
    return BadObjectError(f"the object {copy}/{name} in {bucket.url} is damaged")


class Copy:
    def __init__(self, bucket: Bucket, name: str, seal: sealing.Seal, origin: Origin) -> None:
        self.bucket = bucket
        self.name = name
        self.origin = origin
        self._seal = seal

    @staticmethod
    def create(bucket: Bucket, name: str, passphrase: bytes, origin: Origin) -> "Copy":
        salt = os.urandom(16)
        seal = sealing.Seal(passphrase, salt, sealing.COST)
        key = _Key(salt, sealing.COST, seal.close(msgspec.msgpack.encode(origin), name.encode()))
        data = b"cowfs copy %d\n" % FORMAT_VERSION + msgspec.msgpack.encode(key)
        # The checksum is what tells damage from a wrong passphrase.
        bucket.put(name, KEY_OBJECT, data + hashlib.sha256(data).digest())
        return Copy(bucket, name, seal, origin)

    @staticmethod
    def open(bucket: Bucket, name: str, passphrase: bytes) -> "Copy":
        data = bucket.get(name, KEY_OBJECT)
        parts = _KEY_LAYOUT.fullmatch(data[:-_CHECKSUM_SIZE])
        if parts and int(parts[1]) > FORMAT_VERSION:
            raise NewerFormatError(f"the copy {name} has format {int(parts[1])}, so upgrade cowfs to read it")
        try:
            is_sound = parts and hashlib.sha256(parts[0]).digest() == data[-_CHECKSUM_SIZE:]
            key = msgspec.msgpack.decode(parts[2], type=_Key) if parts and is_sound else None
        except msgspec.DecodeError:
            key = None
        if key is None or not 0 < key.cost <= sealing.MAX_COST:
            raise _damaged(bucket, name, KEY_OBJECT)
        seal = sealing.Seal(passphrase, key.salt, key.cost)
        if (origin := seal.open(key.sealed_origin, name.encode())) is None:
            raise WrongKeyError(f"the passphrase does not open the copy {name}; give the one that it was pushed with")
        return Copy(bucket, name, seal, msgspec.msgpack.decode(origin, type=Origin))

    def pack_sizes(self) -> dict[int, int]:
        objects = self.bucket.objects(self.name)
        return {int(name): size for name, size in objects.items() if re.fullmatch("[0-9]{12}", name)}

    def first_gap(self, sizes: dict[int, int]) -> BadObjectError | None:
        number = next((number for number in range(1, len(sizes) + 1) if number not in sizes), None)
        return None if number is None else missing(self.bucket.url, self.name, _pack_name(number))

    def _place(self, number: int, header_nonce: bytes = b"") -> bytes:
        return f"{self.name}/{_pack_name(number)}".encode() + header_nonce

    def write(self, number: int, header: Header, body: Body) -> int:
        """Returns the pack's size."""
        front = self._seal.close(_squeeze(header), self._place(number))
        back = self._seal.close(_squeeze(body), self._place(number, front[: sealing.NONCE_SIZE]))
        data = len(front).to_bytes(_LENGTH_SIZE, "big") + front + back
        self.bucket.put(self.name, _pack_name(number), data)
        return len(data)

    def _unseal(self, number: int, sealed: bytes, header_nonce: bytes = b"") -> bytes:
        if (data := self._seal.open(sealed, self._place(number, header_nonce))) is None:
            raise _damaged(self.bucket, self.name, _pack_name(number))
        return zstandard.decompress(data)

    def header(self, number: int) -> Header:
        data = self.bucket.get(self.name, _pack_name(number), _FIRST_READ)
        end = _LENGTH_SIZE + int.from_bytes(data[:_LENGTH_SIZE], "big")
        if len(data) == _FIRST_READ < end:
            data = self.bucket.get(self.name, _pack_name(number), end)
        header = msgspec.msgpack.decode(self._unseal(number, data[_LENGTH_SIZE:end]), type=Header)
        if header.commit and header.commit.store_format > STORE_FORMAT:
            raise CowfsError(f"the copy {self.name} was pushed by a newer cowfs; upgrade this one")
        return header

    def headers(self, numbers: Iterable[int]) -> dict[int, Header | BadObjectError]:
        def read(number: int) -> tuple[int, Header | BadObjectError]:
            try:
                return number, self.header(number)
            except BadObjectError as error:
                return number, error

        with ThreadPoolExecutor(_READERS) as pool:
            return dict(pool.map(read, numbers))

    def body(self, number: int) -> Body:
        data = self.bucket.get(self.name, _pack_name(number))
        end = _LENGTH_SIZE + int.from_bytes(data[:_LENGTH_SIZE], "big")
        header_nonce = data[_LENGTH_SIZE : _LENGTH_SIZE + sealing.NONCE_SIZE]
        return msgspec.msgpack.decode(self._unseal(number, data[end:], header_nonce), type=Body)


def _squeeze(part: Header | Body) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(part))
