"""rollback with each of its flags, undo and redo."""

import json
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support.driver import assert_one_line, paths, state
from tests.support.tree import assert_same


def epoch(nanoseconds):
    return f"@{nanoseconds // 10**9}.{nanoseconds % 10**9:09d}"


def apply(cowfs, project, *scripts):
    """Run each script on its own. Return the trees from before the first to after the last, and the steps."""
    trees = [state(project)]
    for script in scripts:
        cowfs.inside(script)
        trees.append(state(project))
        assert trees[-1] != trees[-2]
    return trees, [step for step in cowfs.json("log")["steps"] if step["changes"]]


def test_a_time_between_edits_milliseconds_apart_gives_exactly_that_state(mounted, project):
    editor = """
import json, os, time
moments = []
for text in (None, "one", "second edit", "3"):
    if text:
        with open("a", "w") as file:
            file.write(text)
    mtime_ns = os.stat("a").st_mtime_ns
    time.sleep(0.001)
    moments.append([time.time_ns(), text or "a0\\n", mtime_ns])
    time.sleep(0.001)
print(json.dumps(moments))
"""
    before = state(project)
    moments = json.loads(mounted.run("python", "-c", editor).stdout)
    for index in (2, 1, 0, 1, 2, 3, 1, 3, 0):
        moment, text, mtime_ns = moments[index]
        assert mounted.rollback("--to", epoch(moment))["moment_ns"] == moment
        assert ((project / "a").read_text(), (project / "a").stat().st_mtime_ns) == (text, mtime_ns)
    assert_same(before, state(project))


def test_a_time_after_a_rollback_means_the_tree_as_it_was_then(mounted, project):
    before = state(project)
    mounted("mark", "start")
    mounted.inside("rm -r docs; echo first > a")
    first = state(project)
    mounted("mark", "first")
    mounted.rollback("--to", "start")
    mounted("mark", "back")
    mounted.inside("mv docs papers; echo second >> a")
    second = state(project)
    mounted("mark", "second")
    for name, tree in [("first", first), ("back", before), ("second", second), ("start", before)]:
        mounted.rollback("--to", name)
        assert_same(tree, state(project))


def test_ways_to_write_a_time(mounted, project):
    trees, _ = apply(mounted, project, "rm a")
    moment = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=2)
    # A zone in which it is now early afternoon, so that "14:05" can never mean yesterday.
    hours = 13 - moment.hour
    local = moment.astimezone(timezone(timedelta(hours=hours)))
    caller = mounted.with_env(TZ=f"UTC{-hours:+d}" if hours else "UTC")

    def resolve(when, caller=caller):
        return caller.json("diff", "--to", when)["moment_ns"] / 1e9

    for when in (
        moment.isoformat(),
        f"{moment:%FT%T}.000Z",
        f"{local:%F %T}",
        f"{local:%H:%M}",
        f"1:{local:%M}pm",
        f"@{moment.timestamp():.0f}",
    ):
        assert resolve(when) == moment.timestamp(), when
    assert resolve(f"yesterday {local:%H:%M}") == moment.timestamp() - 86400
    assert resolve(mounted.outside(f"date -d @{moment.timestamp():.0f}").strip(), mounted) == moment.timestamp()
    for when in ("10m", "10 minutes ago"):
        earliest = time.time() - 600
        assert earliest <= resolve(when) <= time.time() - 600

    assert f"{moment:%H:%M}" in mounted("rollback", "--to", moment.isoformat()).stdout
    assert_same(trees[0], state(project))


def test_step_takes_back_that_step_and_all_later_ones(mounted, project):
    trees, steps = apply(mounted, project, "echo a1 > a", "rm -r docs", "echo a2 > a")
    assert mounted.rollback("--step", steps[1]["id"])["runs"] == [steps[1]["run"], steps[2]["run"]]
    assert_same(trees[1], state(project))


def test_only_takes_back_one_step(mounted, project):
    trees, steps = apply(mounted, project, "echo a1 > a", "rm -r docs/deep", "echo b1 > b")
    mounted.rollback("--step", steps[1]["id"], "--only")
    docs = {path: entry for path, entry in trees[0].items() if b"docs" in path}
    assert_same(trees[3] | docs, state(project))


def test_only_keeps_a_file_that_a_later_step_changed(mounted, project):
    _, steps = apply(mounted, project, "echo a1 > a; echo b1 > b", "echo a2 >> a")
    report = mounted.json("rollback", "--step", steps[0]["id"], "--only", status=3)
    assert paths(report["left"]) == {project / "a"}
    assert mounted.inside("cat a b") == "a1\na2\nb0\n"


