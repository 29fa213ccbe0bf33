"""A small process beside `cowfs run`, for what that cannot do itself.

Nothing in a signal says whether it went to one process or to its group, but only the group's reach the witness.
It also acts while `cowfs run` is stopped, and after it was killed.
"""

import os
import select
import signal
from contextlib import suppress

from cowfs.runtime.channel import Channel
from cowfs.runtime.descriptors import close_all_but
from cowfs.runtime.processes import is_alive, read_proc, read_process

_POLL_S = 0.1


def _is_stopped(pid: int) -> bool:
    return read_proc(pid, "stat").rpartition(b") ")[2][:1] in (b"T", b"t")


def _serve(channel: Channel, front: int) -> None:
    """Returns when `cowfs run` is gone."""
    stopped_child = 0
    while True:
        if stopped_child and not select.select([channel.connection], [], [], _POLL_S)[0]:
            if _is_stopped(front) and not _is_stopped(stopped_child):
                os.kill(front, signal.SIGCONT)
            continue
        if (request := channel.receive()) is None:
            return
        stopped_child = request.get("stopped", stopped_child)
        received = signal.sigtimedwait([request["signal"]], 0) if "signal" in request else None
        channel.send({"sender": received.si_pid if received else None})


def _watch(channel: Channel, front: int, command: int, started: int | None) -> None:
    close_all_but([channel.connection.fileno()])
    os.chdir("/")
    with suppress(ImportError):
        from setproctitle import setproctitle

        # Were `pkill cowfs` to reach us as well, it would pass for a signal to the group.
        setproctitle("signal-witness")
    with suppress(ConnectionError):
        _serve(channel, front)
    if started is not None and is_alive(command, started):
        os.kill(command, signal.SIGKILL)


class Witness:
    """Start it with every signal blocked."""

    def __init__(self, command: int) -> None:
        self._channel, theirs = Channel.pair()
        front, process = os.getpid(), read_process(command)
        self.pid = os.fork()
        if self.pid == 0:
            try:
                _watch(theirs, front, command, process.started if process else None)
            finally:
                os._exit(0)
        theirs.close()

    def _ask(self, **request: int) -> int | None:
        try:
            self._channel.send(request)
            while not select.select([self._channel.connection], [], [], _POLL_S)[0]:
                if _is_stopped(self.pid):
                    os.kill(self.pid, signal.SIGCONT)
            reply = self._channel.receive()
        except OSError:
            return None
        return reply["sender"] if reply else None

    def also_got(self, received: signal.struct_siginfo) -> bool:
        """The kernel signals a group's newest members first, so the witness has its copy by now."""
        return self._ask(signal=received.si_signo) == received.si_pid

    def wake_us_with(self, child: int) -> None:
        """Someone may continue or kill the stopped child alone. 0 ends the watch."""
        self._ask(stopped=child)

    def dismiss(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self._channel.close()
