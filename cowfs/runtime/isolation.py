"""Keeping the daemon from opening files by path. Under `--here` such a path can lead to its own mount: a deadlock."""

import linecache
import logging
import os
import sys
import time
from typing import NoReturn

_MAX_LOG_BYTES = 1 << 20


class _NoMoreImports:
    @staticmethod
    def find_spec(name: str, *_: object) -> NoReturn:
        raise ModuleNotFoundError(f"{name} was not imported before the mount", name=name)


def isolate_from_files(store_fd: int) -> None:
    """Also means that nothing an agent writes later can become the daemon's code."""
    fd = os.open("daemon.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600, dir_fd=store_fd)
    if os.fstat(fd).st_size > _MAX_LOG_BYTES:
        os.ftruncate(fd, 0)
    os.dup2(fd, 2)
    os.close(fd)
    logging.Formatter.converter = time.gmtime
    logging.raiseExceptions = False
    logging.basicConfig(format="%(asctime)s UTC %(name)s: %(message)s")
    # The C library reads the time zone file once, on first use.
    time.asctime(time.gmtime())
    # Tracebacks would read source files.
    linecache.updatecache = lambda *_, **__: []
    linecache.checkcache = lambda *_, **__: None
    sys.meta_path.insert(0, _NoMoreImports)
