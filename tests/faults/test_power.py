"""What a power loss cannot take."""

import time
from random import Random

import pytest

from tests.faults.crash_campaign import load, visible_state
from tests.support.tree import assert_same

pytestmark = pytest.mark.timeout(120)

DAMAGE = "echo new > a; rm -r docs; mv b c; chmod 600 c; echo new | dd of=big conv=notrunc status=none"


def tree(machine):
    return visible_state(machine.real(machine.project))


@pytest.mark.parametrize("barrier", ["sync big", "sync .", "cowfs mark after", "the run's end"])
def test_history_before_a_barrier_is_durable(machine, barrier):
    before, cowfs = tree(machine), machine.cowfs
    with cowfs.talk_inside("sh") as shell:
        shell.ask(DAMAGE)
        if barrier == "the run's end":
            shell.send("exit\n")
            assert shell.wait() == 0
        else:
            assert shell.ask(f"{barrier} > /dev/null") == ""
        damaged = tree(machine)
        machine.lose_power(files_ahead=True)
    assert_same(damaged, tree(machine))
    cowfs.rollback("--to", "before")
    assert_same(before, tree(machine))


def test_when_every_change_is_synced_no_barrier_is_needed(machine):
    before, cowfs = tree(machine), machine.cowfs
    cowfs("config", "set", "sync", "every")
    with cowfs.talk_inside("sh") as shell:
        shell.ask(DAMAGE)
        machine.lose_power(files_ahead=True)
    assert not machine.real(machine.project / "docs").exists()
    cowfs.rollback("--to", "before")
    assert_same(before, tree(machine))


def test_a_file_whose_deletion_was_not_recorded_is_not_overwritten_later(machine):
    cowfs = machine.cowfs
    with cowfs.talk_inside("sh") as shell:
        shell.ask("rm b")
        machine.lose_power(files_ahead=True)
    cowfs.mount(machine.project)
    cowfs.inside("rm a docs/guide")
    areas = [machine.real(machine.store / "held"), *machine.real(machine.project.parent).glob(".cowfs-held-*")]
    assert {path.read_text() for area in areas for path in area.iterdir()} == {"a0\n", "b0\n", "guide\n"}


def test_the_store_opens_and_works_after_every_loss_under_load(machine):
    random, cowfs = Random(1), machine.cowfs
    for number in range(2):
        with cowfs.talk_inside(*load(machine.project, number, 4)) as writers:
            writers.expect("started")
            time.sleep(random.uniform(0.1, 1.3))
            machine.lose_power(files_ahead=number == 1)
        cowfs.mount(machine.project)
        assert cowfs.json("log")
    survivor = tree(machine)
    cowfs("mark", "survivor")
    cowfs.run(*load(machine.project, "again", 1, 200))
    cowfs.rollback("--to", "survivor")
    assert_same(survivor, tree(machine))
