"""On whose behalf a change is made."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from cowfs import linux

_thread = threading.local()


class Actor(NamedTuple):
    run: int
    step: int
    program: bytes
    uid: int
    gid: int
    umask: int = 0
    # A rollback acts with the daemon's own identity, whoever asked for it.
    restoring: bool = False
    # False for a rollback with --no-redo.
    saves: bool = True


@contextmanager
def creating_as(actor: Actor) -> Iterator[None]:
    """Files made here get the actor's owner and umask from the kernel itself, which also knows setgid
    folders and default ACLs. Permission was checked before the request reached us."""
    own = os.geteuid(), os.getegid()
    switch = own[0] == 0 and (actor.uid, actor.gid) != own and not actor.restoring
    if switch:
        if not hasattr(_thread, "keeps_capabilities"):
            # Otherwise the switch would bring a second check, without the actor's other groups.
            with suppress(PermissionError):
                linux.prctl(linux.PR_SET_SECUREBITS, linux.SECBIT_NO_SETUID_FIXUP)
            _thread.keeps_capabilities = True
        linux.set_file_identity(actor.uid, actor.gid)
    umask = os.umask(actor.umask)
    try:
        yield
    finally:
        os.umask(umask)
        if switch:
            linux.set_file_identity(*own)
