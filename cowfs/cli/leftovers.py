"""Naming what a command could not do."""

from cowfs.cli.output import complain
from cowfs.errors import EXIT_DONE, EXIT_LEFT
from cowfs.runtime.channel import Message


def show_left(report: Message) -> None:
    for item in report["left"]:
        complain(f"{item['path']}: {item['reason']}" if item["path"] else item["reason"])


def exit_status(report: Message) -> int:
    return EXIT_LEFT if report["left"] else EXIT_DONE
