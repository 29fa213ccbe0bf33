import pytest

from tests.e2e.conftest import confined, cowfs, files, home, mounted, project, sandbox, store, sudoer, user  # noqa: F401
from tests.faults.crash_helpers import WAYS, Way
from tests.faults.power_helpers import Machine
from tests.support.scripts import SMALL_TREE


@pytest.fixture(params=WAYS)
def way(request):
    """Each way to start, with the project not covered yet."""
    name = request.param
    return Way(name, request.getfixturevalue("user" if name.startswith("user") else "cowfs"))


def pytest_addoption(parser):
    parser.addini("crash_kills", "how often the campaign kills the daemon", default="12")
    parser.addini("crash_seed", "the campaign's seed", default="1")


@pytest.fixture(params=["one disk", "two disks"])
def machine(request, cowfs):  # noqa: F811
    """A few files in a covered project, all durable, as is the mark `before`."""
    machine = Machine(cowfs, one_disk=request.param == "one disk")
    machine.cowfs.outside(SMALL_TREE + "seq 100000 > big; sync -f .")
    machine.cowfs.mount(machine.project)
    machine.cowfs("mark", "before")
    return machine
