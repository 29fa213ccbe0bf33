import os

import pytest

from cowfs.errors import CowfsError
from cowfs.settings import read_settings, write_setting

CLEAN = '# mine\nkeep = "2w"\nmax_size = "1.5GiB"\nsync = "every"\nexclude = ["/cache", "*.log"]\n'


@pytest.fixture
def store(tmp_path):
    fd = os.open(tmp_path, os.O_RDONLY)
    yield fd, str(tmp_path)
    os.close(fd)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" = ", "\xa0=\xa0").encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "  \n\n  ").encode(),
        CLEAN.replace("keep", "Keep").replace("every", "EVERY").replace("max_size", "max-size").encode(),
        CLEAN.replace("2w", " 14 days ").replace("/cache", "/cache/").strip().encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(store, tmp_path, saved):
    (tmp_path / "settings.toml").write_bytes(saved)
    for _ in range(2):
        settings = read_settings(*store)
        assert (settings.keep_ns, settings.max_bytes(0)) == (14 * 86400 * 10**9, 3 << 29)
        assert (settings.syncs_every_change, settings.exclude) == (True, ["/cache", "*.log"])
        write_setting(*store, "keep", "336h")
    assert "# mine" in (tmp_path / "settings.toml").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("keep = 30", "length of time"),
        ('keep = "0d"', "length of time"),
        ('keep = "1d"\nKEEP = "2d"', "twice"),
        ('max_size = "200%"', "share of the disk"),
        ('exclude = ["/"]', "absolute paths"),
        ('exclude = ["src/build"]', "absolute paths"),
        ('snyc = "every"', "did you mean sync"),
        ("keep = ", "line 1|end of document"),
        ("exclude = " + "[" * 5000, "settings.toml"),
        ("#" * 70_000, "larger than 64 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_the_cause_and_left_alone(store, tmp_path, text, cause):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(CowfsError, match=cause):
        write_setting(*store, "sync", "batch")
    assert (tmp_path / "settings.toml").read_text() == text
