"""Which run and step a process belongs to."""

import os
import queue
import select
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from cowfs.capture.actor import Actor
from cowfs.runtime.processes import (
    Process,
    all_pids,
    is_alive,
    process_of_thread,
    read_proc,
    read_process,
    tagged_run,
)
from cowfs.service.runs import command_text
from cowfs.store.records import NO_RUN, Run, StepKind
from cowfs.store.store import Store

_SHELLS = frozenset({b"sh", b"ash", b"bash", b"dash", b"fish", b"ksh", b"mksh", b"zsh", b"csh", b"tcsh", b"nu"})
_CACHE_S = 0.25
_MAX_CACHED = 4096
_MEMORY_READ_S = 0.1
_MAX_WATCHED_STEPS = 64


class Origin(NamedTuple):
    run: int
    # The process that began the step. None for the run's own command.
    leader: Process | None
    step_key: tuple[int, int, int]
    program: bytes


def _read_memory_file(pid: int, name: str) -> list[bytes]:
    """These files need the process's memory lock, which it may hold while it waits for us."""
    answer: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=lambda: answer.put(read_proc(pid, name, 1 << 16)), daemon=True).start()
    try:
        return answer.get(timeout=_MEMORY_READ_S).split(b"\0")[:-1]
    except queue.Empty:
        return []


class Origins:
    def __init__(self, store: Store, *, here: bool) -> None:
        self._store = store
        self._here = here
        # By the pid of `cowfs run`, which is the ancestor of all the run's attached processes.
        self._live: dict[int, Run] = {run.pid: run for run in store.runs.values() if run.ended_ns is None}
        self._origins: dict[int, tuple[float, Origin]] = {}
        self._steps: dict[tuple[int, int, int], int] = {}
        self._latest_step: dict[int, int] = {}
        self._watchers = threading.Semaphore(_MAX_WATCHED_STEPS)
        self._last_commands: dict[tuple[int, int], bytes | None] = {}

    def add_run(self, run: Run, first_step: int) -> None:
        with self._store.gate:
            process = read_process(run.pid)
            run.pid_started = process.started if process else 0
            self._store.runs.put(run.id, run)
            self._store.tables.log_earlier_writes()
            self._live[run.pid] = run
            self._steps[run.id, 0, 0] = self._latest_step[run.id] = first_step

    def remove_run(self, run: int) -> None:
        with self._store.gate:
            self._live = {pid: other for pid, other in self._live.items() if other.id != run}

    def live_runs(self) -> list[int]:
        return sorted(run.id for run in list(self._live.values()) if is_alive(run.pid, run.pid_started))

    def runs_with_processes(self) -> list[int]:
        tagged = {run for pid in all_pids() if (run := tagged_run(self._store.path, pid)) and is_alive(pid)}
        return sorted(tagged.union(self.live_runs()))

    def run_of(self, pid: int) -> int:
        return self._ancestry(pid)[0]

    def actor(self, thread: int, uid: int, gid: int, umask: int) -> Actor:
        """The caller holds the gate."""
        now = time.monotonic()
        expires, origin = self._origins.get(thread) or (0.0, None)
        if origin is None or now > expires:
            origin = self._trace(thread)
            if len(self._origins) > _MAX_CACHED:
                self._origins.clear()
            # A shell's child opens its redirections, and only then becomes the program.
            self._origins[thread] = (0.0 if origin.program in _SHELLS else now + _CACHE_S), origin
        return Actor(origin.run, self._step(origin, uid), origin.program, uid, gid, umask)

    def _step(self, origin: Origin, uid: int) -> int:
        step = self._steps.get(origin.step_key)
        # What the agent itself writes after one of its shells is a new step, so that undo goes back in order.
        if step is not None and (origin.leader or step == self._latest_step.get(origin.run)):
            return step
        if origin.leader:
            arguments = _read_memory_file(origin.leader.pid, "cmdline") or [origin.leader.name]
        else:
            arguments = self._store.runs[origin.run].command if origin.run else [b"(unknown process)"]
        outside = self._here and origin.run == NO_RUN
        step = self._store.begin_step(origin.run, StepKind.COMMAND, command_text(arguments), uid, outside=outside).id
        if len(self._steps) > _MAX_CACHED:
            del self._steps[next(iter(self._steps))]
        self._steps[origin.step_key] = self._latest_step[origin.run] = step
        if origin.leader and origin.run != NO_RUN and self._watchers.acquire(blocking=False):
            threading.Thread(target=self._sync_at_exit, args=[origin.leader.pid], name="step", daemon=True).start()
        return step

    def _sync_at_exit(self, pid: int) -> None:
        """A step ends with the process that began it, and its history is then made durable."""
        with suppress(OSError), open(os.pidfd_open(pid), "rb", buffering=0) as process:
            ending = select.poll()
            ending.register(process, select.POLLIN)
            ending.poll()
        self._watchers.release()
        with suppress(OSError):
            self._store.tables.sync()

    def _ancestry(self, pid: int) -> tuple[int, list[Process], bool]:
        """The run, the line of processes from its top down to `pid`, and whether it hangs from `cowfs run`."""
        line: list[Process] = []
        while pid > 0 and (process := read_process(pid)):
            run = self._live.get(pid)
            if run and run.pid_started == process.started:
                return run.id, line[::-1], True
            line.append(process)
            pid = process.parent
        for depth in reversed(range(len(line))):
            if (tag := tagged_run(self._store.path, line[depth].pid)) and self._store.runs.get(tag):
                return tag, line[depth::-1], False
        return NO_RUN, line[:1], False

    def _trace(self, thread: int) -> Origin:
        run, line, attached = self._ancestry(process_of_thread(thread))
        while len(line) > 1 and line[0].name == b"sudo":
            del line[0]
        program = line[-1].name if line else b""
        leader = self._step_leader(line) if attached and line else next(iter(line), None)
        if leader is None:
            return Origin(run, None, (run, 0, 0), program)
        is_job = run == NO_RUN or (attached and line[0].name in _SHELLS and leader.group != line[0].group)
        return Origin(run, leader, (run, leader.group, 0) if is_job else (run, leader.pid, leader.started), program)

    def _step_leader(self, line: list[Process]) -> Process | None:
        """The outermost shell that the agent started, or a job of an interactive shell."""
        top = line[0]
        # A shell that runs a program is the command itself: the shells of that program are no steps.
        for parent, child in zip(line, line[1:2] if top.name in _SHELLS else line[1:], strict=False):
            if child.group != top.group or (child.name in _SHELLS and child.has_exec):
                return child
            if top.name not in _SHELLS and child.has_exec and self._last_command(child) != self._last_command(parent):
                return child
        return None

    def _last_command(self, process: Process) -> bytes | None:
        """`bash -c 'rm x'` becomes rm itself, and only the variable `_` shows that a shell was there."""
        key = (process.pid, process.started)
        if key not in self._last_commands:
            if len(self._last_commands) > _MAX_CACHED:
                self._last_commands.clear()
            environment = _read_memory_file(process.pid, "environ")
            self._last_commands[key] = next((entry for entry in environment if entry.startswith(b"_=")), None)
        return self._last_commands[key]
