"""`purge`: erasing old contents from history, by path or by the text that they hold."""

import os
import stat
from collections.abc import Iterable
from contextlib import closing, suppress

from cowfs.capture.locator import Locator
from cowfs.errors import CowfsError
from cowfs.paths import is_within, to_bytes, to_text
from cowfs.service.collecting import collect, survey_areas
from cowfs.service.context import Caller, Message, Site
from cowfs.store.blocks import Blocks, DamagedBlockError
from cowfs.store.records import HOLE, Change, Image
from cowfs.store.store import Store

_READ_SIZE = 1 << 20
_HIDDEN = b"***"


def _stream_holds(chunks: Iterable[bytes], text: bytes) -> bool:
    tail = b""
    for chunk in chunks:
        if text in tail + chunk:
            return True
        tail = (tail + chunk)[-len(text) :]
    return False


def _image_holds(blocks: Blocks, image: Image, text: bytes) -> bool:
    values = [*(image.xattrs or {}).values(), *(image.xattrs_after or {}).values()]
    try:
        chunks = (blocks.read(extent) for extent in image.extents if extent.block != HOLE)
        return any(text in value for value in values if value) or _stream_holds(chunks, text)
    except DamagedBlockError:
        return False


def _held_file_holds(area_fd: int, name: bytes, text: bytes) -> bool:
    try:
        if not stat.S_ISREG(os.lstat(name, dir_fd=area_fd).st_mode):
            return False
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=area_fd), "rb") as file:
            return _stream_holds(iter(lambda: file.read(_READ_SIZE), b""), text)
    except FileNotFoundError:
        return False
    except PermissionError:
        raise CowfsError("a deleted file cannot be read, so it cannot be searched; purge by path") from None


def _subjects(change: Change) -> list[Image]:
    """Without the folders that the change happened in."""
    folders = {entry.folder for entry in change.entries}
    return [image for image in change.images if image.file not in folders]


def _find(site: Site, locator: Locator, paths: list[bytes], text: bytes) -> dict[int, bytes]:
    """The files to purge, each with a path that it had."""
    store, found = site.store, {}
    for _, change in store.journal.between(store.journal.horizon.seq, store.journal.last_seq):
        places = [place for place in (change.path, change.new_path) if place]
        is_named = any(is_within(place, path) for place in places for path in paths)
        for image in _subjects(change):
            if image.file in found:
                continue
            held = store.files.rows[image.file].held if text and change.held else None
            is_in_held = held and _held_file_holds(locator.area_fd(held.area), held.name, text)
            if is_named or is_in_held or (text and _image_holds(store.blocks, image, text)):
                found[image.file] = places[-1]
    return found


def _erase(image: Image, text: bytes) -> None:
    image.unsaved |= bool(image.extents)
    image.extents, image.digest = (), None
    for xattrs in (image.xattrs, image.xattrs_after) if text else ():
        for name, value in (xattrs or {}).items():
            if xattrs and value and text in value:
                xattrs[name] = None


def _erase_commands(store: Store, text: bytes) -> int:
    count = 0
    for step in store.steps.values():
        if text in step.command:
            step.command, count = step.command.replace(text, _HIDDEN), count + 1
            store.steps.put(step.id, step)
    for run in store.runs.values():
        if any(text in argument for argument in run.command):
            run.command = [argument.replace(text, _HIDDEN) for argument in run.command]
            store.runs.put(run.id, run)
    return count


def serve_purge(site: Site, request: Message, caller: Caller) -> Message:
    caller.require_owner("purge")
    store, text = site.store, to_bytes(request.get("text") or "")
    paths = [to_bytes(path) for path in request["paths"]]
    with store.upkeep_lock, closing(site.new_locator()) as locator:
        with store.gate:
            files = _find(site, locator, paths, text)
            report: Message = {"paths": sorted(set(map(to_text, files.values()))), "commands": 0, "warnings": []}
            if request.get("dry_run"):
                commands = sum(text in step.command for step in store.steps.values()) if text else 0
                return report | {"commands": commands, "applied": False}
            for seq, change in store.journal.between(store.journal.horizon.seq, store.journal.last_seq):
                if images := [image for image in change.images if image.file in files]:
                    for image in images:
                        _erase(image, text)
                    store.journal.changes.put_logged(seq, change)
            for file in files:
                row = store.files.rows[file]
                status = locator.held_status(row)
                if status and stat.S_ISREG(status.st_mode):
                    locator.drop_held(file, row)
            report["commands"] = _erase_commands(store, text) if text else 0
        for stray in survey_areas(site, locator)[1] if text else ():
            with suppress(FileNotFoundError):
                if _held_file_holds(locator.area_fd(stray.area), stray.name, text):
                    os.unlink(stray.name, dir_fd=locator.area_fd(stray.area))
        # Rewriting the store is what really erases the bytes.
        report["warnings"] = collect(site, store.journal.horizon.seq, compact=True)["warnings"]
    return report | {"applied": True}
