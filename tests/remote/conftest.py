import pytest

from cowfs.remote import sealing
from tests.e2e.conftest import cowfs, home, project, sandbox, store, sudoer, user  # noqa: F401
from tests.remote.helpers import CountingBucket


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.setattr(sealing, "COST", 4)
    return CountingBucket(tmp_path / "bucket")
