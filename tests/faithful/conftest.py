import shutil
from pathlib import Path

import pytest

from tests.e2e.conftest import cowfs, home, project, sandbox, store, user  # noqa: F401


@pytest.fixture
def worker_command(sandbox):  # noqa: F811
    """Runs a copy of the worker, since ordinary users may be unable to read the checkout."""
    copy = sandbox.root / "code/worker"
    shutil.copytree(Path(__file__).parent / "worker", copy, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (copy.parent, copy, *copy.iterdir()):
        path.chmod(0o755)
    return ("env", f"PYTHONPATH={copy.parent}", "python", "-PBm", "worker")
