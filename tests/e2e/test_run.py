"""A command under `cowfs run` behaves as it does without it."""

import os
import signal

import pytest

from tests.support.driver import assert_one_line, state
from tests.support.sandbox import wait_until
from tests.support.tree import assert_same


def test_exit_status(mounted):
    for status in (0, 1, 42, 255):
        mounted.inside(f"exit {status}", status=status)
    assert [run["exit_status"] for run in mounted.json("log")["runs"]] == [0, 1, 42, 255]


def test_death_by_a_signal(mounted):
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL, signal.SIGPIPE):
        mounted.run("sh", "-c", f"kill -{number:d} $$", status=-number)


def test_a_command_that_cannot_start_exits_as_in_a_shell(mounted):
    assert_one_line(mounted.run("no-such-command", status=127), "no-such-command")
    assert_one_line(mounted.run("./a", status=126), "./a")


def test_signals_are_forwarded(mounted):
    names = ["HUP", "INT", "QUIT", "USR1", "USR2"]
    traps = "".join(f"trap 'echo got {name}' {name}; " for name in names)
    script = f"{traps} trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    with mounted.talk_inside("sh", "-c", script) as shell:
        shell.expect("ready")
        for name in names:
            shell.process.send_signal(getattr(signal, f"SIG{name}"))
            shell.expect(f"got {name}")
        shell.process.terminate()
        assert shell.wait() == 9


def test_arguments_streams_and_working_directory(mounted, project):
    deep = mounted.at(project / "docs/deep")
    result = deep.run("sh", "-c", 'pwd; cat; printf "[%s]" "$@" >&2', "sh", "", "--json", "a b", stdin="fed\n")
    assert (result.stdout, result.stderr) == (f"{project}/docs/deep\nfed\n", "[][--json][a b]")
    assert mounted("run", "ls", "-d", "docs").stdout == "docs\n"


def test_environment_and_process_settings(mounted):
    caller = mounted.with_env(ODD="two\nlines \udcff", EMPTY="", LANG="C")

    def variables(result):
        return {entry for entry in result.stdout.split("\0") if not entry.startswith("COWFS_")}

    assert variables(caller.run("env", "-0")) == variables(caller.execute("env", "-0"))

    caller = mounted.under("sh", "-c", 'umask 027; ulimit -Sn 999; exec "$@" 7< a', "sh")
    for probe in (
        ["sh", "-c", "umask; ulimit -n; cat <&7"],
        ["ls", "/proc/self/fd"],
        ["grep", "-E", "^(SigIgn|SigBlk|NoNewPrivs|Uid|Gid|Groups)", "/proc/self/status"],
    ):
        assert caller.run(*probe).stdout == caller.execute(*probe).stdout


def test_a_terminal_is_kept_and_control_c_arrives_once(mounted):
    program = """
import os, select, signal
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
print("foreground", os.tcgetpgrp(os.open("/dev/tty", os.O_RDWR)) == os.getpgrp(), os.isatty(0), os.isatty(1))
# Python runs no handler for a signal that comes just before a blocking read.
while not select.select([0], [], [], 0.05)[0]:
    pass
print("read", input().upper())
"""
    with mounted.talk_inside("python", "-c", program, terminal=True) as terminal:
        terminal.expect("foreground True True True")
        terminal.send("\x03")
        terminal.expect("interrupted")
        terminal.send("typed\n")
        assert "interrupted" not in terminal.expect("read TYPED")
        assert terminal.wait() == 0


def test_a_nested_run_joins_the_outer_one(cowfs, project, files):
    with cowfs.rolled_back(project):
        cowfs.inside("rm a; cowfs run -- sh -c 'rm b; exit 5'", status=5)
        assert not (project / "b").exists()
        assert len(cowfs.json("log")["runs"]) == 1


def test_a_descendant_that_outlives_the_command_is_still_recorded(cowfs, sandbox, project, files):
    gate = sandbox.root / "gate"
    with cowfs.rolled_back(project):
        cowfs.inside(f"(until [ -e {gate} ]; do sleep 0.05; done; rm -r docs) > /dev/null 2>&1 &")
        gate.touch()
        assert wait_until(lambda: not (project / "docs").exists())


def test_with_nothing_mounted_run_covers_the_home_and_the_project(cowfs, sandbox, home, project, files):
    (home / ".profile").write_text("settings\n")
    cowfs.outside("git init -q")
    before = state(home, project)
    result = cowfs.at(project / "docs").run("sh", "-c", "rm ~/.profile ../a guide; echo only this")
    assert result.stdout == "only this\n"
    assert str(home) in result.stderr
    assert str(project) in result.stderr
    assert os.listdir(home) == []
    assert cowfs.json("status")["mounted"] == []
    sandbox.assert_nothing_left()
    cowfs("undo")
    assert_same(before, state(home, project))


def test_run_refuses_to_go_unprotected_unless_told(cowfs, sandbox, project):
    sandbox.arrange("mount -t tmpfs dev /dev; mknod -m 666 /dev/null c 1 3")
    assert_one_line(cowfs.run("touch", "ran", status=1), "--no-mount")
    assert not (project / "ran").exists()
    cowfs("run", "--no-mount", "--", "touch", "ran")
    assert (project / "ran").exists()


@pytest.mark.parametrize("terminal", [False, True], ids=["piped", "terminal"])
def test_shell(cowfs, project, files, terminal):
    bash = cowfs.with_env(SHELL="/bin/bash")
    with cowfs.rolled_back(project), bash.talk(cowfs.command, "shell", terminal=terminal) as shell:
        shell.send('rm -r docs; echo "in ${BASH_VERSION:+bash}"; exit 4\n')
        shell.expect("in bash")
        assert shell.wait() == 4
        assert not (project / "docs").exists()
