"""Waiting for the run's command so that, to its caller, it seems to be this very process."""

import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
    signal.SIGCONT,
}


def run_and_wait(become_command: Callable[[], NoReturn]) -> int:
    """Returns the exit status, or minus the signal that killed it."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    watched = _FORWARDED | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    child = os.fork()
    if child == 0:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        become_command()
    while True:
        received = signal.sigwaitinfo(watched)
        if received.si_signo != signal.SIGCHLD:
            # The terminal signals the whole group, so the command has its own copy. A hang-up reaches only
            # the session's leader.
            from_terminal = received.si_code > 0 and not (
                received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
            )
            if not from_terminal and received.si_pid != child:
                with suppress(OSError):
                    os.kill(child, received.si_signo)
            continue
        pid, status = os.waitpid(child, os.WNOHANG | os.WUNTRACED)
        if pid and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if pid and os.WSTOPSIG(status) != signal.SIGSTOP:
            os.kill(os.getpid(), signal.SIGTSTP)


def exit_like(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)
