"""Very many files, and one very large file."""

import os
from dataclasses import replace

import pytest

from tests.support.driver import HOLDING_AREAS
from tests.support.install import install_in
from tests.support.scripts import REPOSITORY
from tests.support.tree import assert_same, snapshot

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def inodes(folder):
    return {info.st_ino: info for info in (path.lstat() for path in folder.rglob("*"))}


def used_bytes(folder):
    return sum(info.st_blocks * 512 for info in inodes(folder).values())


@pytest.mark.timeout(600)
def test_removing_a_whole_home_that_holds_cowfs_and_its_store(cowfs, sandbox, home):
    """Incident T01."""
    for number in range(50_000):
        folder = home / "data" / str(number // 5000) / str(number // 100)
        if number % 100 == 0:
            folder.mkdir(parents=True)
        (folder / f"{number}.txt").write_text(f"file {number}\n")
    cowfs.at(home).outside(f"""
        mkdir -m 700 .ssh
        echo 'Host *' > .ssh/config
        echo 'alias l=ls' > .bashrc
        mkdir -p .local/state code
        cd code
        {REPOSITORY}
        echo uncommitted >> src/a.py
    """)
    command = install_in(home)
    own = replace(cowfs, command=command, cwd=sandbox.root)
    own = own.with_env(COWFS_STORE=None, PATH=f"{command.parent}:/usr/sbin:/usr/bin:/sbin:/bin")
    own.mount(home)
    store = os.path.relpath(own.json("status")["store"], home)
    assert store.startswith(".local/state/")
    before = snapshot(home, ignore=[store, HOLDING_AREAS])
    own("mark", "before")

    own.with_env(SCRATCH=home).inside('[ "$HOME" = "$SCRATCH" ]; rm -rf "$HOME"/', status=None, timeout=280)
    assert os.listdir(home) == [".local"]

    own.rollback("--to", "before", timeout=280)
    assert_same(before, snapshot(home, ignore=[store, HOLDING_AREAS]))
    assert own.inside('git -C "$HOME/code" log --format=%s origin/main..') == "unpushed\n"


def test_a_huge_file_costs_only_what_is_destroyed(cowfs, sandbox, project, store):
    huge = project / "huge"
    with huge.open("wb") as file:
        for _ in range(2 * GIB // MIB):
            file.write(os.urandom(MIB))  # neither compression nor deduplication can hide a copy
        os.fsync(file.fileno())
    inode = huge.stat().st_ino

    with cowfs.rolled_back(project):
        size = used_bytes(store)
        cowfs.inside("dd if=/dev/zero of=huge bs=4096 seek=300001 count=1 conv=notrunc,fsync")
        with huge.open("rb") as file:
            assert os.pread(file.fileno(), 4096, 300001 * 4096) == bytes(4096)
        cowfs("mark", "overwritten")
        assert used_bytes(store) - size < 256 * KIB

        # The same inode, kept with no new blocks, means that the time cannot depend on the size.
        size = used_bytes(sandbox.root)
        cowfs.inside("rm huge")
        cowfs("mark", "deleted")
        assert not huge.exists()
        assert inodes(sandbox.root)[inode].st_size == 2 * GIB
        assert used_bytes(sandbox.root) - size < 256 * KIB
        assert cowfs.json("status")["held_bytes"] >= 2 * GIB
