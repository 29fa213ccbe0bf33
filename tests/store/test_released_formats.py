"""A store written in each released format still opens, whole. Never regenerate these; add new ones."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.driver import INSTALLED


def test_format_1(tmp_path):
    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "store")

    def cowfs(*arguments):
        return subprocess.run([INSTALLED, "--store", tmp_path / "store", *arguments], capture_output=True, timeout=60)

    assert cowfs("fsck").returncode == 0
    changes = json.loads(cowfs("show", "1", "--json").stdout)["changes"]
    assert [change["op"] for change in changes] == ["truncate", "append", "rename", "unlink", "unlink", "rmdir"]
    assert cowfs("cat", "/tmp/cowfs-format-1/project/folder/notes", "--at", "mark1").stdout == b"the old notes\n" * 20
