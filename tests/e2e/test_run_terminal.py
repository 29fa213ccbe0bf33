"""Job control on a real terminal, under an interactive shell."""

import os
import signal
import termios
from contextlib import contextmanager, suppress

import pytest

from tests.support.sandbox import wait_until

pytestmark = pytest.mark.timeout(120)

AGENT = """
import os, signal, sys

def say(text):
    os.write(1, f"<{text}>\\n".encode())

signal.signal(signal.SIGINT, lambda *_: say("interrupted"))
signal.signal(signal.SIGCONT, lambda *_: say("continued"))
signal.signal(signal.SIGWINCH, lambda *_: say(f"{os.get_terminal_size().columns} wide"))
# Python leaves a signal that comes just before a read unhandled until the read is interrupted.
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
say(f"pid {os.getpid()}")
while (line := sys.stdin.readline().strip()) != "quit":
    if line == "ignore":
        signal.signal(signal.SIGTSTP, lambda *_: say("not stopping"))
    say(f"read {line}")
os._exit(7)
"""


@pytest.fixture(params=["direct", "sudo-pty", "sudo-no-pty"])
def caller(request, sandbox, home, project, store):
    driver = request.getfixturevalue("cowfs" if request.param == "direct" else "sudoer").with_env(COWFS_STORE=store)
    (driver if request.param == "direct" else driver.under("sudo", f"COWFS_STORE={store}")).mount(project)
    if request.param == "sudo-no-pty":
        sudoers = sandbox.root / "system/sudoers"
        sudoers.write_text(sudoers.read_text().replace("use_pty", "!use_pty"))
    (project / "agent.py").write_text(AGENT)
    (home / ".bashrc").write_text("PS1='inner> '\n")
    return driver.with_env(SHELL="/bin/bash")


@contextmanager
def prompt(caller):
    with caller.talk("env", "PS1=outer> ", "bash", "--norc", "-ib", terminal=True) as terminal:
        terminal.expect("outer> ")
        yield terminal
        terminal.send("exit\n")


def type_in(terminal, keys, *expected):
    terminal.send(keys)
    return "".join(terminal.expect(text) for text in expected)


def start_agent(terminal, line):
    type_in(terminal, f"{line}\n", "<pid ")
    return int(terminal.expect(">"))


def resize(terminal, columns):
    fd = os.open(f"/proc/{terminal.process.pid}/fd/0", os.O_RDWR | os.O_NOCTTY)
    termios.tcsetwinsize(fd, (30, columns))
    os.close(fd)


def is_running(pid):
    with suppress(OSError), open(f"/proc/{pid}/stat") as stat:
        return stat.read().rpartition(") ")[2].startswith("R")
    return False


def exercise(sandbox, terminal, shell_prompt):
    def control_z(*expected):
        # A wrapper that has not yet woken from `fg` would stop ahead of its command, which could read one more line.
        assert wait_until(lambda: not any(map(is_running, sandbox.processes())))
        type_in(terminal, "\x1a", *expected)

    type_in(terminal, "\x03", "<interrupted>")
    assert "<interrupted>" not in type_in(terminal, "one\n", "<read one>")
    resize(terminal, 91)
    terminal.expect("<91 wide>")
    control_z("Stopped", shell_prompt)
    type_in(terminal, "fg\n", "<continued>")
    type_in(terminal, "two\n", "<read two>")
    control_z("Stopped", shell_prompt)
    # In the background it stops again, as soon as it reads.
    type_in(terminal, "bg; wait %1; echo waited-$?\n", f"waited-{128 + signal.SIGTTIN}", shell_prompt)
    type_in(terminal, "fg\n", "agent.py")
    type_in(terminal, "ignore\n", "<read ignore>")
    control_z("<not stopping>")
    type_in(terminal, "three\n", "<read three>")
    type_in(terminal, "quit\n", shell_prompt)
    type_in(terminal, "echo status-$?\n", "status-7", shell_prompt)


def test_run(caller, sandbox):
    with prompt(caller) as terminal:
        start_agent(terminal, "cowfs run -- python agent.py")
        exercise(sandbox, terminal, "outer> ")

        agent = start_agent(terminal, "sh -c 'echo $$ > ~/front; exec cowfs run -- python agent.py'")
        front = int((sandbox.root / "home/front").read_text())
        os.kill(front, signal.SIGINT)
        terminal.expect("<interrupted>")
        os.kill(front, signal.SIGKILL)
        assert wait_until(lambda: agent not in sandbox.processes())
        terminal.expect("outer> ")
        assert wait_until(lambda: not any("sudo" in line for line in sandbox.processes().values()))


def test_shell(caller, sandbox):
    with prompt(caller) as terminal:
        assert "job control" not in type_in(terminal, "cowfs shell\n", "inner> ")
        start_agent(terminal, "python agent.py")
        exercise(sandbox, terminal, "inner> ")
        type_in(terminal, "suspend\n", "Stopped", "outer> ")
        type_in(terminal, "fg\n", "inner> ")
        type_in(terminal, "touch new; exit 4\n", "to take them back", "outer> ")
        type_in(terminal, "echo status-$?\n", "status-4")


def test_pipes_and_files_beside_a_terminal(caller, project):
    with prompt(caller) as terminal:
        script = "tr a-z A-Z; test -t 2 && test -t 3 && echo terminal >&4"
        type_in(terminal, f"echo fed | cowfs run -- sh -c '{script}' 3<&2 4>&1 > f | tr a-z A-Z\n", "TERMINAL")
        terminal.expect("outer> ")
    assert (project / "f").read_text() == "FED\n"
