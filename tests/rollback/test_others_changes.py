"""What someone else did is kept and named, unless forced; and nothing unverified is called restored."""

import os

import pytest

from cowfs.errors import CowfsError
from cowfs.rollback.restorer import Restorer
from cowfs.store.tables import Table
from tests.support.tree import assert_same


@pytest.fixture
def root(scene):
    (scene.root / "folder").mkdir()
    (scene.root / "folder" / "file").write_text("original")
    (scene.root / "other").write_text("other")
    return scene.root


def left(scene, report):
    return [os.path.relpath(item["path"], scene.root) for item in report["left"]]


def save_by_rename(path):
    path.with_name("draft").write_text("theirs")
    path.with_name("draft").rename(path)


def edit_keeping_size_and_mtime(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("x" * before.st_size)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


OUTSIDE_EDITS = {
    "in place": lambda path: path.write_text("theirs"),
    "by rename": save_by_rename,
    "stealthy": edit_keeping_size_and_mtime,
    "chmod": lambda path: path.chmod(0o600),
    "delete": lambda path: path.unlink(),
}


@pytest.mark.parametrize("edit", OUTSIDE_EDITS)
def test_an_outside_edit_is_kept_then_forced_then_brought_back(scene, root, edit):
    before = scene.snapshot()
    scene.overwrite("folder/file", b"agent")
    scene.unlink("other")
    OUTSIDE_EDITS[edit](root / "folder" / "file")
    theirs = scene.snapshot("folder")
    assert left(scene, scene.rollback(seq=0)) == ["folder/file"]
    assert_same(theirs, scene.snapshot("folder"))
    assert (root / "other").read_text() == "other"
    assert left(scene, scene.rollback(seq=0, force=True)) == []
    assert scene.snapshot()[b"folder/file"] == before[b"folder/file"]
    assert left(scene, scene.rollback("redo")) == []
    assert_same(theirs, scene.snapshot("folder"))


@pytest.mark.parametrize("edit", ["in place", "by rename"])
def test_a_deleted_file_comes_back_with_the_outside_edit_made_before(scene, root, edit):
    scene.overwrite("folder/file", b"agent")
    OUTSIDE_EDITS[edit](root / "folder" / "file")
    scene.remove_tree("folder")
    report = scene.rollback(seq=0)
    assert (root / "folder" / "file").read_text() == "theirs"
    assert left(scene, report) == ["folder/file"]


@pytest.mark.parametrize(("theirs", "is_exact"), [("original agent theirs", True), ("REWRITTEN altogether", False)])
def test_forcing_past_unsaved_bytes_is_checked(scene, root, theirs, is_exact):
    scene.write("folder/file", None, b" agent")
    (root / "folder" / "file").write_text(theirs)
    report = scene.rollback(seq=0, force=True)
    assert ((root / "folder" / "file").read_text() == "original") == is_exact
    assert left(scene, report) == ([] if is_exact else ["folder/file"])


def test_a_new_folder_stays_for_what_someone_put_in_it(scene, root):
    scene.mkdir("new")
    scene.create("new/agents", b"x")
    (root / "new" / "deep").mkdir()
    (root / "new" / "deep" / "theirs").write_text("theirs")
    assert left(scene, scene.rollback(seq=0)) == ["new", "new/deep"]
    assert os.listdir(root / "new") == ["deep"]
    assert left(scene, scene.rollback(seq=0, force=True)) == []
    assert not (root / "new").exists()
    scene.rollback("redo")
    assert (root / "new" / "deep" / "theirs").read_text() == "theirs"


def test_a_folder_that_a_program_remade_gets_its_old_contents(scene, root):
    scene.remove_tree("folder")
    (root / "folder").mkdir()
    (root / "folder" / "cache").write_text("theirs")
    for _ in range(2):
        assert left(scene, scene.rollback(seq=0)) == []
        assert sorted(os.listdir(root / "folder")) == ["cache", "file"]


def test_a_file_moved_by_someone_else_between_two_moves_gets_one_name(scene, root):
    scene.rename("other", "b")
    (root / "b").rename(root / "c")
    scene.rename("c", "d")
    assert left(scene, scene.rollback(seq=0))
    assert sorted(os.listdir(root)) == ["c", "folder"]


def test_one_path_comes_back_into_a_folder_that_replaced_its_own(scene, root):
    scene.remove_tree("folder")
    scene.mkdir("folder")
    scene.create("folder/clone", b"fresh")
    assert left(scene, scene.rollback(seq=0, paths=[str(root / "folder" / "file")])) == []
    assert sorted(os.listdir(root / "folder")) == ["clone", "file"]


def test_undo_with_force_finishes_the_last_undo_instead_of_going_further(scene, root):
    scene.create("earlier", b"x")
    scene.begin_step()
    scene.overwrite("other", b"agent")
    (root / "other").write_text("theirs")
    assert left(scene, scene.rollback("undo")) == ["other"]
    assert left(scene, scene.rollback("undo", force=True)) == []
    assert (root / "other").read_text() == "other"
    assert (root / "earlier").exists()


def test_a_lost_held_file_is_named(scene, root):
    scene.remove_tree("folder")
    for held in os.scandir(f"{scene.store_path}/held"):
        os.unlink(held)
    assert left(scene, scene.rollback(seq=0)) == ["folder/file"]


def test_a_damaged_block_stops_the_rollback_before_any_change(scene, root):
    scene.overwrite("other", b"agent")
    scene.remove_tree("folder")
    for address, _ in scene.store.tables.scan(Table.BLOCKS):
        scene.store.tables.put(Table.BLOCKS, address, None)
    damaged = scene.snapshot()
    with pytest.raises(CowfsError, match=r"other .*missing"):
        scene.rollback(seq=0)
    assert_same(damaged, scene.snapshot())
    assert left(scene, scene.rollback(seq=0, skip_damaged=True)) == ["other"]
    assert (root / "folder" / "file").read_text() == "original"


def test_a_restore_that_silently_did_nothing_is_caught(scene, root, monkeypatch):
    scene.write("other", 0, b"O")
    scene.chmod("folder", 0o700)
    monkeypatch.setattr(Restorer, "restore", lambda *_: None)
    report = scene.rollback(seq=0)
    assert (left(scene, report), report["verified"], report["actions"]) == (["folder", "other"], False, [])


@pytest.mark.parametrize("edit", ["delete", "by rename"])
def test_a_name_that_ended_as_it_began_is_still_checked(scene, root, edit):
    scene.rename("other", "away")
    scene.rename("away", "other")
    scene.overwrite("other", b"agent")
    OUTSIDE_EDITS[edit](root / "other")
    assert left(scene, scene.rollback(seq=0)) == ["other"]
    assert left(scene, scene.rollback(seq=0, force=True)) == []
    assert (root / "other").read_text() == "other"


def test_an_outside_delete_of_a_remade_file_is_a_conflict(scene, root):
    scene.unlink("other")
    scene.create("other", b"agent")
    (root / "other").unlink()
    assert left(scene, scene.rollback(seq=0)) == ["other"]
    assert not (root / "other").exists()


def test_a_later_step_s_delete_is_a_conflict_for_only(scene, root):
    scene.rename("other", "moved")
    scene.begin_step()
    scene.unlink("moved")
    assert left(scene, scene.rollback(step=1, only=True)) == ["other"]
    assert not (root / "other").exists()


def test_outside_work_that_history_can_only_infer_is_named(scene, root):
    mark = scene.mark()
    while (root / "other").stat().st_mtime_ns <= scene.store.marks[1].time_ns:
        (root / "other").write_text("theirs")
    scene.overwrite("other", b"agent")
    scene.create("folder/new")
    (root / "folder" / "new").rename(root / "folder" / "theirs")
    noted = {os.path.relpath(note["path"], root) for note in scene.rollback(mark=mark)["notes"]}
    assert {"other", "folder/new"} <= noted
    assert (root / "other").read_text() == "theirs"


def test_an_undo_that_could_do_nothing_can_be_tried_again(scene, root):
    scene.unlink("other")
    (root / "other").write_text("in the way")
    assert left(scene, scene.rollback("undo")) == ["other"]
    (root / "other").unlink()
    assert left(scene, scene.rollback("undo")) == []
    assert (root / "other").read_text() == "other"


def test_a_path_takes_in_the_hard_links_under_it(scene, root):
    os.link(root / "other", root / "folder" / "link")
    scene.overwrite("other", b"agent")
    scene.rollback(seq=0, paths=[str(root / "folder")])
    assert (root / "folder" / "link").read_text() == "other"


@pytest.mark.parametrize(("path", "cause"), [("root/typo", "does not exist"), ("store", "not covered")])
def test_a_path_with_no_history_is_refused(scene, root, path, cause):
    scene.unlink("other")
    with pytest.raises(CowfsError, match=cause):
        scene.rollback(seq=0, paths=[str(root.parent / path)])
