"""Asking before something is changed."""

import argparse
import os

from cowfs.errors import CowfsError, UsageError


def is_interactive(options: argparse.Namespace) -> bool:
    return not options.json and os.isatty(0) and os.isatty(1)


def ask_yes(question: str) -> None:
    try:
        reply = input(f"{question} [y/N] ")
    except EOFError:
        reply = ""
    if reply.strip().lower() not in ("y", "yes"):
        raise CowfsError("nothing was changed")


def require_consent(options: argparse.Namespace) -> None:
    """For what no redo can bring back: without a terminal, silence is not a yes."""
    if not (options.yes or options.dry_run or is_interactive(options)):
        raise UsageError(f"this {options.name} cannot be taken back; see it with --dry-run, then add --yes")
