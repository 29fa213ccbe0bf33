"""`cowfs push`"""

import argparse
import os
import signal
import sys
import time
from functools import partial

from cowfs.cli.leftovers import exit_status, show_left
from cowfs.cli.output import complain, counted, print_json, say, size_text
from cowfs.cli.passphrase import read_passphrase
from cowfs.cli.progress import ProgressLine
from cowfs.errors import EXIT_DONE, CowfsError, UsageError
from cowfs.paths import is_within
from cowfs.remote.bucket import open_bucket
from cowfs.remote.inside import refuse_inside_a_run
from cowfs.remote.pushing import Pusher
from cowfs.runtime.address import find_store
from cowfs.runtime.channel import Message
from cowfs.runtime.client import ask

_DEFAULT_INTERVAL_S = 10


def _push(pusher: Pusher, *, fresh: bool = False) -> Message:
    line = ProgressLine()
    try:
        return pusher.push(
            fresh=fresh, on_progress=lambda sent: line.show({"phase": f"sent {size_text(sent)}", "total": 0})
        )
    finally:
        line.clear()


def _show(report: Message, options: argparse.Namespace) -> None:
    if options.json:
        print_json(report)
    else:
        for note in report["notes"]:
            complain(note)
        show_left(report)
        where = f"copy {report['copy']} in {report['url']}"
        sent = f"{counted(report['changes'], 'change')} ({size_text(report['bytes'])})"
        say(f"Pushed {sent} to {where}." if report["objects"] else f"Nothing new for {where}.")
    sys.stdout.flush()


def _follow(pusher: Pusher, report: Message, options: argparse.Namespace) -> int:
    """Outlasts a server that is away. Being stopped at any point does no harm."""
    failure = ""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_DONE))
    while True:
        time.sleep(options.interval or _DEFAULT_INTERVAL_S)
        try:
            earlier, report = report, _push(pusher)
        except CowfsError as error:
            if str(error) != failure:
                complain(f"{error} (still trying)")
            failure = str(error)
            continue
        if report["objects"] or failure or report["left"] != earlier["left"]:
            _show(report, options)
        failure = ""


def main(options: argparse.Namespace) -> int:
    if options.interval and not options.follow:
        raise UsageError("--interval needs --follow")
    refuse_inside_a_run("push")
    store = find_store(options.store)
    store_id = ask(store, {"op": "store_id", "action": "push"})["id"]
    if "://" not in options.url.removeprefix("file://"):
        folder = os.path.realpath(options.url.removeprefix("file://"))
        if options.url and is_within(os.fsencode(folder), os.fsencode(store)):
            raise UsageError("that folder is in the store, and would be lost with it; choose another disk")
    bucket = open_bucket(options.url, options.endpoint, create=True)
    pusher = Pusher(bucket, store, store_id, partial(ask, store), partial(read_passphrase, options))
    report = _push(pusher, fresh=options.fresh)
    _show(report, options)
    return _follow(pusher, report, options) if options.follow else exit_status(report)
