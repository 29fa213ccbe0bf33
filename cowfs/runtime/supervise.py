"""Waiting for the run's command so that, to its caller, it seems to be this very process."""

import os
import resource
import signal
from contextlib import suppress
from typing import NoReturn

from cowfs.runtime.signal_state import CATCHABLE, STOPPING
from cowfs.runtime.witness import Witness

_RELAYED_BY_SUDO = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
    signal.SIGCONT,
    *STOPPING,
}


def exit_status_of(child: int) -> int:
    """Or minus the signal that killed it."""
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _raise_with_default_action(number: int) -> None:
    if number in CATCHABLE:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, [number]))


def _is_overtaken(number: int) -> bool:
    """Stopping and continuing cancel each other, also the witness's copy, and then its answer means nothing."""
    pending = signal.sigpending()
    if number == signal.SIGCONT:
        return not STOPPING.isdisjoint(pending)
    return number in STOPPING and signal.SIGCONT in pending


class Supervisor:
    """`child` is the command, or a sudo that runs it on a terminal of its own. Every signal must be blocked."""

    def __init__(self, child: int, command: int) -> None:
        self._child = child
        self._command = command
        self._witness = Witness(command)

    def wait(self) -> int:
        """Returns the exit status, or minus the signal that killed it."""
        while True:
            pid, status = os.waitpid(self._child, os.WNOHANG | os.WUNTRACED)
            if not pid:
                with suppress(OSError):
                    self._pass_on(signal.sigwaitinfo(CATCHABLE))
            elif os.WIFSTOPPED(status):
                self._witness.wake_us_with(self._child)
                _raise_with_default_action(os.WSTOPSIG(status))
                self._witness.wake_us_with(0)
            else:
                self._witness.dismiss()
                return os.waitstatus_to_exitcode(status)

    def _pass_on(self, received: signal.struct_siginfo) -> None:
        number = received.si_signo
        if number == signal.SIGCHLD and received.si_code > 0:
            return
        is_for_group = self._witness.also_got(received)
        # Ordinary signals merge, so the witness's one copy may stand for several of ours.
        while is_for_group and number < signal.SIGRTMIN and (again := signal.sigtimedwait([number], 0)):
            self._witness.also_got(again)
        if received.si_pid in (os.getpid(), self._child, self._command, self._witness.pid) or _is_overtaken(number):
            return
        if self._child != self._command:
            if not (is_for_group and number in _RELAYED_BY_SUDO):
                os.kill(self._child if number == signal.SIGCONT else self._command, number)
        elif not is_for_group:
            os.kill(self._command, number)
        elif os.getpgrp() == os.getpid() and os.getpgid(self._command) == self._command:
            # The command made its own group, as a shell does. In our place it would have led this one.
            if number == signal.SIGCONT:
                self._pass_terminal()
            os.killpg(self._command, number)

    def _pass_terminal(self) -> None:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                os.tcsetpgrp(terminal.fileno(), self._command)


def exit_like(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _raise_with_default_action(-status)
    os._exit(status if status >= 0 else 128 - status)
