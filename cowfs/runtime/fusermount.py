"""Mounting FUSE without root, through the setuid helper."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress

from cowfs.errors import CowfsError
from cowfs.paths import to_text

_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/wrappers/bin"
DEVICE = "/dev/fuse"


def check_device() -> None:
    try:
        os.close(os.open(DEVICE, os.O_RDWR))
        if os.stat(DEVICE).st_rdev == os.makedev(10, 229):
            return
        raise FileNotFoundError
    except PermissionError:
        raise CowfsError(
            f"you may not open {DEVICE}; run `sudo chmod 666 {DEVICE}`, or start the container with --device {DEVICE}"
        ) from None
    except OSError:
        raise CowfsError(
            f"there is no {DEVICE}; run `sudo modprobe fuse`, "
            f"or start the container with --device {DEVICE} --cap-add SYS_ADMIN"
        ) from None


def others_may_be_allowed() -> bool:
    with suppress(OSError), open("/etc/fuse.conf", errors="replace") as settings:
        return any(line.strip() == "user_allow_other" for line in settings)
    return False


class Fusermount:
    def __init__(self) -> None:
        program = shutil.which("fusermount3", path=_SYSTEM_PATH)
        if program is None:
            raise CowfsError("fusermount3 is not installed; install the fuse3 package, or use sudo")
        self._program = program

    def mount(self, path: bytes, options: str) -> int:
        """Returns the connection's descriptor."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                result = subprocess.run(
                    [self._program, "-o", options, "--", path],
                    env={"_FUSE_COMMFD": str(theirs.fileno())},
                    pass_fds=[theirs.fileno()],
                    capture_output=True,
                )
            fds = socket.recv_fds(ours, 1, 1)[1]
        if not fds:
            cause = " ".join(to_text(result.stderr).split())
            raise CowfsError(f"cannot mount on {to_text(path)} ({cause}); name a folder of your own, or use sudo")
        os.set_inheritable(fds[0], False)
        return fds[0]

    def unmount(self, path: bytes) -> bool:
        return subprocess.run([self._program, "-u", "-z", "--", path], env={}, capture_output=True).returncode == 0
