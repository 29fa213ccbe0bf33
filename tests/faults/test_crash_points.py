"""A process death at each point between two records, with no mount: in a change, and in a rollback."""

import os
import time
from itertools import count
from random import Random

import pytest

from cowfs import linux
from cowfs.store.intent_log import Segment
from cowfs.store.tables import Table, number_key
from tests.support.random_changes import change_at_random, populate
from tests.support.tree import assert_same

DIED = 9


def dies_in(scene, work, point):
    """Do `work` in a child that dies at its `point`th chance. False if it finished first."""
    scene.close()
    if (pid := os.fork()) == 0:
        try:
            scene.open()
            chances = count(1)

            def between_chances(call):
                def wrapper(*arguments):
                    if next(chances) == point:
                        os._exit(DIED)
                    call(*arguments)
                    if next(chances) == point:
                        os._exit(DIED)

                return wrapper

            Segment.append, linux.rename = between_chances(Segment.append), between_chances(linux.rename)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    scene.open()
    assert status in (0, DIED)
    return status == DIED


def assert_restores(scene, expected, *arguments, **request):
    report = scene.rollback(*arguments, **request)
    assert report["left"] == []
    assert_same(expected, scene.snapshot())


CHANGES = {
    "create": lambda scene: scene.create("a/new", b"new"),
    "mkdir": lambda scene: scene.mkdir("new"),
    "symlink": lambda scene: scene.symlink("new", "b"),
    "link": lambda scene: scene.link("d", "a/new"),
    "overwrite": lambda scene: scene.overwrite("a/a", b"new"),
    "fill a hole": lambda scene: scene.write("d", 5000, b"new"),
    "unlink": lambda scene: scene.unlink("d"),
    "unlink one of two names": lambda scene: scene.unlink("b"),
    "remove a folder": lambda scene: scene.remove_tree("a/b"),
    "move a folder": lambda scene: scene.rename("a/b", "new"),
    "replace": lambda scene: scene.rename("a/a", "d"),
    "replace one of two names": lambda scene: scene.rename("d", "b"),
    "exchange": lambda scene: scene.exchange("a/b", "d"),
    "chown": lambda scene: scene.chown("b", 1234, 1234),
    "xattr": lambda scene: scene.set_xattr("b", b"user.two", b"new"),
}


@pytest.mark.parametrize("holds", [True, False], ids=["held", "copied"])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_cut_at_any_point_is_taken_back_and_redone(scene, name, holds):
    scene.holds = holds
    populate(scene.root)
    # With no holding area, only a name that was seen leads back to a shared inode.
    scene.chmod("a/c", 0o644)
    before = scene.snapshot()
    for point in count(1):
        mark = scene.mark()
        scene.begin_step()
        if not dies_in(scene, lambda: CHANGES[name](scene), point):
            break
        cut, cut_mark = scene.snapshot(), scene.mark()
        assert_restores(scene, before, mark=mark)
        assert_restores(scene, cut, mark=cut_mark)
        assert_restores(scene, before, mark=mark)
    assert point > 4


def test_a_rename_cut_halfway_and_settled_much_later_is_no_conflict(scene):
    populate(scene.root)
    scene.write("d", 0, b"first")
    before, mark = scene.snapshot(), scene.mark()
    scene.write("d", 0, b"second")
    reopen = scene.open

    def open_late():
        if os.listdir(f"{scene.store_path}/held"):
            time.sleep(2.1)
        reopen()

    scene.open = open_late
    assert dies_in(scene, lambda: scene.rename("a/a", "d"), 3)
    assert_restores(scene, before, mark=mark)
    assert (scene.root / "d").stat().st_nlink == 1


def test_a_change_that_was_folded_without_its_tally_is_still_taken_back(scene):
    populate(scene.root)
    before, mark = scene.snapshot(), scene.mark()
    scene.unlink("d")
    scene.store.tables.put(Table.TALLIES, number_key(scene.actor.step), None)
    scene.reopen()
    assert_restores(scene, before, mark=mark)


@pytest.mark.parametrize("kind", ["rollback", "run", "only", "undo", "redo"])
@pytest.mark.parametrize("seed", range(2))
def test_taking_back_resumes_however_often_it_is_cut(scene, kind, seed):
    random = Random(f"{kind}{seed}")
    scene.holds = bool(seed % 2)
    populate(scene.root)
    expected, mark = scene.snapshot(), scene.mark()
    step = scene.begin_step()
    for _ in range(40):
        change_at_random(scene, random)
    if kind == "redo":
        expected = scene.snapshot()
        scene.rollback(mark=mark)
    request = {
        "rollback": {"mark": mark},
        "run": {"run": scene.actor.run},
        "only": {"step": step, "only": True},
    }.get(kind, {"kind": kind})

    def is_finished():
        last = scene.store.steps[scene.store.steps.last]
        return last.id > earlier and last.finished

    earlier, cuts = scene.store.steps.last, 0
    while dies_in(scene, lambda: scene.rollback(**request), random.randint(1, 12 + 3 * cuts)) and not is_finished():
        cuts += 1
    assert cuts
    assert not scene.store.steps[scene.store.steps.last].left_something
    assert_same(expected, scene.snapshot())
