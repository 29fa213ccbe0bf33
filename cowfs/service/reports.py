"""History and sizes, as the reporting commands show them."""

import os
import stat
from contextlib import closing, suppress

from cowfs.errors import CowfsError
from cowfs.paths import to_text
from cowfs.service.context import Message, Site
from cowfs.store.records import Change, Op, Run, Step, StepKind, Tally


def run_report(run: Run, live: list[int]) -> Message:
    return {
        "id": run.id,
        "command": [to_text(argument) for argument in run.command],
        "cwd": to_text(run.cwd),
        "uid": run.uid,
        "started_ns": run.started_ns,
        "ended_ns": run.ended_ns,
        "exit_status": run.exit_status,
        "live": run.id in live,
    }


def _step_report(step: Step, tally: Tally | None, run: Run | None) -> Message:
    status, reason = "protected", "every change to a covered file was recorded"
    if run and not run.covered and step.kind is StepKind.COMMAND:
        status, reason = "unprotected", "it ran with --no-mount"
    elif run and not run.cwd_covered and step.kind is StepKind.COMMAND:
        status, reason = "partial", "its working folder is not covered"
    return {
        "id": step.id,
        "run": step.run or None,
        "kind": step.kind.value,
        "command": to_text(step.command),
        "started_ns": step.started_ns,
        "changes": tally.total if tally else 0,
        "counts": {Op(op).name.lower(): count for op, count in tally.counts.items()} if tally else {},
        "status": status,
        "reason": reason,
        "undone": step.undone,
        "finished": step.finished,
        "outside": step.outside,
    }


def _change_report(seq: int, change: Change) -> Message:
    report = {
        "seq": seq,
        "time_ns": change.time_ns,
        "run": change.run or None,
        "step": change.step,
        "uid": change.uid,
        "program": to_text(change.program),
        "op": change.op.name.lower(),
        "path": to_text(change.path),
    }
    return report | ({"new_path": to_text(change.new_path)} if change.new_path else {})


def log_report(site: Site) -> Message:
    store = site.store
    with store.gate:
        store.settle()
        runs = dict(store.runs.items())
    tallies, live = dict(store.journal.tallies.items()), site.live_runs()
    return {
        "runs": [run_report(run, live) for run in runs.values()],
        "steps": [_step_report(step, tallies.get(step.id), runs.get(step.run)) for step in store.steps.values()],
        "marks": [{"name": mark.name, "time_ns": mark.time_ns} for mark in store.marks.values()],
    }


def step_report(site: Site, number: int) -> Message:
    store = site.store
    with store.gate:
        store.settle()
        step, tally = store.steps.get(number), store.journal.tallies.get(number)
    if step is None:
        raise CowfsError(f"there is no step {number}; `cowfs log` lists them")
    changes = store.journal.between(tally.first_seq - 1, tally.last_seq) if tally else ()
    return {
        "step": _step_report(step, tally, store.runs.get(step.run)),
        "changes": [_change_report(seq, change) for seq, change in changes if change.step == number],
    }


def _folder_bytes(folder_fd: int, name: str) -> int:
    total = 0
    fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder_fd)
    try:
        with os.scandir(fd) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    # A file with other names would take its space anyway.
                    total += status.st_blocks * 512 if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 else 0
    finally:
        os.close(fd)
    return total


def store_report(site: Site) -> Message:
    store = site.store
    with store.gate, closing(site.new_locator()) as locator:
        for area in site.areas.paths:
            with suppress(OSError):
                locator.area_fd(area)
        last = store.steps.get(store.steps.last)
        warnings = []
        if last and not last.finished:
            warnings.append(f"`{to_text(last.command)}` was interrupted; run it again to finish, or `cowfs redo`")
    return {
        "store": store.path,
        "store_bytes": _folder_bytes(store.fd, "db") + _folder_bytes(store.fd, "log"),
        "held_bytes": sum(_folder_bytes(fd, ".") for fd in list(site.areas.fds.values())),
        "changes": store.journal.last_seq,
        "mounted": [],
        "pid": None,
        "mode": None,
        "uncovered": [],
        "runs": site.live_runs(),
        "warnings": warnings,
    }
