import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import deny_user_namespaces
from tests.support.driver import INSTALLED, Cowfs, base_environment
from tests.support.sandbox import USER, Sandbox
from tests.support.scripts import SMALL_TREE


@pytest.fixture
def sandbox():
    sandbox = Sandbox()
    yield sandbox
    sandbox.close()


def new_folder(path: Path) -> Path:
    path.mkdir()
    path.chmod(0o755)
    return path


@pytest.fixture
def home(sandbox):
    return new_folder(sandbox.root / "home")


@pytest.fixture
def project(sandbox):
    """The working directory of every command."""
    return new_folder(sandbox.root / "project")


@pytest.fixture
def store(sandbox):
    return sandbox.root / "store"


@pytest.fixture
def cowfs(sandbox, home, project, store):
    """Root, with a scratch store. Afterwards nothing may be left mounted or running."""
    driver = Cowfs(sandbox, project, base_environment(home)).with_env(COWFS_STORE=store)
    yield driver
    for mounter in driver.mounters or [driver]:
        replace(mounter, cwd=sandbox.root, command=INSTALLED)("unmount", "--force", status=None)
    sandbox.assert_nothing_left()


@pytest.fixture
def files(cowfs):
    """A few files in the project."""
    cowfs.outside(SMALL_TREE)


@pytest.fixture
def mounted(cowfs, project, files):
    """Root, with a few files in the project, which is covered."""
    cowfs.mount(project)
    return cowfs


@pytest.fixture
def user(cowfs, sandbox, home, project):
    """An ordinary user with no sudo, who owns the home and the project and has the default store."""
    sandbox.add_user(home)
    for folder in (home, project):
        os.chown(folder, USER.uid, USER.gid)
    driver = replace(cowfs, user=USER).with_env(COWFS_STORE=None, USER=USER.name, LOGNAME=USER.name)
    probe = driver.execute(sys.executable, "-c", "import cowfs.errors", status=None)
    assert probe.returncode == 0, f"Python and cowfs must be readable by every user: {probe.stderr}"
    return driver


@pytest.fixture
def sudoer(user, sandbox):
    sandbox.allow_sudo(True)
    return user


@pytest.fixture
def confined(user):
    """An ordinary user who may not create user namespaces."""
    driver = replace(user, confinement=(sys.executable, "-IS", deny_user_namespaces.__file__))
    assert "not permitted" in driver.execute("unshare", "--user", "true", status=1).stderr
    return driver
