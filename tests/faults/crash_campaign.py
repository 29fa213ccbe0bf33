"""Kill the daemon at random under load, then demand every marked tree back. Shared with tools/crash_test."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from random import Random

from tests.faults.crash_helpers import Way, cowfs_mounts, kill
from tests.support.driver import Word, state
from tests.support.tree import Snapshot, assert_same

LOAD = Path(__file__).with_name("crash_load.py").read_text()
WRITERS = 4


def load(folder: Path, seed: object, writers: int, *changes: int) -> Sequence[Word]:
    # As text, since an ordinary user may be unable to read the checkout.
    return [sys.executable, "-ISc", LOAD, folder, str(seed), writers, *changes]


def visible_state(project: Path) -> Snapshot:
    """A link in the holding area is no part of the tree. The link groups still say which names share a file."""
    return {path: facts | {"links": None} for path, facts in state(project).items()}


def run_campaign(way: Way, project: Path, *, kills: int, kills_per_mark: int, seed: int) -> int:
    """Returns the number of changes that were made under fire."""
    random, cowfs = Random(seed), way.outside
    cowfs.execute(*load(project, seed, 1, 400))
    trees = {"start": visible_state(project)}
    way.mount(project)
    cowfs("mark", "start")
    for done in range(0, kills, kills_per_mark):
        with cowfs.talk_inside(*load(project, random.random(), WRITERS)) as writers:
            writers.expect("started")
            for _ in range(min(kills_per_mark, kills - done)):
                daemon = way.daemon()
                time.sleep(random.uniform(0.02, 0.3))
                kill(daemon)
            assert way.daemon() != daemon
            assert len(cowfs_mounts(writers.process.pid)) <= 2
        assert writers.wait() == 0
        cowfs("mark", f"after-{done}")
        trees[f"after-{done}"] = visible_state(project)
    changes: int = cowfs.json("status")["changes"]
    marks = list(trees)[1:-1]
    random.shuffle(marks)
    for mark in [*marks, "start", list(trees)[-1]]:
        cowfs.rollback("--to", mark, timeout=600)
        assert_same(trees[mark], visible_state(project))
    return changes
