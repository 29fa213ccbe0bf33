"""The store and the covered folder share a small disk, which fills."""

import pytest

from tests.support.driver import assert_one_line

FILL = "cat /dev/zero > ../filler || true; sync -f .; cat /dev/zero >> ../filler || true"
FINGERPRINT = "find . -printf '%p %y %m %T@\\n' | sort; find . -type f -exec cksum {} + | sort"


@pytest.fixture(params=["ext4", "tmpfs"])
def small(request, cowfs, sandbox):
    if request.param == "ext4":
        sandbox.arrange("truncate -s 64M image; mkfs.ext4 -q -m 0 -N 4000 image; mkdir disk; mount -o loop image disk")
    else:
        sandbox.arrange("mkdir disk; mount -t tmpfs -o size=64m,nr_inodes=4000 disk disk")
    sandbox.arrange("mkdir disk/project")
    driver = cowfs.at(sandbox.root / "disk/project").with_env(COWFS_STORE=sandbox.root / "disk/store")
    driver.outside("head -c 8M /dev/urandom > big; mkdir many; for n in $(seq 500); do echo $n > many/$n; done")
    driver.mount(".")
    driver("mark", "before")
    return driver


@pytest.mark.parametrize("remount", [False, True], ids=["mounted", "unmounted"])
def test_overwrites_fail_but_deleting_and_rollback_work(small, remount):
    before = small.outside(FINGERPRINT)
    small.outside(FILL)
    assert "No space left" in small.run("truncate", "-s", "0", "big", status=1).stderr
    assert small.outside(FINGERPRINT) == before
    # The first blocks may still find room.
    assert "No space left" in small.run("dd", "if=/dev/zero", "of=big", "bs=64k", "conv=notrunc", status=1).stderr
    small.inside("rm -r many big")
    report = small("status").stdout
    assert "disk is full" in report
    assert "gc --before" in report
    if remount:
        small("unmount")
        small.outside(FILL.replace("> ../filler", "> ../more"))
    small.rollback("--to", "before")
    assert small.outside(FINGERPRINT) == before
    small("fsck")


def test_with_no_room_for_a_redo_the_rollback_offers_no_redo(small):
    before = small.outside(FINGERPRINT)
    small.inside("head -c 8M /dev/urandom > big; head -c 8M /dev/urandom > junk")
    small.outside(FILL)
    damaged = small.outside(FINGERPRINT)
    assert_one_line(small("rollback", "--to", "before", status=1), "no room", "--no-redo")
    assert small.outside(FINGERPRINT) == damaged
    small.rollback("--to", "before", "--no-redo")
    assert small.outside(FINGERPRINT) == before
    assert len(small.json("redo", status=3)["left"]) == 2


def test_gc_frees_a_full_disk_and_writing_goes_on(small):
    small.outside(FILL)
    small.inside("rm big")
    small("gc", "--before", "now", "--yes")
    small.inside("echo again > many/1")
    small("undo")
    assert small.outside("cat many/1") == "1\n"


def test_gc_frees_a_full_disk_of_overwritten_bytes_that_are_not_yet_folded(small):
    small.inside(f"truncate -s 0 big; {FILL}")
    small("gc", "--before", "now", "--yes")
    small.inside("head -c 2M /dev/zero > again")


def test_a_file_with_another_name_can_be_deleted_and_brought_back(small):
    small.outside(f"ln big twin; {FILL}")
    before = small.outside(FINGERPRINT)
    small.inside("rm twin")
    small("undo")
    assert small.outside(FINGERPRINT) == before


def test_with_no_inodes_left_deleting_and_rollback_work(small):
    before = small.outside(FINGERPRINT)
    small.outside("mkdir ../empties; n=0; while true > ../empties/$n; do n=$((n + 1)); done")
    small.inside("rm big many/1")
    small("undo")
    assert small.outside(FINGERPRINT) == before


def test_a_rollback_that_would_not_fit_the_folder_s_disk_changes_nothing(cowfs, sandbox):
    sandbox.arrange("mkdir disk; mount -t tmpfs -o size=32m disk disk; mkdir disk/project")
    agent = cowfs.at(sandbox.root / "disk/project")
    before = agent.outside(f"head -c 20M /dev/urandom > big; {FINGERPRINT}")
    agent.mount(".")
    agent.inside("echo small > big; head -c 25M /dev/zero > junk")
    assert_one_line(agent("undo", status=1), "no room", "--no-redo")
    assert agent.outside("cat big") == "small\n"
    agent("undo", "--no-redo")
    assert agent.outside(FINGERPRINT) == before
