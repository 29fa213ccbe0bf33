"""Becoming the run's command. Also a program, for the user who needs sudo to enter root's namespace."""

import errno
import os
import signal
import sys
from typing import NoReturn

from cowfs.errors import CowfsError
from cowfs.runtime.client import ask_daemon
from cowfs.runtime.namespace import Namespace
from cowfs.runtime.processes import tag_self

EXIT_NOT_EXECUTABLE = 126
EXIT_NOT_FOUND = 127


def original_environment(pid: int) -> dict[bytes, bytes]:
    """As the process was given it: Python adds to os.environ."""
    with open(f"/proc/{pid}/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, equals, value in entries if name and equals}


def enter_mount(store: str, cwd: str, *, private: bool) -> None:
    if private:
        reply = ask_daemon(store, {"op": "namespace"})
        if reply is None or "fds" not in reply:
            raise CowfsError("the mount ended before the run began; try again")
        try:
            Namespace(*reply["fds"]).enter()
        except OSError as error:
            raise CowfsError(f"cannot enter the namespace: {error.strerror}; run this where you mounted") from None
    # By path, or the working folder would stay on the real files, and changes to it would go unrecorded.
    try:
        os.chdir(cwd)
    except OSError as error:
        raise CowfsError(f"cannot enter {cwd} inside the mount: {error.strerror}; cd to another folder") from None


def become(uid: int, gid: int, groups: list[int]) -> None:
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def execute(command: list[str], environment: dict[bytes, bytes]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        try:
            os.execvpe(command[0], command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script with no #! line, which a shell would run too.
            os.execve("/bin/sh", ["sh", "-c", '"$0" "$@"', *command], environment)
    except (OSError, ValueError) as error:
        is_missing = not isinstance(error, OSError) or isinstance(error, FileNotFoundError)
        cause = "command not found; check its name and PATH" if is_missing else f"{error}; check that it is a program"
        print(f"cowfs: {command[0]!r}: {cause}", file=sys.stderr, flush=True)
        os._exit(EXIT_NOT_FOUND if is_missing else EXIT_NOT_EXECUTABLE)


def main() -> NoReturn:
    """Under sudo: enter, then be the caller again. The command is read from /proc, to stay out of sudo's log."""
    store, run, front, length, exports_store = sys.argv[1], *map(int, sys.argv[2:6])
    try:
        with open(f"/proc/{front}/status") as file:
            status = {name: value.split() for name, _, value in (line.partition(":") for line in file)}
        if status["Uid"][0] != os.environ.get("SUDO_UID"):
            raise CowfsError("this program is only for `cowfs run`")
        with open(f"/proc/{front}/cmdline", "rb") as file:
            command = [os.fsdecode(argument) for argument in file.read().split(b"\0")[:-1][-length:]]
        environment = original_environment(front) | ({b"COWFS_STORE": os.fsencode(store)} if exports_store else {})
        enter_mount(store, os.readlink(f"/proc/{front}/cwd"), private=True)
        tag_self(store, run)
        os.umask(int(status["Umask"][0], 8))
        become(int(status["Uid"][0]), int(status["Gid"][0]), [int(group) for group in status["Groups"]])
    except (CowfsError, OSError) as error:
        sys.exit(f"cowfs: {error}")
    execute(command if length else [login_shell(environment)], environment)


def login_shell(environment: dict[bytes, bytes]) -> str:
    return os.fsdecode(environment.get(b"SHELL") or b"/bin/sh")


if __name__ == "__main__":
    main()
