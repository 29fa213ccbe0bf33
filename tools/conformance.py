"""Run pjdfstest, fio and stress-ng on a plain folder and on a mount, and print the differences."""

import argparse
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tests.support.driver import Cowfs, Result, Word, base_environment, state
from tests.support.sandbox import USER, Sandbox
from tests.support.tree import differences

TIMEOUT = 600
# Its scripts mostly sleep, waiting for timestamps to move.
PJDFSTEST_JOBS = 6

FIO_JOBS = {
    "sequential": "--rw=write --bs=128k",
    "random": "--rw=randwrite --bs=4k",
    "unaligned": "--rw=randwrite --bsrange=1k-67k --bs_unaligned",
    "mixed": "--rw=randrw --bs=8k --verify_backlog=64",
    "overwrite": "--rw=randwrite --bs=16k --overwrite=1 --loops=2",
    "mmap": "--rw=randwrite --bs=4k --ioengine=mmap",
    "direct": "--rw=randwrite --bs=4k --direct=1",
    "async": "--rw=randwrite --bs=16k --direct=1 --ioengine=libaio --iodepth=16",
    "vectored": "--rw=write --bs=4k --ioengine=vsync --iodepth=8",
    "synced": "--rw=randwrite --bs=64k --fsync=16",
    "four-writers": "--rw=randwrite --bs=4k --numjobs=4 --size=4m --offset_increment=4m --filename=shared",
}

# Those that work in the folder that they are given. The rest of the class loads /proc, /dev or every mount.
STRESSORS = """
    access chattr chdir chmod chown copy-file dentry dir dirdeep dirmany dnotify fallocate fcntl fiemap file-ioctl
    filename flock fpunch fsize hdd inode-flags inotify iomix lease link locka lockf lockofd mknod msync readahead
    rename seek symlink sync-file touch utime xattr
"""
STRESS_LIMITS = """
    --chdir-dirs=256 --copy-file-bytes=128m --dirdeep-inodes=2000 --fallocate-bytes=16m --fiemap-bytes=16m
    --hdd-bytes=16m --iomix-bytes=16m --msync-bytes=16m --readahead-bytes=16m --seek-size=16m --sync-file-bytes=16m
"""

# Each has its reason in docs/filesystem.md.
KNOWN = {"stress-ng fiemap", *(f"pjdfstest rename/22.t:{number}" for number in range(1, 31))}

Outcomes = dict[str, str | None]
"""By case: None if it passed, else why not."""


