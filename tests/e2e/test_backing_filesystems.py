"""Filesystems on which an inode's identity, or a hole, is not as on the usual ext4."""

import pytest

# The test's own process cannot see into the sandbox's mounts.
FINGERPRINT = """
    find . -name '.cowfs-held-*' -prune -o -printf '%p %y %m %U %T@ %l\\n' | sort
    find . -name '.cowfs-held-*' -prune -o -type f -exec cksum {} + | sort
"""
SEED = "mkdir -p project/folder; cd project; echo t > t; echo g > g; ln g h; echo deep > folder/deep; ln -s t link"
DISKS = {
    "overlay": f"mkdir lower upper work; (cd lower; {SEED}); "
    "mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work disk",
    "btrfs": f"truncate -s 256M image; mkfs.btrfs -q image; mount -o loop image disk; cd disk; {SEED}",
    "small blocks": f"truncate -s 32M image; mkfs.ext4 -q -b 1024 image; mount -o loop image disk; cd disk; {SEED}",
}


@pytest.fixture
def on(cowfs, sandbox):
    def arrange(disk, script="true"):
        sandbox.arrange(f"mkdir disk; {DISKS[disk]}")
        driver = cowfs.at(sandbox.root / "disk/project")
        before = driver.outside(f"{script}; {FINGERPRINT}")
        driver.mount(".")
        return driver, before

    return arrange


@pytest.mark.parametrize("disk", DISKS)
@pytest.mark.parametrize("damage", ["echo x >> g; chmod 600 t; rm t link", "mv g gg; rm -r folder; echo new > t"])
def test_undo_and_redo(on, disk, damage):
    agent, before = on(disk)
    after = agent.inside(f"{damage}; {FINGERPRINT}")
    for command, tree in (("undo", before), ("redo", after), ("undo", before)):
        agent(command)
        assert agent.outside(FINGERPRINT) == tree


def test_a_reused_inode_number_on_an_overlay_is_another_file(on):
    agent, _ = on("overlay", "echo old > upper-file")
    agent.inside("echo new > upper-file")
    agent.outside("rm upper-file; sleep 0.02; echo precious > unrelated")
    agent.inside("echo more >> unrelated")
    agent("rollback", "--to", "1h", "--force")
    assert agent.outside("cat upper-file unrelated") == "old\nprecious\n"


def test_a_renamed_btrfs_subvolume_goes_back(on):
    agent, before = on("btrfs", "btrfs -q subvolume create part; echo data > part/file")
    agent.inside("echo more >> part/file; mv part renamed; echo again >> renamed/file")
    agent("undo")
    assert agent.outside(FINGERPRINT) == before


@pytest.mark.parametrize("disk", ["btrfs", "small blocks"])
def test_holes_come_back(on, disk):
    holes = "sync; python3 -c \"import os; f = os.open('sparse', 0); print(os.lseek(f, 0, 4), os.lseek(f, 4096, 3))\""
    agent, _ = on(disk, "echo start > sparse; truncate -s 1M sparse; echo end >> sparse")
    before = agent.outside(holes)
    agent.inside("head -c 5000 /dev/urandom > sparse")
    agent("undo")
    assert agent.outside(holes) == before
