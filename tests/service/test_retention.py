"""Retention, on a clock that the test turns."""

import os
from random import Random

import pytest

from cowfs.errors import CowfsError
from cowfs.service.upkeep import Upkeep
from cowfs.store.tables import Table, number_key
from tests.support.random_changes import change_at_random, populate
from tests.support.tree import assert_same

DAY_NS = 86400 * 10**9


@pytest.fixture
def days(scene):
    """One deleted MiB on each of ten days, with a mark before it. It is now the evening of the last."""
    now = [0]
    scene.clock = lambda: now[0]
    scene.reopen()
    marks = []
    for day in range(1, 11):
        now[0] = day * DAY_NS
        (scene.root / f"day{day}").write_bytes(os.urandom(1 << 20))
        marks.append(scene.mark())
        scene.begin_run()
        scene.unlink(f"day{day}")
    now[0] += DAY_NS // 2
    return marks


def tend(scene, **settings):
    for key, value in settings.items():
        scene.ask("config", action="set", key=key, values=[value])
    told = []
    Upkeep(scene.site, told.append).tend()
    return told


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, 10), ({"keep": "5d"}, 5), ({"max_size": "9MiB"}, 6), ({"max_size": "1MiB"}, 3), ({"keep": "1d"}, 1)],
)
def test_upkeep_keeps_what_the_settings_say_and_three_days_whatever_the_size(scene, days, settings, kept):
    told = tend(scene, **settings)
    assert len(os.listdir(f"{scene.store_path}/held")) == kept
    assert bool(told) == (settings.get("max_size") == "1MiB")
    if kept < len(days):
        with pytest.raises(CowfsError, match="collected"):
            scene.rollback(mark=days[-kept - 1])
    assert scene.rollback(mark=days[-kept])["left"] == []
    assert len(os.listdir(scene.root)) == kept


def test_numbers_are_not_given_twice_after_everything_was_collected(scene, days):
    last = (scene.store.journal.last_seq, scene.store.files.rows.last, scene.store.steps.last, scene.store.runs.last)
    scene.ask("gc", mark=scene.mark())
    scene.reopen()
    assert (
        scene.store.journal.last_seq,
        scene.store.files.rows.last,
        scene.store.steps.last,
        scene.store.runs.last,
    ) == last
    assert len(scene.ask("log")["runs"]) <= 2


def test_a_held_file_whose_record_was_lost_is_not_overwritten(scene):
    stray = f"{scene.store_path}/held/1"
    with open(stray, "w") as file:
        file.write("the only copy")
    (scene.root / "file").write_text("new")
    scene.unlink("file")
    (problem,) = scene.ask("fsck")["problems"]
    with open(problem["path"]) as file:
        assert file.read() == "the only copy"


@pytest.mark.parametrize("seed", range(int(os.environ.get("COWFS_TEST_SEEDS", "12"))))
def test_gc_never_takes_what_a_later_mark_needs(scene, seed):
    populate(scene.root)
    random, trees = Random(seed), []
    for _ in range(10):
        trees.append((scene.mark(), scene.snapshot()))
        for _ in range(8):
            change_at_random(scene, random)
        if random.random() < 0.5:
            del trees[: random.randrange(len(trees))]
            scene.ask("gc", mark=trees[0][0])
            assert scene.ask("fsck")["problems"] == []
        mark, tree = random.choice(trees)
        assert scene.rollback(mark=mark)["left"] == []
        assert_same(tree, scene.snapshot())


def test_a_collected_mark_cannot_be_pinned(scene, days):
    scene.ask("gc", mark=days[5])
    with pytest.raises(CowfsError, match="collected"):
        scene.ask("mark", name=days[0], pin=True)


def test_a_step_that_gc_dropped_can_go_on(scene, days):
    scene.actor = scene.actor._replace(run=0, step=2)
    scene.ask("gc", mark=days[5])
    assert scene.store.steps.get(2) is None
    mark = scene.mark()
    scene.create("late")
    assert scene.rollback(mark=mark, force=True)["left"] == []
    assert not (scene.root / "late").exists()


def test_undo_of_a_half_collected_step_is_refused(scene):
    scene.create("first")
    mark = scene.mark()
    scene.create("second")
    scene.ask("gc", mark=mark)
    with pytest.raises(CowfsError, match="collected"):
        scene.rollback("undo")


def test_a_damaged_step_spoils_only_the_rollbacks_that_span_it(scene, days):
    scene.store.tables.put(Table.STEPS, number_key(3), b"damaged row")
    with pytest.raises(CowfsError, match="fsck"):
        scene.rollback(mark=days[0])
    assert scene.rollback(mark=days[5])["left"] == []
    assert len(scene.ask("fsck")["problems"]) == 1


def test_a_refusal_by_the_size_limit_is_explained_and_spares_deletes(scene):
    (scene.root / "big").write_bytes(bytes(range(256)) * 8192)
    os.link(scene.root / "big", scene.root / "link")
    tend(scene, max_size="1MiB")
    with pytest.raises(OSError, match="No space"):
        scene.truncate("big", 0)
    assert "2,097,152 bytes" in tend(scene)[0]
    scene.unlink("link")


def test_what_no_redo_gave_up_spoils_only_the_moments_that_need_it(scene):
    (scene.root / "file").write_bytes(b"x" * 20_000)
    before, first = scene.snapshot(), scene.mark()
    scene.write("file", 0, b"agent")
    second = scene.mark()
    for _ in range(2):
        assert scene.rollback(mark=first, no_redo=True)["left"] == []
        assert_same(before, scene.snapshot())
    assert len(scene.rollback(mark=second)["left"]) == 1


def test_a_file_rebuilt_after_no_redo_is_not_taken_for_the_one_given_up(scene):
    scene.volume.area = None
    (scene.root / "file").write_bytes(b"first")
    present = scene.mark()
    scene.unlink("file")
    absent = scene.mark()
    scene.rollback(mark=present)
    scene.overwrite("file", b"other")
    edited = scene.mark()
    scene.rollback(mark=absent, no_redo=True)
    scene.rollback(mark=present)
    assert len(scene.rollback(mark=edited)["left"]) == 1
    assert (scene.root / "file").read_bytes() == b"first"