def test_run_takes_back_one_of_two_interleaved_runs(mounted, project):
    before = state(project)
    with mounted.talk_inside("sh") as first, mounted.talk_inside("sh") as second:
        first.ask("echo a1 > a")
        second.ask("echo b1 > b")
        mounted("mark", "middle")
        middle = state(project)
        first.ask("rm -r docs/deep")
        second.ask("echo b2 > b")
        assert_one_line(mounted("undo", status=None), "--run")
        assert mounted.outside("cat b") == "b2\n"
    run = next(
        step["run"]
        for step in mounted.json("log")["steps"]
        if project / "a" in paths(mounted.json("show", step["id"])["changes"])
    )
    kept = {b"project/b": state(project)[b"project/b"]}
    assert mounted.rollback("--to", "middle", "--run", run)["runs"] == [run]
    assert_same(middle | kept, state(project))
    mounted("redo")
    mounted.rollback("--run", run)
    assert_same(before | kept, state(project))


def test_path_limits_a_rollback(mounted, project):
    mounted("mark", "before")
    trees, _ = apply(mounted, project, "echo a1 > a; echo b1 > b; rm -r docs/*")
    mounted.rollback("--to", "before", "--path", "a", "--path", project / "docs")
    assert_same(trees[0] | {b"project/b": trees[1][b"project/b"]}, state(project))
    mounted.rollback("--to", "before")
    assert_same(trees[0], state(project))


@pytest.mark.parametrize(
    ("flags", "answer", "tree"),
    [([], "n\n", 1), ([], "y\n", 0), (["--yes"], "", 0)],
    ids=["no", "yes", "flag"],
)
def test_on_a_terminal_a_rollback_asks_first(mounted, project, flags, answer, tree):
    trees, _ = apply(mounted, project, "rm a")
    with mounted.talk(mounted.command, "rollback", "--to", "1h", *flags, terminal=True) as terminal:
        if answer:
            terminal.expect("?")
            assert_same(trees[1], state(project))
            terminal.send(answer)
        assert terminal.wait() == 0 or answer == "n\n"
    assert_same(trees[tree], state(project))


def test_undo_walks_back_and_redo_walks_forward(mounted, project):
    trees, steps = apply(mounted, project, "echo a1 > a", "rm -r docs", "mv a b")
    mounted.inside("cat b")
    for command, tree in [("undo", 2), ("undo", 1), ("redo", 2), ("undo", 1), ("undo", 0), ("redo", 1)]:
        assert mounted.json(command)["verified"]
        assert_same(trees[tree], state(project))
    log = {step["id"]: step for step in mounted.json("log")["steps"]}
    assert [log[step["id"]]["undone"] for step in steps] == [False, True, True]
    assert [step["kind"] for step in log.values()][-3:] == ["undo", "undo", "redo"]


def test_undo_can_pick_a_run(mounted, project):
    _, steps = apply(mounted, project, "echo a1 > a", "echo b1 > b")
    mounted("undo", "--run", steps[0]["run"])
    assert mounted.inside("cat a b") == "a0\nb1\n"


def test_an_outside_edit_is_kept_and_named_unless_forced(mounted, project):
    mounted("mark", "before")
    trees, _ = apply(mounted, project, "echo a1 > a; echo b1 > b")
    (project / "a").write_text("from outside\n")
    edited = {b"project/a": state(project)[b"project/a"]}

    result = mounted("rollback", "--to", "before", status=3)
    assert str(project / "a") in result.stdout + result.stderr
    assert_same(trees[0] | edited, state(project))
    [left] = mounted.json("rollback", "--to", "before", status=3)["left"]
    assert left["path"] == str(project / "a")
    assert left["reason"]

    mounted.rollback("--to", "before", "--force")
    assert_same(trees[0], state(project))
    mounted("redo")
    assert_same(trees[0] | edited, state(project))


@pytest.mark.parametrize(
    ("inside", "name"),
    [("rm a", "a"), ("mkdir new; touch new/agents", "new/theirs"), ("echo agent > new", "new")],
    ids=["in-place-of-a-deleted-file", "in-a-new-folder", "over-a-new-file"],
)
def test_a_file_written_from_outside_survives(mounted, project, inside, name):
    mounted("mark", "before")
    trees, _ = apply(mounted, project, inside)
    (project / name).write_text("from outside\n")
    left = paths(mounted.json("rollback", "--to", "before", status=3)["left"])
    assert left & {project / name, project / name.split("/")[0]}
    assert (project / name).read_text() == "from outside\n"

    mounted.rollback("--to", "before", "--force")
    assert_same(trees[0], state(project))
    mounted("redo")
    assert (project / name).read_text() == "from outside\n"


def test_an_outside_edit_to_another_file_is_no_conflict(mounted, project):
    apply(mounted, project, "echo a1 > a")
    (project / "b").write_text("from outside\n")
    mounted.rollback("--to", "2 minutes ago")
    assert mounted.inside("cat a b") == "a0\nfrom outside\n"
