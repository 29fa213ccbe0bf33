"""Disks that can lose power: ext4 on loop files, shut down without a flush and mounted again."""

import fcntl
import os
import struct
import subprocess
import uuid
from pathlib import Path

from tests.faults.crash_helpers import kill
from tests.support.driver import Cowfs
from tests.support.sandbox import wait_until

FS_IOC_SHUTDOWN = 0x8004587D
NO_LOG_FLUSH = 2


class Machine:
    """The project on one such disk, and the store on the same or on a second."""

    def __init__(self, cowfs: Cowfs, *, one_disk: bool) -> None:
        self._sandbox = sandbox = cowfs.sandbox
        self._disks = ["disk"] if one_disk else ["disk", "other"]
        for disk in self._disks:
            sandbox.arrange(f"mkdir {disk}; truncate -s 512M {disk}.img; mkfs.ext4 -q -b 4096 {disk}.img")
        self._mount_disks()
        sandbox.arrange("mkdir disk/project")
        self.project = sandbox.root / "disk/project"
        self.store = sandbox.root / self._disks[-1] / "store"
        self.cowfs = cowfs.at(self.project).with_env(COWFS_STORE=self.store)

    def _mount_disks(self) -> None:
        self._sandbox.arrange("; ".join(f"mount -n -o loop {disk}.img {disk}" for disk in self._disks))

    def real(self, path: Path) -> Path:
        """The disks are mounted in the sandbox only."""
        holder = self._sandbox.enter()[1].removeprefix("--target=")
        return Path(f"/proc/{holder}/root{path}")

    def flush_project(self) -> None:
        """Write back the project's files, as the kernel may at any time, but not the store's."""
        for folder, _, names in os.walk(self.real(self.project)):
            for path in (folder, *(os.path.join(folder, name) for name in names)):
                if not os.path.islink(path):
                    fd = os.open(path, os.O_RDONLY)
                    os.fsync(fd)
                    os.close(fd)

    def halt(self) -> None:
        """End every process at once, with no chance to sync."""
        processes = self._sandbox.processes()
        kill(*sorted(processes, key=lambda pid: not processes[pid].startswith("cowfs-keeper")))

    def lose_power(self, *, files_ahead: bool = False) -> None:
        self.halt()
        if files_ahead:
            self.flush_project()
        for disk in self._disks:
            self._shut_down(disk)
        self._sandbox.arrange(f"umount -n {' '.join(self._disks)}")
        assert wait_until(lambda: not any(map(self._loop_devices, self._disks))), "a disk is still in use"
        self._mount_disks()
        boot = self._sandbox.root / f"boot-{uuid.uuid4()}"
        boot.write_text(f"{boot.name}\n")
        self._sandbox.arrange(f"mount -n --bind {boot} /proc/sys/kernel/random/boot_id")

    def _loop_devices(self, disk: str) -> list[str]:
        command = ["losetup", "-nO", "NAME", "-j", str(self._sandbox.root / f"{disk}.img")]
        return subprocess.check_output([*self._sandbox.enter(), *command], text=True, timeout=30).split()

    def _shut_down(self, disk: str) -> None:
        fd = os.open(self.real(self._sandbox.root / disk), os.O_RDONLY)
        try:
            (device,) = self._loop_devices(disk)
            assert os.fstat(fd).st_dev == os.stat(device).st_rdev, "that is not the test's own disk"
            fcntl.ioctl(fd, FS_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        finally:
            os.close(fd)
