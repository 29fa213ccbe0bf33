import pytest

from cowfs.errors import CowfsError


def make_at(scene, *times):
    for time_ns in times:
        scene.clock = lambda time_ns=time_ns: time_ns
        scene.reopen()
        scene.create(f"file{scene.store.journal.next_seq}")


@pytest.mark.parametrize(("time_ns", "seq"), [(-5, 0), (99, 0), (100, 1), (199, 1), (200, 3), (300, 4), (999, 4)])
def test_a_time_gives_the_last_change_made_by_then(scene, time_ns, seq):
    make_at(scene, 100, 200, 200, 300)
    assert scene.store.journal.seqs_at(time_ns) == [seq]


@pytest.mark.parametrize(("time_ns", "seqs"), [(50, [0]), (150, [1]), (260, [2, 4]), (350, [4]), (450, [5])])
def test_a_clock_that_steps_back_gives_a_reading_for_each_pass(scene, time_ns, seqs):
    make_at(scene, 100, 200, 300, 250, 400)
    assert scene.store.journal.seqs_at(time_ns) == seqs


def test_a_time_that_came_twice_is_refused_with_both_choices(scene):
    make_at(scene, 100, 200, 300, 250, 400)
    with pytest.raises(CowfsError, match="change:2 or --to change:4"):
        scene.rollback(time_ns=260, relative=False)
    scene.rollback(seq=2)
    assert sorted(path.name for path in scene.root.iterdir()) == ["file1", "file2"]


def test_a_failed_change_leaves_no_gap(scene):
    scene.mkdir("folder")
    with pytest.raises(FileExistsError):
        scene.mkdir("folder")
    scene.mkdir("other")
    assert [change["seq"] for change in scene.ask("show", step=1)["changes"]] == [1, 2]
