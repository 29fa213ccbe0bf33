"""Retention, on a clock that the test turns."""

import os
from random import Random

import pytest

from cowfs.errors import CowfsError
from cowfs.service.upkeep import Upkeep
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
