"""What `push` and `restore` read from a store: more than fits in an answer, so it flows ahead of one."""

import base64
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct

from cowfs.store.records import Stat, Xattrs

_BATCH_BYTES = 1 << 20
_ITEM_BYTES = 200


class Item(Struct, array_like=True, tag=True, gc=False):
    pass


class Row(Item):
    """A table's key and value, as the store has them."""

    table: int
    key: bytes
    value: bytes


class Block(Item):
    address: bytes
    data: bytes


class HeldFile(Item):
    """Its pieces follow, then an `End`."""

    file: int
    stat: Stat


class OldFile(Item):
    """A name as it was, relative to the path asked for. A regular file's pieces follow, then an `End`."""

    name: bytes
    # None for a folder that is known only by what it held.
    stat: Stat | None
    xattrs: Xattrs
    link_target: bytes | None


class OldLink(Item):
    """Another name of a file that came earlier."""

    name: bytes
    first_name: bytes


class Piece(Item):
    """What no piece holds is a hole."""

    offset: int
    data: bytes


class End(Item):
    is_whole: bool


AnyItem = Row | Block | HeldFile | OldFile | OldLink | Piece | End
_decode = msgspec.msgpack.Decoder(list[AnyItem]).decode


class Outlet:
    """A slow reader blocks the sender, so never send while holding the gate."""

    def __init__(self, emit: Callable[[dict[str, str]], None]) -> None:
        self._emit = emit
        self._items: list[AnyItem] = []
        self._size = 0

    def send(self, item: AnyItem) -> None:
        self._items.append(item)
        self._size += _ITEM_BYTES + (len(item.data) if isinstance(item, Block | Piece) else 0)
        if self._size >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        items, self._items, self._size = self._items, [], 0
        if items:
            self._emit({"items": base64.b64encode(msgspec.msgpack.encode(items)).decode()})


def items_in(message: dict[str, str]) -> Iterator[AnyItem]:
    yield from _decode(base64.b64decode(message["items"]))
