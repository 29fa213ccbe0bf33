"""Live Unix sockets under covered folders. A socket does not work through FUSE, so each is bound back in."""

import os
import stat
from collections.abc import Iterator
from contextlib import closing, suppress

from cowfs.capture.guards import InodeKey
from cowfs.paths import ancestors, is_within
from cowfs.service.context import Site

_ACCEPTS_CONNECTIONS = 0x10000
_DATAGRAM = 2


def _listening_paths() -> set[bytes]:
    paths = set()
    with open("/proc/net/unix", "rb") as table:
        for line in table:
            fields = line.rstrip(b"\n").split(None, 7)
            if len(fields) == 8 and fields[7].startswith(b"/"):
                with suppress(ValueError):
                    if int(fields[3], 16) & _ACCEPTS_CONNECTIONS or int(fields[4], 16) == _DATAGRAM:
                        paths.add(fields[7])
    return paths


def _resolve(path: bytes, site: Site) -> bytes:
    """Follow symlinks such as /var/run, but only outside the volumes, where that cannot reach our own mount."""
    for folder in reversed(ancestors(path)):
        if any(is_within(folder, volume.path) for volume in site.volumes):
            break
        with suppress(OSError):
            target = os.path.join(os.path.dirname(folder), os.readlink(folder))
            return os.path.normpath(target + path[len(folder) :])
    return os.path.normpath(path)


def live_sockets(site: Site) -> Iterator[tuple[bytes, InodeKey, int]]:
    """Yield (path, inode, descriptor) of each. The caller closes the descriptors."""
    paths = [_resolve(path, site) for path in _listening_paths()]
    found = []
    with site.store.gate, closing(site.new_locator()) as locator:
        for path in paths:
            with suppress(OSError):
                node = locator.at_path(path) if any(is_within(path, volume.path) for volume in site.volumes) else None
                if node and stat.S_ISSOCK(node.tree.stat(node).st_mode):
                    found.append((path, node.key, node.tree.open(node)[0]))
    yield from found
