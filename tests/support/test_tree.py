"""The comparison must notice each kind of difference on its own, and nothing else."""

import os
import stat
import subprocess

import pytest

from tests.support.tree import assert_same, differences, snapshot

MIB = 1 << 20
PREPARE = f"""
    mkdir folder
    echo one > file
    echo one > twin
    ln file file-link
    ln twin twin-link
    ln -s file symlink
    truncate -s {MIB} sparse
    mknod device c 1 3
    touch "$(printf 'caf\\351')"
"""
FREEZE_TIMES = "find . -exec touch -h -d @1000000000 {} +"


def sh(script, cwd):
    subprocess.run(["sh", "-ec", script], cwd=cwd, check=True)


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "tree"
    root.mkdir()
    sh(PREPARE + FREEZE_TIMES, root)
    return root


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("rm sparse", "sparse: missing file"),
        ("mkdir new", "new: extra folder"),
        ("rm caf*", r"caf\xe9: missing file"),
        ("rmdir folder; mkfifo folder", "folder: type was folder, is fifo"),
        ("echo two > file", "file: content"),
        ("echo more >> file", "file: size"),
        ("chmod u+s file", "file: mode"),
        ("chown -h 7 symlink", "symlink: uid"),
        ("chgrp 7 folder", "folder: gid"),
        ("ln -sfn twin symlink", "symlink: target"),
        ("rm device; mknod device c 1 5", "device: rdev"),
        ("ln sparse ../elsewhere", "sparse: links was 1, is 2"),
        ("ln -f file twin-link; ln -f twin file-link", "file: link_group"),
        (f"head -c {MIB} /dev/zero > sparse", f"sparse: holes was [(0, {MIB})], is []"),
        ("setfattr -n user.note -v x file", "file: xattrs"),
        ("setfacl -m u:7:r file", "file: xattrs"),
        ("setfacl -d -m u:7:r folder", "folder: xattrs"),
    ],
)
def test_notices(root, change, expected):
    before = snapshot(root)
    sh(f"{change}; {FREEZE_TIMES}", root)
    assert any(line.startswith(expected) for line in differences(before, snapshot(root)))
    with pytest.raises(AssertionError, match="the trees differ"):
        assert_same(before, snapshot(root))


@pytest.mark.parametrize("name", [".", "folder", "sparse", "symlink"])
def test_notices_a_nanosecond(root, name):
    before = snapshot(root)
    os.utime(root / name, ns=(0, 10**18 + 1), follow_symlinks=False)
    assert differences(before, snapshot(root)) == [f"{name}: mtime_ns was {10**18}, is {10**18 + 1}"]


def test_a_faithful_copy_is_the_same(root):
    os.mknod(root / "socket", stat.S_IFSOCK | 0o600)
    before = snapshot(root)
    sh("cp -a tree copy; touch -a copy/file", root.parent)
    assert_same(before, snapshot(root.parent / "copy"))


def test_ignores_by_name_or_by_path(root):
    sh("mkdir -p folder/.held-1/deep folder/store store", root)
    tree = snapshot(root, ignore=[".held-*", "folder/store"])
    assert [path for path in tree if path.startswith(b"folder/")] == []
    assert b"store" in tree
