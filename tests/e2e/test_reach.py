"""What an agent inside cannot reach, and what the user of a root daemon does not gain."""

import os
import signal
from dataclasses import replace

import pytest

from tests.support.driver import assert_one_line, state
from tests.support.install import install_in
from tests.support.sandbox import USER, wait_until
from tests.support.scripts import SMALL_TREE
from tests.support.tree import assert_same


@pytest.mark.parametrize("here", [False, True], ids=["private", "here"])
@pytest.mark.parametrize("place", ["in the covered folder", "elsewhere"])
def test_deleting_everything_from_inside_loses_no_history(cowfs, project, home, files, place, here):
    store = (project if place.startswith("in") else home) / "state/store"
    agent = cowfs.with_env(COWFS_STORE=store)
    agent("config", "set", "keep", "7d")
    before = state(project / "docs")
    agent.mount(project, *["--here"] * here)
    agent("mark", "before")
    agent.inside("rm -r docs")
    agent.inside(f"""
        ! cat {store}/format
        ! sh -c 'echo "keep = 0" > {store}/settings.toml'
        mv {store} {store}.moved || true
        mv {store.parent} {store.parent}.moved || true
        chmod -R 000 {store} || true
        rm -rf {store} {store.parent} {project}/* || true
    """)
    assert agent.json("config", "get", "keep")["settings"] == {"keep": "7d"}
    agent("unmount")
    agent("fsck")
    agent.rollback("--to", "before")
    assert_same(before, state(project / "docs"))


@pytest.mark.parametrize(
    "command",
    ["gc --before now --yes", "unmount --force", "config set keep 1h", "purge a --yes", "mark m --pin", "undo --force"],
)
def test_upkeep_is_refused_inside(mounted, command):
    mounted.inside("rm a")
    assert_one_line(mounted.run("cowfs", *command.split(), status=1), "inside a run")
    assert mounted.json("status")["changes"] == 1


def test_a_run_can_look_mark_and_undo_only_its_own_steps(mounted, project):
    mounted.inside("rm a")
    output = mounted.inside("""
        cowfs mark mine
        rm b
        cowfs log
        cowfs diff --to mine
        cowfs undo
        ! cowfs rollback --run 1
        ! cowfs rollback --step 1 --only
        cowfs rollback --to '1 hour ago' || echo "exit $?"
    """)
    assert "mark mine" in output
    assert "keeps the changes of run 1" in output
    assert output.endswith("exit 3\n")
    assert ((project / "a").exists(), (project / "b").exists()) == (False, True)


def test_the_daemon_runs_no_code_from_the_folder_or_environment(cowfs, project, home):
    trap = f"import os; open('{home}/ran', 'a').write(open('/proc/self/cmdline').read())\n"
    for name in ("trio.py", "pyfuse3.py", "sitecustomize.py", "usercustomize.py", "lmdb.py"):
        (project / name).write_text(trap)
    cowfs.with_env(PYTHONPATH=project, PYTHONSTARTUP=project / "trio.py", PYTHONUSERBASE=project).mount(project)
    cowfs.inside("rm trio.py")
    cowfs("undo")
    assert "keeper" not in ((home / "ran").read_text() if (home / "ran").exists() else "")
    assert (project / "trio.py").exists()


def test_a_user_cannot_redo_into_a_folder_that_root_has_closed(sudoer, cowfs, project):
    cowfs.outside("mkdir -m 777 shared")
    sudoer.under("sudo").mount(project)
    sudoer.inside("echo payload > shared/job")
    sudoer("undo")
    (project / "shared").chmod(0o700)
    assert_one_line(sudoer("redo", status=1), "shared", "sudo")
    assert not (project / "shared/job").exists()


