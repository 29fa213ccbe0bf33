"""What each mutation saves, and that it does not happen if the saving fails."""

import errno
import os
from random import Random

import pytest

from cowfs.store.intent_log import Segment
from tests.support.random_changes import populate
from tests.support.tree import assert_same

MUTATIONS = {
    "create": lambda scene: scene.create("new"),
    "mkdir": lambda scene: scene.mkdir("new"),
    "mknod": lambda scene: scene.mkfifo("new"),
    "symlink": lambda scene: scene.symlink("new", "target"),
    "link": lambda scene: scene.link("d", "new"),
    "write": lambda scene: scene.write("a/a", 10, b"new"),
    "append": lambda scene: scene.write("a/a", None, b"new"),
    "truncate": lambda scene: scene.truncate("a/a", 5),
    "unlink": lambda scene: scene.unlink("a/a"),
    "unlink a hard link": lambda scene: scene.unlink("b"),
    "rmdir": lambda scene: scene.rmdir("empty"),
    "rename": lambda scene: scene.rename("a", "new"),
    "replace": lambda scene: scene.rename("d", "a/a"),
    "exchange": lambda scene: scene.exchange("a", "d"),
    "chmod": lambda scene: scene.chmod("d", 0o600),
    "chown": lambda scene: scene.chown("c", 5, 5),
    "utimes": lambda scene: scene.set_mtime("a", 5),
    "setxattr": lambda scene: scene.set_xattr("b", b"user.one", b"new"),
    "removexattr": lambda scene: scene.remove_xattr("b", b"user.one"),
}


class Crash(BaseException):
    pass


@pytest.fixture(params=MUTATIONS)
def mutate(request, scene):
    populate(scene.root)
    (scene.root / "empty").mkdir()
    return lambda: MUTATIONS[request.param](scene)


def saved_bytes(scene):
    changes = scene.store.journal.changes.values()
    return sum(
        extent.length for change in changes for image in change.images for extent in image.extents if extent.block
    )


def test_a_change_that_cannot_be_recorded_does_not_happen(scene, mutate, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "full")

    before = scene.snapshot()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(Segment, "append", refuse)
        mutate()
    assert_same(before, scene.snapshot())
    mutate()
    assert scene.snapshot() != before
    assert scene.rollback(seq=0)["left"] == []
    assert_same(before, scene.snapshot())


@pytest.mark.parametrize("moment", ["before the disk changed", "after the disk changed"])
def test_a_crash_in_the_middle_of_a_change_is_settled(scene, mutate, moment):
    def die_with_only_the_intent_recorded(actor, change, subjects, make, conclude=None):
        def make_and_die():
            if moment.startswith("after"):
                make()
            raise Crash

        perform(actor, change, subjects, make_and_die, conclude)

    before, mark = scene.snapshot(), scene.mark()
    perform, scene.capture.recorder.perform = scene.capture.recorder.perform, die_with_only_the_intent_recorded
    with pytest.raises(Crash):
        mutate()
    scene.reopen()
    assert (scene.snapshot() != before) == moment.startswith("after")
    assert scene.rollback(mark=mark)["left"] == []
    assert_same(before, scene.snapshot())


def test_an_overwrite_saves_only_its_pages(scene):
    (scene.root / "file").write_bytes(Random(0).randbytes(1 << 20))
    scene.write("file", 70_000, b"x" * 10)
    assert saved_bytes(scene) == 4096


def test_appending_creating_and_deleting_copy_nothing(scene):
    (scene.root / "file").write_bytes(b"x" * 100_000)
    scene.write("file", None, b"more")
    scene.create("new", b"y" * 100_000)
    scene.rename("new", "file")
    scene.unlink("file")
    assert saved_bytes(scene) == 0


def test_a_hole_is_saved_as_a_hole(scene):
    (scene.root / "file").touch()
    os.truncate(scene.root / "file", 1 << 40)
    scene.truncate("file", 0)
    assert saved_bytes(scene) == 0
    scene.rollback(seq=0)
    assert ((scene.root / "file").stat().st_size, (scene.root / "file").stat().st_blocks) == (1 << 40, 0)


@pytest.mark.parametrize("reach", ["another name", "an open descriptor"])
def test_a_deleted_file_that_can_change_unseen_is_copied(scene, tmp_path, reach):
    (scene.root / "file").write_bytes(b"the only copy")
    if reach == "another name":
        os.link(scene.root / "file", tmp_path / "elsewhere")
    else:
        writer = os.open(scene.root / "file", os.O_WRONLY)
    scene.unlink("file")
    if reach == "another name":
        writer = os.open(tmp_path / "elsewhere", os.O_WRONLY)
    os.write(writer, b"scribbled over, and longer")
    os.close(writer)
    report = scene.rollback(seq=0)
    assert (scene.root / "file").read_bytes() == b"the only copy"
    assert [item["path"] for item in report["left"]] == [str(scene.root / "file")]


def test_a_symlink_swapped_in_for_a_folder_is_not_followed(scene, tmp_path):
    (scene.root / "folder").mkdir()
    (scene.root / "folder" / "file").write_text("old")
    (tmp_path / "elsewhere").mkdir()
    scene.unlink("folder/file")
    (scene.root / "folder").rmdir()
    (scene.root / "folder").symlink_to(tmp_path / "elsewhere")
    assert scene.rollback(seq=0, force=True)["left"]
    assert os.listdir(tmp_path / "elsewhere") == []
