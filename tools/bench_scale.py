"""How time, memory and descriptors grow with history. Run as root: python tools/bench_scale.py [SIZE...]

Each size gets a fresh store and folder. A quarter of the changes each create a file, write to it, rename it, and
then overwrite or delete it. With --creates, every change makes a file, which is the worst case for memory,
and the rollback is left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

COWFS = str(Path(sys.executable).with_name("cowfs"))
FILES_PER_FOLDER = 1000


def work(changes: int, only_creates: bool) -> None:
    for index in range(changes if only_creates else changes // 4):
        folder, place = divmod(index, FILES_PER_FOLDER)
        if not place:
            os.mkdir(str(folder))
        name = f"{folder}/{place}"
        fd = os.open(name, os.O_WRONLY | os.O_CREAT, 0o644)
        if not only_creates:
            os.write(fd, b"%200d" % index)
            os.rename(name, name + ".txt")
            if index % 2:
                os.pwrite(fd, b"changed", 0)
        os.close(fd)
        if not only_creates and not index % 2:
            os.unlink(name + ".txt")


class Watch(threading.Thread):
    """The peaks of a process. Private memory leaves out the store's mapped pages, which the kernel can drop."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self._proc = Path(f"/proc/{pid}")
        self.over = threading.Event()
        self.peaks = {"private MB": 0.0, "resident MB": 0.0, "descriptors": 0.0}

    def run(self) -> None:
        while not self.over.wait(0.1):
            status = dict(line.split(":", 1) for line in (self._proc / "status").read_text().splitlines())
            sizes = [int(status[name].split()[0]) * 1024 / 1e6 for name in ("RssAnon", "VmRSS")]
            for name, value in zip(self.peaks, [*sizes, len(os.listdir(self._proc / "fd"))], strict=True):
                self.peaks[name] = max(self.peaks[name], value)


def time_on_plain_disk(worker: list[str], scratch: str) -> float:
    folder, start = tempfile.mkdtemp(dir=scratch), time.monotonic()
    subprocess.run(worker, cwd=folder, check=True)
    return time.monotonic() - start


def measure(changes: int, only_creates: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="cowfs-bench-") as scratch:
        folder = Path(scratch, "folder")
        folder.mkdir()
        environment = os.environ | {"HOME": scratch, "COWFS_STORE": f"{scratch}/store"}

        def cowfs(*arguments: str) -> tuple[float, bytes]:
            start = time.monotonic()
            done = subprocess.run([COWFS, *arguments], env=environment, cwd=folder, check=True, capture_output=True)
            return time.monotonic() - start, done.stdout

        cowfs("mount", str(folder))
        try:
            watch = Watch(json.loads(cowfs("status", "--json")[1])["pid"])
            watch.start()
            worker = [sys.executable, os.path.abspath(__file__), "--work", str(changes), *["--creates"] * only_creates]
            figures = {"work s": cowfs("run", "--", *worker)[0], "log s": cowfs("log")[0]}
            figures["work, times plain"] = figures["work s"] / time_on_plain_disk(worker, scratch)
            figures["status s"], report = cowfs("status", "--json")
            cowfs("run", "--", "touch", "one more")
            figures["undo of one change s"] = cowfs("undo")[0]
            figures |= watch.peaks
            if not only_creates:
                figures["rollback of all s"] = cowfs("rollback", "--to", "change:0")[0]
                figures["private MB in it"] = watch.peaks["private MB"]
            watch.over.set()
            watch.join()
            status = json.loads(report)
            return {"changes": status["changes"], **figures, "store MB": status["store_bytes"] / 1e6}
        finally:
            cowfs("unmount", "--force")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", metavar="SIZE", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--creates", action="store_true", help="make a file with every change")
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options.sizes[0], options.creates)
    results = [measure(size, options.creates) for size in options.sizes]
    for name in results[0]:
        values = "".join(f"{result[name]:>14,.2f}" for result in results)
        print(f"{name:<22}{values}{results[-1][name] / results[0][name]:>10.1f}x")


if __name__ == "__main__":
    main()
