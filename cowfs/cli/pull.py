"""`cowfs pull`"""

import argparse
from functools import partial

from cowfs.cli.hints import next_command
from cowfs.cli.leftovers import exit_status, show_left
from cowfs.cli.output import counted, print_json, say
from cowfs.cli.passphrase import read_passphrase
from cowfs.cli.progress import ProgressLine
from cowfs.cli.when import format_instant
from cowfs.errors import EXIT_DONE, CowfsError
from cowfs.paths import to_text
from cowfs.remote.bucket import open_bucket
from cowfs.remote.copies import Copy
from cowfs.remote.inside import refuse_inside_a_run
from cowfs.remote.pulling import empty_store, last_commit, open_copies, pull
from cowfs.runtime.address import find_store
from cowfs.runtime.channel import Message
from cowfs.runtime.client import ask_daemon


def _copies(options: argparse.Namespace) -> list[Copy]:
    bucket = open_bucket(options.url, options.endpoint, create=False)
    return open_copies(bucket, options.copy, partial(read_passphrase, options))


def _describe(copy: Copy) -> Message:
    commit = last_commit(copy)
    return {
        "copy": copy.name,
        "host": to_text(copy.origin.host),
        "store": to_text(copy.origin.store),
        "created_ns": copy.origin.created_ns,
        "pushed_ns": commit.pushed_ns if commit else None,
    }


def _list(options: argparse.Namespace) -> int:
    copies = [_describe(copy) for copy in _copies(options)]
    if options.json:
        print_json({"copies": copies})
    for copy in () if options.json else copies:
        pushed = f"last pushed {format_instant(copy['pushed_ns'])}" if copy["pushed_ns"] else "no push finished"
        say(f"{copy['copy']}  {copy['host']}:{copy['store']}  {pushed}")
    return EXIT_DONE


def main(options: argparse.Namespace) -> int:
    refuse_inside_a_run("pull")
    if options.list:
        return _list(options)
    store = find_store(options.store)
    if ask_daemon(store, {"op": "store_id", "action": "pull"}):
        raise CowfsError(f"the store {store} is mounted, and a pull needs an empty one; give --store a new folder")
    line = ProgressLine()
    with empty_store(store) as fd:
        copies = _copies(options)
        if len(copies) > 1:
            raise CowfsError(f"the passphrase opens {len(copies)} copies; see them with --list, and choose a --copy")
        try:
            report = pull(
                copies[0],
                store,
                fd,
                skip_damaged=options.skip_damaged,
                advance=lambda done, total: line.show({"phase": "pulling", "done": done, "total": total}),
            )
        finally:
            line.clear()
    if options.json:
        print_json(report)
    else:
        show_left(report)
        origin = f"{to_text(copies[0].origin.host)}:{to_text(copies[0].origin.store)}"
        pushed = format_instant(report["pushed_ns"])
        say(f"Pulled {counted(report['changes'], 'change')} of {origin}, as pushed at {pushed}.")
        say(f"To get files back: {next_command(options, 'restore PATH --at WHEN --into DIR')}")
    return exit_status(report)
