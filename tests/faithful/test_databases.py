"""A SQLite database that is wanted on both sides of the mount."""

import sqlite3
from contextlib import closing

import pytest

MODES = ["wal", "delete"]
COUNT = "select count(*) from t;"
REFUSED = "unable to open database file"

# Connects, adds a row and closes, until 40 rows were acknowledged.
WRITER = """
import contextlib, random, sqlite3, sys, time
print("ready", flush=True)
input()
done = 0
while done < 40:
    with contextlib.suppress(sqlite3.OperationalError):
        with contextlib.closing(sqlite3.connect("db", timeout=0, isolation_level=None)) as connection:
            connection.execute("pragma synchronous=off")
            connection.execute("insert into t values (?)", [f"{sys.argv[1]} {done} " * 200])
            done += 1
    time.sleep(random.random() / 200)
print("finished")
"""


def connect(project):
    return closing(sqlite3.connect(project / "db", timeout=0, isolation_level=None))


def create(project, mode):
    with connect(project) as connection:
        connection.executescript(f"pragma journal_mode={mode}; create table t(x); create index i on t(x);")


def rows_if_sound(project):
    # The daemon hears of a close a moment after the program has gone on.
    with closing(sqlite3.connect(project / "db", timeout=20)) as connection:
        assert connection.execute("pragma integrity_check").fetchall() == [("ok",)]
        return connection.execute(COUNT).fetchone()[0]


def say(shell, sql):
    shell.send(f"{sql}\n.print <done>\n")
    return shell.expect("<done>\n")


@pytest.mark.parametrize("mode", MODES)
def test_in_use_outside_first(cowfs, project, mode):
    create(project, mode)
    cowfs.mount(project)
    with connect(project) as outside:
        outside.executescript("insert into t values (1); begin; insert into t values (2);")
        assert REFUSED in cowfs.run("sqlite3", "db", "insert into t values (3)", status=1).stderr
        assert str(project / "db") in cowfs("status").stdout
        if mode == "wal":
            assert REFUSED in cowfs.run("sqlite3", "-readonly", "db", COUNT, status=14).stderr
        cowfs.inside("cat db* >/dev/null")
        outside.execute("commit")
    assert cowfs.run("sqlite3", "db", f"insert into t values (3); {COUNT}").stdout == "3\n"
    assert rows_if_sound(project) == 3


@pytest.mark.parametrize("mode", [*MODES, "off"])
def test_open_inside_first_from_its_creation(cowfs, project, mode):
    cowfs.mount(project)
    with cowfs.talk_inside("sqlite3", "db") as inside:
        for sql in (
            "pragma user_version;",
            f"pragma journal_mode={mode}; create table t(x); insert into t values (1);",
        ):
            say(inside, sql)
            with connect(project) as outside, pytest.raises(sqlite3.OperationalError, match="locked"):
                outside.execute("create table other(x)")
        # Another connection comes and goes, and the lock stays.
        cowfs.run("sqlite3", "db", "insert into t values (2)")
        with connect(project) as outside, pytest.raises(sqlite3.OperationalError, match="locked"):
            outside.execute(COUNT)
        assert say(inside, COUNT) == "2\n"
    assert rows_if_sound(project) == 2


def test_a_rootless_mount_guards_both_ways(user, project):
    user.outside("sqlite3 db 'pragma journal_mode=wal; create table t(x)'")
    user.mount(project)
    with user.talk("sqlite3", "db") as outside:
        say(outside, "insert into t values (1);")
        assert REFUSED in user.run("sqlite3", "db", COUNT, status=1).stderr
    with user.talk_inside("sqlite3", "-readonly", "db") as inside:
        assert say(inside, COUNT) == "1\n"
        assert "locked" in user.execute("sqlite3", "db", "insert into t values (2)", status=5).stderr
    assert rows_if_sound(project) == 1


def test_a_crash_outside_is_recovered_from_inside_at_once(cowfs, project):
    create(project, "delete")
    cowfs.mount(project)
    with cowfs.talk_inside("bash") as shell, cowfs.talk("sqlite3", "db") as outside:
        say(outside, "insert into t select randomblob(900) from generate_series(1, 200);")
        assert shell.ask(f"sqlite3 db '{COUNT}'") == "200\n"
        # So small a cache makes it write half of the transaction to the database.
        assert say(outside, ".timeout 20000\npragma cache_size=5; begin; update t set x = randomblob(999);") == ""
        outside.process.kill()
        outside.wait()
        assert shell.ask("sqlite3 db 'select max(length(x)) from t; pragma integrity_check'") == "900\nok\n"
    assert rows_if_sound(project) == 200


@pytest.mark.parametrize("mode", MODES)
def test_writers_on_both_sides_lose_no_commit(cowfs, project, mode):
    create(project, mode)
    cowfs.mount(project)
    with (
        cowfs.talk("python", "-c", WRITER, "outside") as outside,
        cowfs.talk_inside("python", "-c", WRITER, "first") as first,
        cowfs.talk_inside("python", "-c", WRITER, "second") as second,
    ):
        writers = [outside, first, second]
        for writer in writers:
            writer.expect("ready")
        for writer in writers:
            writer.send("\n")
        for writer in writers:
            writer.expect("finished", timeout=120)
    assert rows_if_sound(project) == 120