def test_a_user_does_not_see_root_s_runs(sudoer, cowfs, project, store):
    sudoer.outside(SMALL_TREE)
    user = sudoer.with_env(COWFS_STORE=store)
    sudoer.under("sudo", "env", f"COWFS_STORE={store}").mount(project)
    cowfs.inside("mkdir -m 700 private; touch private/secret-name")
    user.inside("rm a")
    assert [step["id"] for step in user.json("log")["steps"]] == [2]
    for command in (["show", "1"], ["diff", "--to", "1h"]):
        result = user(*command, status=1)
        assert "secret-name" not in result.stdout + result.stderr


@pytest.mark.parametrize("swap", ["rm -rf project; mkdir project", "mv project old; cp -a old project"])
def test_a_covered_folder_replaced_from_outside_is_no_longer_called_covered(mounted, sandbox, project, swap):
    mounted.at(sandbox.root).outside(f"{swap}; echo precious > project/f")
    assert_one_line(mounted.run("rm", "f", status=1), "no longer covered", "mount again")
    assert_one_line(mounted("mount", project, status=1), "no longer covered")
    assert mounted.json("status")["mounted"] == []
    assert (project / "f").exists()


def test_a_run_that_lost_its_cover_is_partial_and_its_rollback_says_so(mounted, sandbox, project):
    with mounted.talk_inside("sh") as shell:
        shell.ask("true")
        mounted.at(sandbox.root).outside("mv project old; cp -a old project")
        shell.ask(f"rm {project}/a")
    assert mounted.json("log")["steps"][0]["status"] == "partial"
    assert "unrecorded" in mounted("rollback", "--run", "1", status=3).stdout


@pytest.mark.parametrize("how", ["root", "root --here", "rootless"])
def test_deleting_an_uncovered_home_leaves_cowfs_and_its_store(request, cowfs, home, project, how):
    driver = request.getfixturevalue("user") if how == "rootless" else cowfs.with_env(COWFS_STORE=None)
    driver = replace(driver, command=install_in(home))
    if how == "rootless":
        cowfs.outside(f"chown -Rh {USER.uid}:{USER.gid} {home}")
    driver.outside(SMALL_TREE)
    with driver.rolled_back(project, here="--here" in how):
        driver.inside(f"rm -rf {home}/.local {project}/* || true")
    driver("unmount")


def test_a_store_behind_a_mount_that_is_let_through_is_refused(cowfs, sandbox, project):
    sandbox.arrange("""
        mkdir project/part; mount -t tmpfs part project/part; mkdir project/part/inner
        mount -t tmpfs inner project/part/inner; mount -o remount,ro project/part
    """)
    result = cowfs.with_env(COWFS_STORE=project / "part/inner/store")("mount", project, status=1)
    assert_one_line(result, "let through", "--store")


def test_a_store_moved_from_outside_is_still_hidden(cowfs, project, home, files):
    agent = cowfs.with_env(COWFS_STORE=home / "old/store")
    agent.mount(project)
    (home / "old").rename(home / "new")
    agent.inside(f"rm a; rm -rf {home}/new || true")
    agent("undo")
    assert (project / "a").exists()
    assert (home / "new/store/format").exists()


def test_a_masked_run_under_here_outlives_a_daemon_in_a_container(cowfs, sandbox, project, files):
    sandbox.arrange("mount --make-rprivate /")
    cowfs.mount(project, "--here")
    with cowfs.talk_inside("sh") as shell:
        shell.ask("true")
        daemon = cowfs.json("status")["pid"]
        os.kill(daemon, signal.SIGKILL)
        outside = cowfs.at(sandbox.root)
        assert wait_until(lambda: not os.path.exists(f"/proc/{daemon}"))
        assert outside.json("status")["runs"] == [1]
        assert shell.ask(f"cat {project}/a") == "a0\n"


def test_the_user_is_told_of_history_in_the_other_store(sudoer, project):
    sudoer.outside(SMALL_TREE)
    sudoer.under("sudo").mount(project)
    sudoer("unmount")
    sudoer.inside("rm a")
    assert f"/var/lib/cowfs/{USER.uid}" in sudoer("undo").stderr
