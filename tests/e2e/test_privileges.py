"""The ways to start: as root, through sudo, and with no root at all."""

import os

import pytest

from tests.support.driver import assert_one_line, state
from tests.support.sandbox import OTHER_UID, TEAM_GID, USER
from tests.support.scripts import SMALL_TREE
from tests.support.tree import assert_same

DAMAGE = "echo changed > a; rm -r docs; mv b c; mkdir new; chmod 600 c"
AS_USER = f"setpriv --reuid={USER.uid} --regid={USER.gid} --groups={TEAM_GID}"


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


@pytest.fixture
def through_sudo(sudoer, project):
    """The user, after `sudo cowfs mount` of a project with a few files."""
    sudoer.outside(SMALL_TREE)
    sudoer.under("sudo").mount(project)
    sudoer("mark", "before")
    return sudoer


def test_root_mounts_in_a_namespace_of_its_own(cowfs, sandbox, project, files):
    with cowfs.rolled_back(project):
        assert sandbox.new_mounts() == []
        assert cowfs.inside("id -u; stat -fc %t .") == "0\n65735546\n"  # FUSE's magic number
        cowfs.inside(DAMAGE)


def test_after_sudo_mount_the_agent_is_the_invoking_user(through_sudo, home, project):
    user, before = through_sudo, state(project)
    assert user.json("status")["store"] == f"/var/lib/cowfs/{USER.uid}"
    for starter in (user, user.under("sudo")):
        assert starter.run("id").stdout == user.execute("id").stdout
        assert starter.inside("sudo id -u; pwd; echo $HOME") == f"0\n{project}\n{home}\n"
    assert user.with_env(KEPT="a b").inside("echo $KEPT $PATH; exit 7", status=7) == f"a b {user.env['PATH']}\n"

    user.inside("touch mine; sudo touch roots")
    assert owner(project / "mine") == (USER.uid, USER.gid)
    assert owner(project / "roots") == (0, 0)
    user.under("sudo").rollback("--to", "before")
    assert_same(before, state(project))


def test_the_user_rolls_back_their_own_changes_without_sudo(through_sudo, sandbox, project):
    before = state(project)
    through_sudo.inside(DAMAGE)
    assert not (project / "docs").exists()
    sandbox.allow_sudo(False)
    try:
        through_sudo.rollback("--to", "before")
    finally:
        sandbox.allow_sudo(True)
    assert_same(before, state(project))


def test_changes_made_as_root_need_sudo_to_roll_back(through_sudo, project):
    before = state(project)
    through_sudo.inside("sudo sh -c 'rm a; chown root b; echo root > b'")
    damaged = state(project)
    assert damaged != before
    assert_one_line(through_sudo("rollback", "--to", "before", status=1), "sudo")
    assert_same(damaged, state(project))
    through_sudo.under("sudo").rollback("--to", "before")
    assert_same(before, state(project))


def test_force_needs_sudo(through_sudo, project):
    before = state(project)
    through_sudo.inside("echo inside > a")
    (project / "a").write_text("from outside\n")
    assert_one_line(through_sudo("rollback", "--to", "before", "--force", status=1), "sudo")
    assert (project / "a").read_text() == "from outside\n"
    through_sudo.under("sudo").rollback("--to", "before", "--force")
    assert_same(before, state(project))


def test_no_root_at_all_through_a_user_namespace(user, sandbox, home):
    user = user.at(home)
    user.outside(f"{SMALL_TREE} chgrp team a; mkdir locked; touch locked/file; chmod 500 locked")
    user.mount(home)
    store = os.path.relpath(user.json("status")["store"], home)

    def tree():
        return {path: entry for path, entry in state(home).items() if os.fsencode(store) not in path}

    before = tree()
    user("mark", "before")
    assert str(home) not in sandbox.new_mounts()
    assert user.inside("id -u; id -g") == f"{USER.uid}\n{USER.gid}\n"
    user.inside(f"{DAMAGE}; chmod u+w locked; rm -r locked")
    assert owner(home / "new") == (USER.uid, USER.gid)
    assert not (home / "locked").exists()
    user.rollback("--to", "before")
    assert_same(before, tree())


