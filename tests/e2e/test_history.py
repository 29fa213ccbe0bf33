"""status, log, show, diff and mark."""

import time

from tests.support.driver import paths, state
from tests.support.tree import assert_same


def test_status(cowfs, project, store, files):
    def where():
        status = cowfs.json("status")
        return status["mounted"], status["pid"], status["runs"]

    assert where() == ([], None, [])
    cowfs.mount(project)
    status = cowfs.json("status")
    assert status["mounted"] == [str(project)]
    assert status["pid"] in cowfs.sandbox.processes()
    assert status["store"] == str(store)
    assert status["store_bytes"] > 0
    assert status["held_bytes"] == 0
    assert str(project) in cowfs("status").stdout

    with cowfs.talk_inside("sh") as shell:
        shell.ask("rm a")
        [run] = cowfs.json("log")["runs"]
        assert run["ended_ns"] is None
        assert cowfs.json("status")["runs"] == [run["id"]]
    assert cowfs.json("status")["runs"] == []
    cowfs("unmount")
    assert where() == ([], None, [])


def test_the_store_option_wins_over_the_environment(cowfs, sandbox, project):
    other = sandbox.root / "other"
    cowfs.with_env(COWFS_STORE=other).mount(project)
    assert cowfs.json("status")["mounted"] == []
    assert cowfs.json("status", "--store", other)["mounted"] == [str(project)]
    assert cowfs.json("--store", other, "status")["mounted"] == [str(project)]


def test_log_show_and_mark(mounted, project):
    start = time.time_ns()
    mounted.run("rm", "a")
    mark = mounted.json("mark", "between")
    mounted.run("sh", "-c", "chmod 600 b; mkdir new; exit 3", status=3)
    end = time.time_ns()

    log = mounted.json("log")
    first, second = log["runs"]
    assert (first["command"], first["exit_status"], second["exit_status"]) == (["rm", "a"], 0, 3)
    assert start < first["started_ns"] < first["ended_ns"] < mark["time_ns"] < second["started_ns"] < end
    assert log["marks"] == [{"name": "between", "time_ns": mark["time_ns"], "pinned": False}]
    steps = [step for step in log["steps"] if step["changes"]]
    assert [(s["run"], s["kind"], s["status"], s["undone"], s["changes"]) for s in steps] == [
        (first["id"], "command", "protected", False, 1),
        (second["id"], "command", "protected", False, 2),
    ]

    shown = mounted.json("show", steps[1]["id"])
    assert shown["step"] == steps[1]
    chmod, mkdir = shown["changes"]
    assert (chmod["path"], mkdir["path"]) == (str(project / "b"), str(project / "new"))
    assert chmod["program"].endswith("chmod")
    assert chmod["seq"] < mkdir["seq"]
    assert second["started_ns"] < chmod["time_ns"] <= mkdir["time_ns"] < second["ended_ns"]
    assert (mkdir["run"], mkdir["step"]) == (second["id"], steps[1]["id"])

    assert "rm a" in mounted("log").stdout
    assert "between" in mounted("log").stdout
    assert "new" in mounted("show", steps[1]["id"]).stdout
    mounted("unmount")
    assert mounted.json("log") == log


def test_each_shell_that_an_agent_starts_begins_a_step(mounted, project):
    agent = """
import subprocess
for line in ("echo a1 > a", "cat a; rm b; rm link", "rm -r docs; true"):
    subprocess.run(["bash", "-c", line], check=True)
"""
    mounted.run("python", "-c", agent)
    steps = [step for step in mounted.json("log")["steps"] if step["changes"]]
    assert len(steps) == 3
    assert "rm b" in steps[1]["command"]
    assert paths(mounted.json("show", steps[1]["id"])["changes"]) == {project / "b", project / "link"}


def test_diff_and_dry_run_give_the_plan_and_change_nothing(mounted, project):
    mark = mounted.json("mark", "before")
    mounted.inside("echo a1 > a; rm link; mv b moved; touch new; touch passing; rm passing")
    changed, log = state(project), mounted.json("log")

    plan = mounted.json("diff", "--to", "before")
    assert (plan["moment_ns"], plan["applied"]) == (mark["time_ns"], False)
    assert plan["runs"] == [log["runs"][0]["id"]]
    actions = {entry["path"]: entry["action"] for entry in plan["actions"]}
    assert actions[str(project / "a")] == "revert"
    assert actions[str(project / "link")] == "restore"
    assert actions[str(project / "new")] == "remove"
    assert "move" in actions.values()
    assert str(project / "passing") not in actions
    assert mounted.json("rollback", "--to", "before", "--dry-run") == plan
    assert "link" in mounted("diff", "--to", "before").stdout
    assert_same(changed, state(project))
    assert mounted.json("log") == log

    assert mounted.rollback("--to", "before")["actions"] == plan["actions"]
    assert mounted.json("diff", "--to", "before")["actions"] == []


def test_reports_survive_names_that_are_not_utf8(cowfs, project):
    with cowfs.rolled_back(project):
        cowfs.run("touch", "caf\udce9")
        step = cowfs.json("log")["steps"][-1]["id"]
        for command in (["log"], ["show", step], ["diff", "--to", "before"]):
            assert "caf" in cowfs(*command).stdout
            assert "caf" in str(cowfs.json(*command))
