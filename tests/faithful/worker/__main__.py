"""Answer one call a line, in Python literals."""

import ast
import os
import sys
import tempfile
import traceback

from . import attributes, contents, names, rights
from .operations import Side, describe
from .people import acting_as

_sides: dict[str, Side] = {}


def run_behaviours(person: str) -> dict[str, str | None]:
    """Each in a new folder. Gives None for one that holds, else its traceback."""
    modules = [names, contents, attributes, *([rights] if os.geteuid() == 0 else [])]
    behaviours = {name: item for module in modules for name, item in vars(module).items() if name.startswith("check_")}
    top, outcomes = os.getcwd(), {}
    for name, behaviour in behaviours.items():
        os.umask(0o022)
        try:
            with acting_as(person):
                os.chdir(tempfile.mkdtemp(prefix=name, dir=top))
                os.chmod(".", 0o777)
                behaviour()
            outcomes[name] = None
        except Exception:
            outcomes[name] = traceback.format_exc()
    os.chdir(top)
    return outcomes


def perform(folders: list[str], person: str, operation: str, *arguments: object) -> list[object]:
    """The same operation in each folder. Gives each result, or the name of its errno."""
    results = []
    for folder in folders:
        os.chdir(folder)
        with acting_as(person):
            results.append(_sides.setdefault(folder, Side()).attempt(operation, *arguments))
    os.chdir("/")
    return results


CALLS = {call.__name__: call for call in (run_behaviours, perform, describe)}

for line in sys.stdin:
    name, arguments = ast.literal_eval(line)
    result = CALLS[name](*arguments)
    print(f"<reply>{result!r}", flush=True)