@pytest.mark.parametrize("names", [["one"], ["one", "two"]], ids=["one-folder", "two-folders"])
def test_here_needs_neither_root_nor_user_namespaces(confined, sandbox, project, names):
    folders = [project / name for name in names]
    for folder in folders:
        confined.outside(f"mkdir {folder}; cd {folder}; {SMALL_TREE}")
    with confined.rolled_back(*folders, here=True):
        for folder in folders:
            assert str(folder) in sandbox.new_mounts()
            confined.at(folder).inside(DAMAGE)
            assert not (folder / "docs").exists()
    confined("unmount")
    sandbox.assert_nothing_left()


def test_denied_user_namespaces_are_explained(confined, sandbox, project):
    confined.mounters.append(confined)
    assert_one_line(confined("mount", project, status=1), "--here")
    sandbox.assert_nothing_left()


def test_a_user_gains_nothing_from_a_root_daemon(cowfs, project):
    cowfs.outside(f"""
        echo public > readable
        install -m 600 readable secret
        install -m 640 -g {TEAM_GID} readable team
        install -m 600 readable granted
        setfacl -m u:{USER.uid}:rw granted
        install -m 666 readable denied
        setfacl -m u:{USER.uid}:- denied
        install -m 4777 /bin/true setuid
        mkdir -m 700 private
        install -m 644 readable private/file
        mkdir -m 1777 sticky
        install -m 666 -o {OTHER_UID} readable sticky/theirs
    """)
    forbidden = [
        "cat secret",
        "cat denied",
        "cat private/file",
        "ls private",
        "echo x >> readable",
        "truncate -s 0 readable",
        "touch new",
        "rm -f readable",
        "mv readable sticky/",
        "rm -f sticky/theirs",
        "chmod 666 readable",
        f"chown {USER.uid} readable",
        "touch -d @5 readable",
        "setfattr -n user.x -v 1 readable",
        f"setfacl -m u:{USER.uid}:rw readable",
        "mknod sticky/device c 1 3",
    ]
    with cowfs.rolled_back(project):
        cowfs.inside("cat secret private/file")  # what root has cached must not help the user
        attempts = "".join(f"if {AS_USER} sh -c '{line}'; then echo '{line}'; fi\n" for line in forbidden)
        assert cowfs.inside(attempts) == ""
        cowfs.inside(f"{AS_USER} sh -ec 'cat team; echo more >> granted; echo >> setuid'")
        assert (project / "setuid").stat().st_mode & 0o7777 == 0o777


def test_new_files_get_the_owners_modes_and_acls_they_would_without_cowfs(cowfs, home, project):
    prepare = f"""
        mkdir -m 777 plain inherits
        install -d -m 2777 -g {TEAM_GID} setgid
        install -d -m 2777 -g 7 foreign
        setfacl -d -m u:{OTHER_UID}:rwx,o::rwx inherits
    """
    create = f"""{AS_USER} sh -ec '
        umask 027
        for d in plain setgid foreign inherits; do
            echo x > $d/file; mkdir $d/folder; ln -s file $d/link; mkfifo $d/fifo
        done'
    """

    def rights(folder):
        fields = ("uid", "gid", "mode", "xattrs")
        return {
            path.partition(b"/")[2]: {field: entry[field] for field in ("type", *fields)}
            for path, entry in state(folder).items()
        }

    cowfs.at(home).outside(prepare + create)
    cowfs.outside(prepare)
    with cowfs.rolled_back(project):
        cowfs.inside(create)
        assert owner(project / "setgid/file") == (USER.uid, TEAM_GID)
        assert_same(rights(home), rights(project))
