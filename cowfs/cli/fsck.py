"""`cowfs fsck`"""

import argparse

from cowfs.cli.output import counted, print_json, say
from cowfs.cli.progress import ask_showing_progress
from cowfs.errors import EXIT_DONE, EXIT_FAILED
from cowfs.runtime.address import find_store


def main(options: argparse.Namespace) -> int:
    report = ask_showing_progress(find_store(options.store), {"op": "fsck", "forget_torn": options.forget_torn})
    problems = report["problems"]
    if options.json:
        print_json(report)
    elif problems:
        for item in problems:
            say(f"{item['path']}: {item['problem']}" if item["path"] else item["problem"])
        say(f"{counted(len(problems), 'problem')}. A rollback that needs damaged history says so before it begins.")
        if any("torn" in item["problem"] for item in problems):
            say("Once you have checked your latest changes, `cowfs fsck --forget-torn` stops reporting the tear.")
    else:
        say(f"Checked {counted(report['changes'], 'change')} and all that they saved: no problems.")
    return EXIT_FAILED if problems else EXIT_DONE
