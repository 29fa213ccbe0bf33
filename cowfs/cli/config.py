"""`cowfs config`"""

import argparse
import json
import os

from cowfs.cli.output import print_json, say
from cowfs.errors import EXIT_DONE, UsageError
from cowfs.runtime.address import find_store
from cowfs.runtime.client import ask


def _pattern(typed: str) -> str:
    """History knows files by their real, absolute paths."""
    pattern = os.path.expanduser(typed.strip().removeprefix("**/"))
    return os.path.realpath(pattern) if "/" in pattern.rstrip("/") or pattern == "/" else pattern.rstrip("/")


def main(options: argparse.Namespace) -> int:
    action, key, values = options.action, options.key, options.values
    if (key is None) != (action == "list") or bool(values) != (action == "set"):
        raise UsageError("use `cowfs config list`, `get KEY`, `set KEY VALUE...` or `unset KEY`")
    if key and key.strip().lower() == "exclude":
        values = [_pattern(value) for value in values]
    request = {"op": "config", "action": action, "key": key, "values": values}
    report = ask(find_store(options.store, mounts_if_needed=True), request)
    if options.json:
        print_json(report)
        return EXIT_DONE
    for name, value in report["settings"].items():
        text = json.dumps(value, ensure_ascii=False)
        say((value if isinstance(value, str) else text) if action == "get" else f"{name} = {text}")
    return EXIT_DONE
