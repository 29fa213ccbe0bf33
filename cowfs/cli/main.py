"""The `cowfs` command: parse, load the one module that is needed, and turn failures into one line."""

import importlib
import os
import signal
import sys

from cowfs.cli.output import complain
from cowfs.cli.parser import build_parser
from cowfs.errors import EXIT_FAILED, CowfsError


def main(arguments: list[str] | None = None) -> int:
    try:
        options = build_parser().parse_args(arguments)
        status: int = importlib.import_module(f"cowfs.cli.{options.module}").main(options)
        sys.stdout.flush()
    except CowfsError as error:
        complain(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not error.filename:
            complain("the working folder no longer exists; cd to another")
        else:
            complain(
                f"{os.fsdecode(error.filename or 'a system call failed')}: {error.strerror}; fix that and try again"
            )
        return EXIT_FAILED
    return status
