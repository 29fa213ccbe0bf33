"""Many writers, several runs, and processes that are alive when they should not be."""

import sys

import pytest

from tests.faults.crash_campaign import load, visible_state
from tests.faults.crash_helpers import kill, named
from tests.support.driver import assert_one_line, paths, state
from tests.support.sandbox import wait_until
from tests.support.tree import assert_same

pytestmark = pytest.mark.timeout(120)

COUNTER = """
import itertools, os, select
fd = os.open("a", os.O_WRONLY | os.O_APPEND)
for number in itertools.count():
    os.write(fd, b"%d\\n" % number)
    if number == 0:
        print("started", flush=True)
    if select.select([0], [], [], 0.001)[0]:
        break
"""


def test_eight_writers_on_the_same_names(mounted, project):
    mounted.outside("mkdir -p x/y y/z z")
    before = visible_state(project)
    mounted("mark", "before")
    mounted.run(*load(project, 1, 8, 400))
    after = visible_state(project)
    assert mounted.json("status")["changes"] > 1000
    mounted.rollback("--to", "before")
    assert_same(before, visible_state(project))
    mounted("redo")
    assert_same(after, visible_state(project))


def test_eight_writers_append_to_one_file_and_no_line_is_lost(mounted, project):
    before = state(project)
    mounted.inside("for w in 1 2 3 4 5 6 7 8; do for n in $(seq 100); do echo $w-$n >> a; done & done; wait")
    lines = (project / "a").read_text().split()
    assert sorted(lines) == sorted(["a0", *(f"{writer}-{n}" for writer in range(1, 9) for n in range(1, 101))])
    mounted.rollback("--run", 1)
    assert_same(before, state(project))


def test_of_two_runs_at_once_only_the_chosen_one_is_undone(mounted, project):
    mounted.outside("mkdir one two")
    before = visible_state(project / "one")
    with mounted.talk_inside(*load(project / "one", 1, 2)) as first:
        first.expect("started")
        with mounted.talk_inside(*load(project / "two", 2, 2)) as second:
            second.expect("started")
            assert_one_line(mounted("undo", status=1), "--run")
            assert wait_until(lambda: mounted.json("status")["changes"] > 1000)
    other = visible_state(project / "two")
    assert mounted.rollback("--run", 1)["runs"] == [1]
    assert_same(before, visible_state(project / "one"))
    assert_same(other, visible_state(project / "two"))
    assert len(other) > 1


def test_a_file_that_both_runs_changed_is_kept_and_named(mounted, project):
    with mounted.talk_inside("sh") as first:
        first.ask("echo first > a; echo first > b")
        with mounted.talk_inside("sh") as second:
            second.ask("echo second >> a")
            report = mounted.json("rollback", "--run", 1, status=3)
    assert paths(report["left"]) == {project / "a"}
    assert [(project / name).read_text() for name in "ab"] == ["first\nsecond\n", "b0\n"]


@pytest.mark.parametrize("way", ["root-here", "user"], indirect=True)
def test_a_detached_process_still_belongs_to_its_run(way, sandbox, home, project):
    cowfs = way.cowfs
    cowfs.outside(f"echo a0 > a; mkfifo {home}/go")
    before = state(project)
    way.mount(project)
    late = f"read go < {home}/go; echo late > {project}/a; mkdir {project}/late"
    cowfs.inside(f"setsid -f env -i /bin/sh -c '{late}' < /dev/null > /dev/null 2>&1")
    assert_one_line(way.outside("unmount", status=1), "left behind")
    # What ties it to its run must outlast the daemon too.
    kill(way.daemon())
    with way.outside.talk_inside("sh") as other_run:
        other_run.ask(f"echo go > {home}/go")
        assert wait_until(lambda: not named(sandbox, "/bin/sh -c read go"))
    assert (project / "late").is_dir()
    assert way.outside.rollback("--run", 1)["runs"] == [1]
    assert_same(before, state(project))


def test_a_live_writer_waits_for_a_rollback_is_named_and_goes_on(mounted, sandbox, project):
    mounted("mark", "before")
    mounted.inside("rm -r docs; mkdir new; touch new/{1..300}")
    with mounted.talk_inside(sys.executable, "-ISc", COUNTER) as writer:
        writer.expect("started")
        report = mounted.rollback("--to", "before")
        assert [holder["pid"] for holder in report["open_by"]] == named(sandbox, f"{sys.executable} -ISc")
        assert report["open_by"][0]["program"].startswith("python")
        assert wait_until(lambda: (project / "a").read_text() != "a0\n")
    assert writer.wait() == 0
    old, *numbers = (project / "a").read_text().split()
    assert old == "a0"
    assert int(numbers[0]) > 0
    assert numbers == [str(int(numbers[0]) + offset) for offset in range(len(numbers))]
    assert (project / "docs/guide").exists()


def test_rollbacks_amid_busy_writers_are_each_verified(mounted, project):
    before = visible_state(project)
    mounted("mark", "before")
    with mounted.talk_inside(*load(project, 1, 4)) as writers:
        writers.expect("started")
        for _ in range(4):
            mounted.rollback("--to", "before")
    assert writers.wait() == 0
    mounted("rollback", "--to", "before")
    assert_same(before, visible_state(project))
