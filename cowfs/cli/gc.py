"""`cowfs gc`"""

import argparse

from cowfs.cli.arguments import moment_fields
from cowfs.cli.confirm import ask_yes, require_consent
from cowfs.cli.output import complain, counted, print_json, say, size_text
from cowfs.cli.when import format_instant
from cowfs.errors import EXIT_DONE, EXIT_LEFT
from cowfs.runtime.address import find_store
from cowfs.runtime.channel import Message
from cowfs.runtime.client import ask


def _show(report: Message) -> None:
    if report["changes"] or report["bytes"]:
        what = f"{counted(report['changes'], 'change')} and {counted(report['held_files'], 'deleted file')}"
        say(f"{'Dropped' if report['applied'] else 'Would drop'} {what}: about {size_text(report['bytes'])}.")
    else:
        say("Nothing to drop.")
    if report["oldest_ns"]:
        reaches = "reaches" if report["applied"] else "would reach"
        say(f"Rollback {reaches} back to {format_instant(report['oldest_ns'])}.")
    if report["kept_by"]:
        say(f"The rest stays for {report['kept_by']}.")


def main(options: argparse.Namespace) -> int:
    store, request = find_store(options.store), {"op": "gc"}
    if options.before is not None:
        request |= moment_fields(options.before)
        require_consent(options)
        if not (options.yes or options.dry_run):
            _show(ask(store, request | {"dry_run": True}))
            ask_yes("This cannot be taken back. Go ahead?")
    report = ask(store, request | {"dry_run": options.dry_run})
    (print_json if options.json else _show)(report)
    for warning in report["warnings"]:
        complain(warning)
    return EXIT_LEFT if report["warnings"] or (report["kept_by"] and options.before is not None) else EXIT_DONE
