"""`cowfs rollback`, and its relatives `diff`, `undo` and `redo`"""

import argparse
import os
import shlex
import sys
import time

from cowfs.cli import plan_text
from cowfs.cli.hints import next_command
from cowfs.cli.mark import CHANGE_PREFIX
from cowfs.cli.output import complain, counted, print_json, say
from cowfs.cli.when import parse_instant
from cowfs.errors import EXIT_DONE, EXIT_FAILED, EXIT_LEFT, CowfsError, UsageError
from cowfs.paths import to_text
from cowfs.runtime.address import find_store
from cowfs.runtime.channel import Message
from cowfs.runtime.client import ask


def _moment(text: str) -> Message:
    text = text.strip()
    if not text:
        raise UsageError("--to is empty; give a time such as '10 minutes ago', or a mark")
    if text.startswith(CHANGE_PREFIX) and (number := text.removeprefix(CHANGE_PREFIX)).isdecimal() and len(number) < 19:
        return {"seq": int(number)}
    instant = parse_instant(text, time.time_ns())
    return {"mark": text} if instant is None else {"time_ns": instant.time_ns, "relative": instant.relative}


def _real_paths(typed: str) -> list[str]:
    """A symlink stands for itself, and for what it points to."""
    if not typed:
        raise UsageError("--path is empty; give a file or folder, or leave it out")
    path = os.path.abspath(os.fsencode(typed))
    itself = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return [to_text(real) for real in {itself, os.path.realpath(path)}]


def _request(options: argparse.Namespace) -> Message:
    request = {
        "op": "rollback",
        "run": options.run,
        "force": options.force,
        "skip_damaged": options.skip_damaged,
    }
    request["command"] = to_text(os.fsencode(shlex.join(["cowfs", *sys.argv[1:]])))
    if options.name in ("undo", "redo"):
        return request | {"kind": options.name}
    if options.to is None and options.step is None and options.run is None:
        raise UsageError("say how far back: --to WHEN, --step N or --run ID; `cowfs undo` takes back the last step")
    if options.only and options.step is None:
        raise UsageError("--only needs --step N")
    if options.resource:
        raise CowfsError(
            f"the store has no resource named '{options.resource[0]}', only files; choose those with --path"
        )
    paths = [real for typed in options.path for real in _real_paths(typed)]
    request |= {"kind": "rollback", "step": options.step, "only": options.only, "paths": paths}
    return request if options.to is None else request | _moment(options.to)


def _ask(store: str, request: Message) -> Message:
    progress = plan_text.ProgressLine()
    try:
        return ask(store, request, progress.show)
    except KeyboardInterrupt:
        if not request.get("dry_run"):
            complain("interrupted; a daemon finishes the rollback by itself, and running it again is always safe")
        raise
    finally:
        progress.clear()


def _is_confirmed(plan: Message) -> bool:
    plan_text.show_heading(plan)
    plan_text.show_actions(plan, in_full=False)
    plan_text.show_remarks(plan)
    try:
        return input(f"Plan: {plan_text.totals(plan, done=False)}. Go ahead? [y/N] ").strip().lower() in (
            "y",
            "yes",
        )
    except EOFError:
        return False


def _show_ending(report: Message, options: argparse.Namespace) -> None:
    left = f"{counted(len(report['left']), 'path')} left" if report["left"] else ""
    if options.dry_run:
        say(f"Plan: {plan_text.totals(report, done=False)}{'; ' + left if left else ''}. Nothing was changed.")
    elif not report["changes_anything"]:
        where = " under that path" if getattr(options, "path", None) else ""
        say(
            f"Nothing was changed; {left}."
            if left
            else f"Nothing to change: no recorded change{where} is still in effect."
        )
    else:
        say(f"{'Partly done' if left else 'Done'}: {plan_text.totals(report, done=True)}; {left or 'verified'}.")
        if options.name != "redo":
            say(f"To take this back: {next_command(options, 'redo')}")


def main(options: argparse.Namespace) -> int:
    request, store = _request(options), find_store(options.store)
    was_shown = False
    if not (options.dry_run or options.yes or options.json) and os.isatty(0) and os.isatty(1):
        plan = _ask(store, request | {"dry_run": True})
        if was_shown := plan["changes_anything"]:
            if not _is_confirmed(plan):
                complain("nothing was changed")
                return EXIT_FAILED
            # The last step may be another one by now.
            request |= {"step": plan["target_step"]} if plan["target_step"] else {}
    report = _ask(store, request | {"dry_run": options.dry_run})
    if options.json:
        print_json(report)
    elif report["moment_ns"] is None:
        say(f"Nothing to {options.name}.")
    else:
        if not was_shown:
            plan_text.show_heading(report)
            plan_text.show_actions(report, in_full=options.name == "diff")
        plan_text.show_remarks(report)
        _show_ending(report, options)
    return EXIT_LEFT if report["left"] and options.name != "diff" else EXIT_DONE
