"""From a copy to a store. The store stays empty until all of it has arrived."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from cowfs.errors import CowfsError
from cowfs.remote.bucket import BadObjectError, Bucket
from cowfs.remote.copies import Body, Commit, Copy, Header, NewerFormatError, WrongKeyError, copy_names
from cowfs.remote.rebuilding import Rebuilder
from cowfs.runtime.channel import Message
from cowfs.store.folder import is_store, lock_store
from cowfs.store.store import Store

_DRAFT = "pulling"


def not_empty(path: str) -> CowfsError:
    return CowfsError(f"the store {path} is not empty, and a pull never merges; give --store a new folder")


def open_copies(bucket: Bucket, wanted: str | None, get_passphrase: Callable[[], bytes]) -> list[Copy]:
    """Those that the passphrase opens."""
    names = [name for name in copy_names(bucket) if wanted in (None, name)]
    if not names:
        which = f"no copy {wanted}; `cowfs pull --list` shows" if wanted else "no copy; check the URL of"
        raise CowfsError(f"{bucket.url} has {which} what was pushed")
    passphrase, copies, failure = get_passphrase(), [], None
    for name in names:
        try:
            copies.append(Copy.open(bucket, name, passphrase))
        except WrongKeyError:
            continue
        except (BadObjectError, NewerFormatError) as error:
            # A push that was killed before its first object can leave an empty folder.
            failure = error if bucket.objects(name) else failure
    # It may be the very copy that is wanted, so another must not be taken for it.
    if failure and copies:
        raise CowfsError(f"{failure}; other copies do open, with --copy: {', '.join(copy.name for copy in copies)}")
    if isinstance(failure, BadObjectError):
        raise CowfsError(f"{failure}, and its copy cannot be opened without it; put it back")
    if not copies:
        raise failure or WrongKeyError(f"the passphrase opens no copy in {bucket.url}; give the one it was pushed with")
    return copies


def last_commit(copy: Copy) -> Commit | None:
    for number in sorted(copy.pack_sizes(), reverse=True):
        with suppress(BadObjectError):
            if commit := copy.header(number).commit:
                return commit
    return None


@contextmanager
def empty_store(path: str) -> Iterator[int]:
    """Lock the store, making it if need be. Settings are no history, so they may be there, and stay."""
    if os.path.isdir(path) and not is_store(path) and set(os.listdir(path)) - {"lost+found"}:
        raise not_empty(path)
    fd = lock_store(path, create=True)
    try:
        with closing(Store(path, fd)) as store:
            if store.journal.last_seq or store.runs.last or store.marks.last or store.steps.last:
                raise not_empty(path)
        yield fd
    finally:
        os.close(fd)


@contextmanager
def _draft(path: str, fd: int) -> Iterator[Store]:
    """A store inside the empty one. If the block succeeds, one rename gives its database to the outer."""
    with ExitStack() as cleanup:
        shutil.rmtree(_DRAFT, dir_fd=fd, ignore_errors=True)
        os.mkdir(_DRAFT, 0o700, dir_fd=fd)
        cleanup.callback(shutil.rmtree, _DRAFT, dir_fd=fd, ignore_errors=True)
        draft_fd = os.open(_DRAFT, os.O_RDONLY | os.O_DIRECTORY, dir_fd=fd)
        cleanup.callback(os.close, draft_fd)
        with closing(Store(path, draft_fd)) as store:
            yield store
        for name in ("log", "db"):
            shutil.rmtree(name, dir_fd=fd)
        os.rename("db", "db", src_dir_fd=draft_fd, dst_dir_fd=fd)
        os.fsync(fd)


class _Pull:
    def __init__(self, copy: Copy, skip_damaged: bool) -> None:
        self._copy = copy
        self._skip_damaged = skip_damaged
        self.problems: list[str] = []

    def _note(self, error: BadObjectError) -> None:
        if not self._skip_damaged:
            raise CowfsError(f"{error}; put it back, or pull what is left with --skip-damaged")
        self.problems.append(str(error))

    def read_headers(self) -> dict[int, Header]:
        headers = {}
        for number, header in self._copy.headers(range(1, max(self._copy.pack_sizes(), default=0) + 1)).items():
            if isinstance(header, BadObjectError):
                self._note(header)
            else:
                headers[number] = header
        return headers

    def load(
        self, headers: dict[int, Header], rebuilder: Rebuilder, advance: Callable[[int, int], None]
    ) -> Commit | None:
        """Apply each push in turn, up to the first that lost records. Returns the last one applied."""
        applied, done = None, 0
        for number, header in headers.items():
            commit = header.commit
            if commit is None:
                continue
            if commit.previous != done or not headers.keys() >= set(commit.record_packs):
                break
            # A push is all or nothing, so when damage is let pass its records are checked before any is used.
            if self._skip_damaged and not all(map(self._body, commit.record_packs)):
                break
            for pack in (pack for pack in range(done + 1, number + 1) if pack in headers):
                body = self._body(pack)
                if body is None and pack in commit.record_packs:
                    raise CowfsError(f"{self.problems[-1]}; try again")
                for chunk in body.chunks if body else ():
                    rebuilder.add_chunk(chunk)
                for record in body.records if body and pack in commit.record_packs else ():
                    rebuilder.add(record)
                advance(pack, max(headers))
            applied, done = commit, number
        else:
            return applied
        self._note(BadObjectError(f"the pushes after object {done} of {self._copy.name} need records that are lost"))
        return applied

    def _body(self, number: int) -> Body | None:
        try:
            return self._copy.body(number)
        except BadObjectError as error:
            self._note(error)
            return None


def pull(
    copy: Copy, path: str, fd: int, *, skip_damaged: bool, advance: Callable[[int, int], None] = lambda *_: None
) -> Message:
    """`fd` comes from `empty_store`."""
    work = _Pull(copy, skip_damaged)
    headers = work.read_headers()
    try:
        with _draft(path, fd) as store:
            rebuilder = Rebuilder(store)
            commit = work.load(headers, rebuilder, advance)
            if commit is None:
                cause = work.problems[0] if work.problems else "its first push never finished"
                raise CowfsError(f"nothing can be pulled from {copy.name}: {cause}; push again, or choose a --copy")
            state = commit.state
            rebuilder.finish(state["horizon"], state["seq"])
    except OSError as error:
        raise CowfsError(f"cannot fill the store {path}: {error.strerror}; check its disk and pull again") from None
    if unread := len(state["retry"]):
        work.problems.append(f"the last push could not read {unread} of the deleted files, and named them")
    return {
        "url": copy.bucket.url,
        "copy": copy.name,
        "store": path,
        "changes": state["seq"] - state["horizon"][0],
        "pushed_ns": commit.pushed_ns,
        "left": [{"path": None, "reason": problem} for problem in work.problems],
    }
