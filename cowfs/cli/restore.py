"""`cowfs restore` and `cowfs cat`"""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from cowfs.cli.arguments import moment_fields
from cowfs.cli.leftovers import exit_status, show_left
from cowfs.cli.output import counted, print_json, say
from cowfs.cli.progress import ProgressLine
from cowfs.cli.when import format_instant
from cowfs.errors import CowfsError, UsageError
from cowfs.paths import is_within, to_bytes, to_text
from cowfs.remote.inside import refuse_inside_a_run
from cowfs.remote.writing import TreeWriter
from cowfs.runtime.address import find_store
from cowfs.runtime.channel import Message
from cowfs.runtime.client import ask
from cowfs.service.stream import End, OldFile, Piece, items_in

_ZEROS = bytes(1 << 20)


def _readings(typed: str) -> list[bytes]:
    """As typed, then through today's symlinks, which may not have been there then."""
    if not typed:
        raise UsageError("the path is empty; give a file or folder")
    path = b"/" + os.path.abspath(os.fsencode(typed)).lstrip(b"/")
    folder, name = os.path.split(path)
    return list(dict.fromkeys([path, os.path.join(os.path.realpath(folder), name), os.path.realpath(path)]))


def _moment_text(report: Message) -> str:
    return format_instant(report["moment_ns"]) + (f" ({report['label']})" if report["label"] else "")


class _Printer:
    def __init__(self) -> None:
        self._position = self._size = 0

    def take(self, message: Message) -> None:
        try:
            for item in items_in(message):
                match item:
                    case OldFile() if item.stat:
                        self._size = item.stat.size
                    case Piece():
                        self._write_at(item.offset, item.data)
                    case End(is_whole=True):
                        self._write_at(self._size, b"")
        except OSError as error:
            # As an OSError it would be taken for a fault of the store.
            raise _OutputError(error) from None

    def _write_at(self, offset: int, data: bytes) -> None:
        while self._position < offset:
            self._position += sys.stdout.buffer.write(_ZEROS[: offset - self._position])
        self._position += sys.stdout.buffer.write(data)


class _OutputError(Exception):
    pass


def _cat(store: str, request: Message) -> int:
    try:
        report = ask(store, request, _Printer().take)
    except _OutputError as error:
        raise error.args[0] from None
    sys.stdout.flush()
    say(f"As of {_moment_text(report)}", sys.stderr)
    show_left(report)
    return exit_status(report)


@contextmanager
def _draft_in(folder: bytes) -> Iterator[tuple[int, int]]:
    """Descriptors of the folder and of a private one in it. What is not used is removed again."""
    with ExitStack() as cleanup:
        with suppress(FileExistsError):
            # Private, since the old files may have relied on a folder above them for that.
            os.mkdir(folder, 0o700)
            cleanup.callback(_remove_if_empty, folder)
        folder_fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        cleanup.callback(os.close, folder_fd)
        name = f".cowfs-restoring-{os.urandom(6).hex()}"
        os.mkdir(name, 0o700, dir_fd=folder_fd)
        cleanup.callback(shutil.rmtree, name, dir_fd=folder_fd, ignore_errors=True)
        draft_fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder_fd)
        cleanup.callback(os.close, draft_fd)
        yield folder_fd, draft_fd


def _remove_if_empty(folder: bytes) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def _destination(store: str, paths: list[bytes], typed: str) -> bytes:
    if not typed:
        raise UsageError("--into is empty; give a folder")
    destination = os.path.join(os.path.realpath(os.fsencode(typed)), os.path.basename(paths[0]) or b"root")
    if is_within(destination, os.fsencode(store)):
        raise UsageError(f"{to_text(destination)} is in the store; choose another --into")
    if any(is_within(destination, path) for path in paths):
        raise UsageError(f"{to_text(destination)} is what is being restored; restore it elsewhere, then move it there")
    if os.path.lexists(destination):
        raise CowfsError(f"{to_text(destination)} exists, and restore overwrites nothing; choose another --into")
    return destination


def _restore(store: str, request: Message, destination: bytes) -> Message:
    folder, name = os.path.split(destination)
    request |= {"into": to_text(folder)}
    # Every refusal comes before anything is made.
    ask(store, request | {"check": True})
    line = ProgressLine()
    with _draft_in(folder) as (folder_fd, draft_fd):
        writer, draft = TreeWriter(draft_fd), os.fstat(draft_fd)

        def take(message: Message) -> None:
            writer.take(message)
            line.show({"phase": f"restored {counted(writer.written, 'path')}", "total": 0})

        try:
            report = ask(store, request | {"output": [draft.st_dev, draft.st_ino]}, take)
        finally:
            line.clear()
        writer.deliver(folder_fd, name)
    top = to_bytes(report["path"])
    for relative, reason in writer.left.items():
        report["left"].append({"path": to_text(os.path.join(top, relative) if relative else top), "reason": reason})
    report["left"].sort(key=lambda item: item["path"])
    written = {"into": to_text(destination) if writer.written else None, "written": writer.written}
    return report | written | {"verified": not report["left"]}


def main(options: argparse.Namespace) -> int:
    refuse_inside_a_run(options.name)
    store, paths = find_store(options.store), _readings(options.path)
    request = {"op": "restore", "paths": [to_text(path) for path in paths]} | moment_fields(options.at)
    if options.name == "cat":
        return _cat(store, request)
    report = _restore(store, request, _destination(store, paths, options.into))
    if options.json:
        print_json(report)
        return exit_status(report)
    say(f"{report['path']} as of {_moment_text(report)}")
    sys.stdout.flush()
    show_left(report)
    wrote = f"{counted(report['written'], 'path')} in {report['into']}" if report["written"] else "nothing written"
    left = len({item["path"] for item in report["left"]})
    say(
        f"Partly done: {wrote}; {counted(left, 'path')} missing or unverified." if left else f"Done: {wrote}; verified."
    )
    return exit_status(report)
