"""Finding out before a rollback, not halfway, whether the disks have room for it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from cowfs.errors import CowfsError
from cowfs.paths import to_text
from cowfs.rollback.disk import Disk
from cowfs.rollback.plan import Plan
from cowfs.rollback.preflight import bytes_to_save, bytes_to_write
from cowfs.store.space import free_bytes
from cowfs.store.store import Store

_MARGIN = 256 << 10
_ROOM_TO_WORK = 64 << 20


@contextmanager
def room_for(plan: Plan, disk: Disk, store: Store, *, saves: bool) -> Iterator[None]:
    """Raises if there is none. If there is little, the rollback gets the reserve."""
    space, store_device = store.space, os.fstat(store.fd).st_dev
    growth = bytes_to_write(plan, disk, frees_removed=not saves)
    needs = {device: (node.path, size, free_bytes(node.fd)) for device, (node, size) in growth.items()}
    needed = (bytes_to_save(plan, disk) if saves else 0) + needs.get(store_device, (b"", 0, 0))[1]
    needs[store_device] = os.fsencode(store.path), needed, space.free_bytes() + space.reserve_bytes() - _MARGIN
    for path, size, room in needs.values():
        if size > max(room, 0):
            no_redo = ", or add --no-redo to give up what it overwrites and removes" if saves else ""
            raise CowfsError(
                f"the disk of {to_text(path)} has no room for the {size:,} bytes that this needs, so nothing was "
                f"changed; free some space{no_redo}"
            )
    if space.free_bytes() > needed + _ROOM_TO_WORK:
        yield
        return
    space.release_reserve()
    try:
        yield
    finally:
        space.fill_reserve()
