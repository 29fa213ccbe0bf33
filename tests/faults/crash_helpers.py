"""Finding and killing the processes of a sandbox's mount."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.driver import Cowfs
from tests.support.sandbox import Sandbox, wait_until

WAYS = ("root", "root-here", "user", "user-here")


@dataclass(frozen=True)
class Way:
    name: str
    cowfs: Cowfs

    @property
    def here(self) -> bool:
        return self.name.endswith("here")

    @property
    def outside(self) -> Cowfs:
        """At a prompt that no dead mount affects."""
        return self.cowfs.at(self.cowfs.sandbox.root)

    def mount(self, *folders: Path) -> None:
        self.outside.mount(*folders, *(["--here"] if self.here else []))

    def daemon(self) -> int:
        pid: int = self.outside.json("status")["pid"]
        return pid


def stat_fields(pid: int) -> list[str]:
    """From the state on. Empty if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except OSError:
        return []


def parent_of(pid: int) -> int:
    return int(stat_fields(pid)[1])


def is_gone(pid: int) -> bool:
    """A zombie counts only once its last thread has ended."""
    fields = stat_fields(pid)
    return not fields or (fields[0], fields[17]) == ("Z", "1")


def kill(*pids: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert wait_until(lambda: all(map(is_gone, pids))), "a killed process lives on"


def stop(pid: int) -> None:
    os.kill(pid, signal.SIGSTOP)
    assert wait_until(lambda: stat_fields(pid)[0] == "T")


def named(sandbox: Sandbox, title: str) -> list[int]:
    return [pid for pid, command in sandbox.processes().items() if command.startswith(title)]


def cowfs_mounts(pid: int) -> list[str]:
    """The mount points that a process sees, each once for every mount on it."""
    lines = Path(f"/proc/{pid}/mountinfo").read_text().splitlines()
    return [line.split()[4] for line in lines if " - fuse.cowfs " in line]