class Place(NamedTuple):
    cowfs: Cowfs
    is_covered: bool

    def run(self, name: str, *argv: Word) -> Result:
        """Run a program in a new folder."""
        folder = self.cowfs.cwd / name
        folder.mkdir()
        folder.chmod(0o777)
        driver = self.cowfs.at(folder)
        try:
            return (driver.run if self.is_covered else driver.execute)(*argv, status=None, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess([], 1, "", "timed out")


def complaint(result: Result) -> str:
    lines = (result.stdout + result.stderr).splitlines()
    telling = [line for line in lines if re.search("fail|skip|err|timed out", line)]
    return f"exit {result.returncode}: {(telling or lines or [''])[0]}"


def pjdfstest(place: Place, options: argparse.Namespace) -> Outcomes:
    def run_script(script: Path) -> Outcomes:
        name = f"{script.parent.name}/{script.name}"
        output = place.run(name.replace("/", "-"), "sh", script).stdout
        if re.match(r"1\.\.1\nok 1\b", output):
            return {}  # how a script says that it does not apply here
        cases = re.findall(r"^(not )?ok (\d+)(.*)", output, re.MULTILINE)
        return {f"{name}:{number}": f"failed{detail}" if failed else None for failed, number, detail in cases}

    with ThreadPoolExecutor(PJDFSTEST_JOBS) as pool:
        scripts = pool.map(run_script, sorted(options.pjdfstest.glob("tests/*/*.t")))
        return {case: outcome for outcomes in scripts for case, outcome in outcomes.items()}


def fio(place: Place, options: argparse.Namespace) -> Outcomes:
    common = ["--size=16m", "--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0"]
    results = {
        name: place.run(f"fio-{name}", "fio", f"--name={name}", *common, *job.split()) for name, job in FIO_JOBS.items()
    }
    return {name: complaint(result) if result.returncode else None for name, result in results.items()}


def stress_ng(place: Place, options: argparse.Namespace) -> Outcomes:
    # As root, some stressors would change settings of the whole machine.
    as_user = ["setpriv", f"--reuid={USER.uid}", f"--regid={USER.gid}", "--clear-groups"]
    common = ["--verify", "--temp-path=.", f"--timeout={options.seconds}", *STRESS_LIMITS.split()]
    outcomes: Outcomes = {}
    for name in STRESSORS.split():
        result = place.run(f"stress-{name}", *as_user, "stress-ng", f"--{name}=2", *common)
        was_skipped = "skipping" in result.stdout + result.stderr
        outcomes[name] = complaint(result) if result.returncode or was_skipped else None
    return outcomes


SUITES: dict[str, Callable[[Place, argparse.Namespace], Outcomes]] = {
    "pjdfstest": pjdfstest,
    "fio": fio,
    "stress-ng": stress_ng,
}


def compare(suite: str, plain: Outcomes, covered: Outcomes) -> bool:
    """Print what only the mount fails. Returns whether all of that is known."""
    expected = [case for case, outcome in plain.items() if outcome is None]
    failed = {case: why for case in expected if (why := covered.get(case, "did not run"))}
    print(f"{suite}: {len(plain)} cases, {len(expected)} pass on the disk, {len(expected) - len(failed)} of those here")
    for case, why in failed.items():
        print(f"  {'known' if f'{suite} {case}' in KNOWN else 'NEW  '} {case}: {why}")
    return bool(expected) and all(f"{suite} {case}" in KNOWN for case in failed)


def run_suite(suite: str, options: argparse.Namespace, sandbox: Sandbox) -> bool:
    home, plain, covered = folders = [sandbox.root / name for name in ("home", "plain", "covered")]
    for folder in folders:
        folder.mkdir()
        folder.chmod(0o755)
    cowfs = Cowfs(sandbox, home, base_environment(home)).with_env(COWFS_STORE=sandbox.root / "store")
    on_disk = SUITES[suite](Place(replace(cowfs, cwd=plain), False), options)
    cowfs.mount(covered)
    try:
        is_faithful = compare(suite, on_disk, SUITES[suite](Place(replace(cowfs, cwd=covered), True), options))
        # Only the folders that the cases ran in were made from outside.
        rollback = cowfs("rollback", "--to", "1 day ago", "--yes", status=None, timeout=TIMEOUT)
        left = differences({}, {path: entry for path, entry in state(covered).items() if path.count(b"/") > 1})
        print(f"  rollback of it all: exit {rollback.returncode}, {len(left)} files left", *left[:10], sep="\n    ")
        if rollback.returncode:
            print(rollback.stdout[-1000:] + rollback.stderr[-1000:])
        return is_faithful and not rollback.returncode and not left
    finally:
        cowfs("unmount", "--force", status=None)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/conformance", description=__doc__)
    parser.add_argument("suites", metavar="SUITE", nargs="*", help=f"{', '.join(SUITES)}; default: all")
    parser.add_argument("--pjdfstest", metavar="DIR", type=lambda text: Path(text).resolve(), help="a built copy")
    parser.add_argument("--seconds", metavar="N", type=int, default=2, help="for each stressor; default: 2")
    options = parser.parse_args()
    options.suites = options.suites or list(SUITES)
    for suite in options.suites:
        if suite not in SUITES:
            parser.error(f"there is no suite '{suite}'")
        if suite == "pjdfstest" and not (options.pjdfstest and (options.pjdfstest / "pjdfstest").is_file()):
            parser.error("name a folder that holds a built pjdfstest with --pjdfstest")
        if suite != "pjdfstest" and not shutil.which(suite):
            parser.error(f"{suite} is missing; install the package of that name")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    return options


def main() -> int:
    options, status = parse_options(), 0
    for suite in options.suites:
        sandbox = Sandbox()
        try:
            status |= not run_suite(suite, options, sandbox)
        finally:
            sandbox.close()
        sys.stdout.flush()
    return status


if __name__ == "__main__":
    sys.exit(main())
