"""`cowfs run` and `cowfs shell`"""

import argparse
import os
import pwd
import shutil
import signal
from contextlib import suppress
from typing import NoReturn

from cowfs import linux
from cowfs.cli.hints import next_command
from cowfs.cli.output import complain, counted
from cowfs.errors import EXIT_FAILED, CowfsError, UsageError
from cowfs.paths import ancestors, to_text
from cowfs.runtime import entry
from cowfs.runtime.address import find_store, is_child_of_sudo, sudo_user
from cowfs.runtime.channel import Message
from cowfs.runtime.client import ask, ask_daemon
from cowfs.runtime.launch import start_keeper, wait_for_exit
from cowfs.runtime.processes import tag_self
from cowfs.runtime.python import python_command
from cowfs.runtime.supervise import exit_like, run_and_wait
from cowfs.store.folder import StoreBusyError

_NO_PROJECT = ("/", "/proc", "/sys", "/dev")


def _default_folders(home: str, cwd: str) -> list[str]:
    """The home, and the project: the working folder's repository, or else that folder."""
    above = [cwd, *map(os.fsdecode, ancestors(os.fsencode(cwd)))]
    project = next((folder for folder in above[:-1] if os.path.lexists(f"{folder}/.git")), cwd)
    is_kernel = cwd.startswith(("/proc/", "/sys/"))
    folders = [home] if is_kernel else [home, project]
    return [folder for folder in folders if os.path.realpath(folder) not in _NO_PROJECT and os.path.isdir(folder)]


def _mount_defaults(store: str, folders: list[str]) -> None:
    try:
        if not folders:
            raise CowfsError("there is no home or project folder to cover; run `cowfs mount PATH` first")
        start_keeper(store, folders, temporary=True)
    except StoreBusyError:
        # Another run has just mounted it.
        return
    except CowfsError as error:
        raise CowfsError(f"nothing is mounted, and {error}; --no-mount runs without protection") from None
    if report := ask_daemon(store, {"op": "mount"}):
        complain(f"covering {', '.join(report['mounted'])} for this run")
        for warning in report["warnings"]:
            complain(f"warning: {warning}")


def _environment_for(user: pwd.struct_passwd | None) -> dict[bytes, bytes]:
    environment = entry.original_environment(os.getpid())
    if user:
        environment = {name: value for name, value in environment.items() if not name.startswith(b"SUDO_")}
        own = {"USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
        # A home that was set on purpose stays.
        if os.environ.get("HOME") in (None, pwd.getpwuid(0).pw_dir):
            own["HOME"] = user.pw_dir
        environment |= {os.fsencode(name): os.fsencode(value) for name, value in own.items()}
    return environment


class _Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._typed: list[str] = getattr(options, "command", [])
        self._typed = self._typed[1:] if self._typed[:1] == ["--"] else self._typed
        if options.name == "run" and not self._typed:
            raise UsageError("no command to run; try `cowfs run -- YOUR-AGENT`, or `cowfs shell`")
        self._store = find_store(options.store, mounts_if_needed=True)
        self._cwd = os.getcwd()
        self._user = sudo_user() if is_child_of_sudo() else None
        self._environment = _environment_for(self._user)
        if options.store:
            # So that cowfs inside finds the same store.
            self._environment[b"COWFS_STORE"] = os.fsencode(self._store)
        self._command = self._typed or [entry.login_shell(self._environment)]

    def _begin(self) -> Message:
        request = {
            "op": "begin_run",
            "command": [to_text(os.fsencode(argument)) for argument in self._command],
            "cwd": to_text(os.fsencode(self._cwd)),
            "uid": self._user.pw_uid if self._user else os.getuid(),
        }
        ticket = ask_daemon(self._store, request)
        if ticket is None and self._options.no_mount:
            complain("nothing is mounted, so this run cannot be taken back")
            return ask(self._store, request)
        if ticket is None:
            home = os.fsdecode(self._environment.get(b"HOME", b"")) or os.path.expanduser("~")
            _mount_defaults(self._store, _default_folders(home, self._cwd))
            ticket = ask_daemon(self._store, request)
        if ticket is None:
            raise CowfsError(f"another cowfs command is using the store {self._store}; try again when it ends")
        if ticket.get("cwd_covered") is False:
            complain(f"warning: the working folder {self._cwd} is not covered, so changes to it cannot be taken back")
        return ticket

    def _become_command(self, ticket: Message, front: int) -> NoReturn:
        try:
            if ticket.get("needs_sudo"):
                sudo = shutil.which("sudo")
                if sudo is None:
                    raise CowfsError(
                        "root made this mount, and sudo is needed to enter it; install sudo, or mount as yourself"
                    )
                numbers = (ticket["run"], front, len(self._typed), int(bool(self._options.store)))
                os.execv(sudo, ["sudo", *python_command("cowfs.runtime.entry"), self._store, *map(str, numbers)])
            entry.enter_mount(self._store, self._cwd, private=ticket.get("private", False))
            tag_self(self._store, ticket["run"])
            if user := self._user:
                entry.become(user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid))
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
            entry.execute(self._command, self._environment)
        except Exception as error:
            complain(str(error))
        finally:
            os._exit(EXIT_FAILED)

    def run(self) -> NoReturn:
        ticket = self._begin()
        if ticket.get("joined"):
            entry.execute(self._command, self._environment)
        front, undo = os.getpid(), next_command(self._options, f"rollback --run {ticket['run']}")
        status = run_and_wait(lambda: self._become_command(ticket, front))
        with suppress(OSError):
            try:
                ending = ask(
                    self._store,
                    {"op": "end_run", "run": ticket["run"], "step": ticket["step"], "exit_status": status},
                )
            except CowfsError as error:
                complain(f"warning: the end of the run was not recorded: {error}")
            else:
                if "keeper" in ending:
                    wait_for_exit(ending["keeper"])
                if ending["changes"] and os.isatty(2):
                    complain(f"{counted(ending['changes'], 'change')}; to take them back: {undo}")
        exit_like(status)


def main(options: argparse.Namespace) -> NoReturn:
    _Run(options).run()
