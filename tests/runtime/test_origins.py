"""Which step a process belongs to. This test's own process stands in for `cowfs run`."""

import os
import subprocess
import sys
import threading

import pytest

from cowfs.runtime.origins import Origins

WAIT = "echo $$; read line"
SPAWN = "import subprocess, sys; subprocess.run(sys.argv[1:])"
REPORT_AND_WAIT = "import os; print(os.getpid(), flush=True); input()"


@pytest.fixture
def origins(scene):
    origins, run = Origins(scene.store, here=False), scene.store.runs[1]
    run.pid = os.getpid()
    origins.add_run(run, 1)
    return origins


def step_of_innermost(origins, command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        actor = origins.actor(int(agent.stdout.readline()), 0, 0, 0)
        agent.communicate(b"\n")
    assert actor.run == 1
    return actor.step


@pytest.mark.parametrize(
    ("command", "step"),
    [
        (["sh", "-c", WAIT], 1),
        ([sys.executable, "-c", SPAWN, sys.executable, "-c", REPORT_AND_WAIT], 1),
        ([sys.executable, "-c", SPAWN, "sh", "-c", WAIT], 2),
        ([sys.executable, "-c", SPAWN, "bash", "-c", f"/usr/bin/env {sys.executable} -c '{REPORT_AND_WAIT}'"], 2),
        (["sh", "-c", f"sh -c '{WAIT}'; true"], 2),
        (["sh", "-c", f"{sys.executable} -c '{SPAWN}' sh -c '{WAIT}'; true"], 1),
    ],
    ids=["itself", "a program", "a shell", "a shell that became its command", "a script's shell", "a program's shell"],
)
def test_only_the_shells_that_the_agent_starts_begin_steps(origins, command, step):
    assert step_of_innermost(origins, command) == step


def test_the_end_of_a_step_syncs_the_store(origins, scene, monkeypatch):
    synced = threading.Event()
    monkeypatch.setattr(scene.store.tables, "sync", synced.set)
    step_of_innermost(origins, [sys.executable, "-c", SPAWN, "sh", "-c", WAIT])
    assert synced.wait(30)
