"""Bad input either works as one would expect, or gets one line and changes nothing."""

import pytest

from tests.support.driver import assert_one_line, state
from tests.support.tree import assert_same


def assert_mount_refused(cowfs, args, cause):
    before = state(cowfs.cwd)
    result = cowfs("mount", *args, status=None)
    assert result.returncode in (1, 2)
    assert_one_line(result, cause)
    assert cowfs.json("status")["mounted"] == []
    cowfs.sandbox.assert_nothing_left()
    assert_same(before, state(cowfs.cwd))


@pytest.mark.parametrize(
    "args",
    [["missing"], ["docs", "missing"], ["--here", "docs", "missing"], ["docs/guide"], ["/proc"]],
    ids="+".join,
)
def test_a_path_that_cannot_be_covered(cowfs, files, args):
    assert_mount_refused(cowfs, args, args[-1])


def test_no_fuse_device(cowfs, sandbox, project):
    sandbox.arrange("mount -t tmpfs dev /dev; mknod -m 666 /dev/null c 1 3")
    assert_mount_refused(cowfs, [project], "/dev/fuse")


def test_a_fuse_device_that_the_user_cannot_open(user, sandbox, project):
    sandbox.arrange("chmod 600 /run/fuse")  # the sandbox's own node, which is bound over /dev/fuse
    assert_mount_refused(user, [project], "/dev/fuse")


def test_a_second_mount_on_the_same_store(cowfs, home, project, files):
    with cowfs.rolled_back(project):
        first = cowfs.json("status")
        assert_one_line(cowfs("mount", home, status=1), "unmount")
        second = cowfs.json("status")
        assert (second["mounted"], second["pid"]) == (first["mounted"], first["pid"])
        cowfs.inside("rm -r docs")


@pytest.mark.parametrize(
    "args",
    [[".", "docs"], ["docs/deep", "."], [".", "../project/"], ["../alias"]],
    ids=["nested", "nested-first", "repeated", "symlink"],
)
def test_nested_and_repeated_paths_simply_work(cowfs, sandbox, project, files, args):
    (sandbox.root / "alias").symlink_to(project)
    before = state(project)
    cowfs.mount(*args)
    assert cowfs.json("status")["mounted"] == [str(project)]
    cowfs.inside("rm -r a docs")
    assert not (project / "docs").exists()
    cowfs("undo")
    assert_same(before, state(project))


def test_requests_that_make_no_sense_change_nothing(mounted, project):
    mounted.inside("rm a")
    changed, log = state(project), mounted.json("log")
    for when in ("teatime", "25:61", "2020-13-45", ""):
        for command in ("rollback", "diff"):
            assert_one_line(mounted(command, "--to", when, status=2), when)
    for args, cause in [
        (["rollback", "--to", "2200-01-01T00:00"], "future"),
        (["rollback", "--step", "999"], "999"),
        (["rollback", "--run", "999"], "999"),
        (["show", "999"], "999"),
    ]:
        result = mounted(*args, status=None)
        assert result.returncode in (1, 2)
        assert_one_line(result, cause)
    for args in (
        ["rollback"],
        ["rollback", "--to", "1h", "--step", "1"],
        ["rollback", "--to", "1h", "--only"],
    ):
        mounted(*args, status=2)
    assert_same(changed, state(project))
    assert mounted.json("log") == log


def test_commands_on_a_store_with_no_history(cowfs):
    for args in (["undo"], ["redo"], ["unmount"], ["log"], ["rollback", "--to", "1h"]):
        result = cowfs(*args, status=None)
        assert result.returncode in (0, 1)
        assert (result.stdout + result.stderr).strip()
