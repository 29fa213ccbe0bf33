"""Asking a store: its daemon if it is mounted, else the store itself."""

import time
from collections.abc import Callable
from contextlib import closing

from cowfs.errors import CowfsError
from cowfs.runtime.address import connect
from cowfs.runtime.channel import Message
from cowfs.store.folder import StoreBusyError

_BUSY_WAIT_S = 30
_BUSY_POLL_S = 0.05


class DaemonLostError(CowfsError):
    """The daemon ended before it answered."""


def _ignore(_: Message) -> None:
    pass


def ask_daemon(store: str, request: Message, on_progress: Callable[[Message], None] = _ignore) -> Message | None:
    """None if no daemon serves the store. Descriptors that came with the answer are under "fds"."""
    channel = connect(store)
    if channel is None:
        return None
    with closing(channel):
        try:
            channel.send(request)
        except ConnectionError:
            return None
        was_accepted = False
        while (message := channel.receive()) is not None:
            was_accepted = True
            if "result" in message:
                result: Message = message["result"]
                return result | {"fds": channel.take_fds()} if channel.fds else result
            if "progress" in message:
                on_progress(message["progress"])
    if not was_accepted:
        # It was just shutting down.
        return None
    raise DaemonLostError(f"the daemon ended before it answered (see {store}/daemon.log); run the command again")


def ask(store: str, request: Message, on_progress: Callable[[Message], None] = _ignore) -> Message:
    deadline = time.monotonic() + _BUSY_WAIT_S
    while (result := ask_daemon(store, request, on_progress)) is None:
        # Imported late: with a daemon to ask, a command needs none of the store's libraries.
        from cowfs.service.dispatch import answer_unmounted

        try:
            return answer_unmounted(store, request, on_progress)
        except StoreBusyError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_BUSY_POLL_S)
    return result
