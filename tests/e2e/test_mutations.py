"""Every kind of mutation acts as it does with no mount, is rolled back exactly, and can be redone."""

import shlex

import pytest

from tests.support.driver import state
from tests.support.tree import assert_same, snapshot

PREPARE = r"""
    mkdir -p tree/deep empty
    seq 100000 > big
    echo small > small
    echo leaf > tree/deep/leaf
    echo linked > linked
    ln linked tree/linked
    ln -s small symlink
    ln -s nowhere dangling
    mkfifo fifo
    mknod device c 1 3
    truncate -s 8M sparse
    echo island | dd of=sparse bs=1M seek=3 conv=notrunc status=none
    echo tagged > tagged
    setfattr -n user.kept -v 1 tagged tree
    setfacl -m u:7:rw tagged
    setfacl -d -m g:8:rx tree
    install -m 6755 -o 7 -g 8 /bin/true setuid
    install /bin/true capable
    setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 capable
    echo latin > $'caf\xe9'
    mkdir $'\xff\n dir'
    echo inner > $'\xff\n dir/\x80'
    find . -exec touch -h -d @1000000000.123456789 {} +
"""


def python(*lines):
    return "python -c " + shlex.quote("\n".join(["import ctypes, mmap, os, socket", *lines]))


def exchange(first, second):
    return python(f"assert ctypes.CDLL(None).renameat2(-100, b'{first}', -100, b'{second}', 2) == 0")


def write_at(name, offset):
    return f"printf CHANGED | dd of={name} bs=64 seek={offset} oflag=seek_bytes conv=notrunc status=none"


MUTATIONS = {
    "overwrite": f"{write_at('big', 65533)}; {write_at('big', 65535)}; {write_at('small', 3)}",
    "append": "echo more >> small; seq 50000 >> big",
    "write into and past holes": f"{write_at('sparse', 1_000_000)}; {write_at('small', 5_000_000)}",
    "truncate": "truncate -s 70001 big; truncate -s 1M big small; truncate -s 1M sparse",
    "open with O_TRUNC": "echo new > big; : > sparse; echo both names > linked",
    "shared mmap": python(
        "with open('big', 'r+b') as file: view = mmap.mmap(file.fileno(), 0)",
        "view[10:15] = view[300000:300005] = b'MMAP!'",
        "view.close()",
    ),
    "create": "echo new > new; mkdir -p x/y/z; echo new > tree/new; ln -s new x/link",
    "mknod": "mkfifo pipe; mknod zero c 1 5; " + python("socket.socket(socket.AF_UNIX).bind('socket')"),
    "unlink": "rm big sparse tagged setuid capable symlink dangling fifo device",
    "rmdir": "rmdir empty; rm -r tree",
    "write after unlink": f"exec 3<> big; rm big; echo gone >&3; {write_at('small', 0)}",
    "rename": "mv small tree/deep/moved; echo more >> tree/deep/moved; mv symlink empty/",
    "replacing rename": "mv small big; mv dangling linked; mv -T tree empty",
    "rename a folder": "mv tree forest; mkdir tree; mv forest/deep tree/; mv forest tree/deep/; rm linked",
    "swap through a third name": "mv big tmp; mv small big; mv tmp small",
    "exchange": f"{exchange('big', 'small')}; {exchange('tree', 'tagged')}; echo more >> big",
    "change of type": "rm small; mkdir small; rm -r tree; ln -s empty tree; rm symlink; echo x > symlink",
    "link": "ln small second; echo more >> second; rm small; ln linked third; rm tree/linked",
    "delete every name": "rm linked; echo more >> tree/linked; rm tree/linked",
    "chmod": "chmod 0 small; chmod 1777 empty; chmod ug-s setuid; chmod g-rw tagged",
    "chown": "chown 9:9 small tree setuid capable fifo; chown -h 9 symlink",
    "write drops a capability": "echo >> capable",
    "utimes": "touch small; touch -d @5 tree fifo; touch -h -d @6 symlink",
    "xattrs": "setfattr -n user.a -v 1 small; setfattr -n user.kept -v 2 tagged; setfattr -x user.kept tree",
    "ACLs": "setfacl -m u:9:rwx small; setfacl -b tagged; setfacl -k tree; setfacl -d -m u:9:r empty",
    "non-UTF-8 names": r"mv caf* $'\xfe'; rm -r $'\xff\n dir'; ln -s $'\xfd' $(printf 'n%.0s' {1..255})",
}


def without_times(tree):
    """And link counts: from outside, a held link shows in them. The groups of names are still compared."""
    return {path: entry | {"mtime_ns": None, "links": None} for path, entry in tree.items()}


@pytest.mark.parametrize("script", MUTATIONS.values(), ids=[name.replace(" ", "-") for name in MUTATIONS])
def test_mutation(cowfs, home, project, script):
    cowfs.at(home).outside(PREPARE + script)
    cowfs.outside(PREPARE)
    with cowfs.rolled_back(project):
        cowfs.inside(script)
        changed = state(project)
        assert_same(without_times(snapshot(home)), without_times(snapshot(project)))
    cowfs("redo")
    assert_same(changed, state(project))


def test_with_the_store_on_another_filesystem(cowfs, sandbox, project):
    sandbox.arrange("mkdir disk; mount -t tmpfs disk disk")
    cowfs.outside(PREPARE)
    elsewhere = cowfs.with_env(COWFS_STORE=sandbox.root / "disk/store")
    inode = (project / "big").stat().st_ino
    with elsewhere.rolled_back(project):
        elsewhere.inside(f"{MUTATIONS['overwrite']}; find . -mindepth 1 -delete")
        assert list(project.iterdir()) == []
        assert inode in [held.lstat().st_ino for held in sandbox.root.glob(".cowfs-held-*/**/*")]


def test_marks_and_rollbacks_flush_a_mapping_that_stays_open(mounted, project):
    writer = """
import mmap, sys
with open("a", "r+b") as file:
    view = mmap.mmap(file.fileno(), 0)
    for line in sys.stdin:
        view[:2] = line[:2].encode()
        print("stored", flush=True)
"""
    with mounted.talk_inside("python", "-c", writer) as process:
        process.send("a1\n")
        process.expect("stored")
        mounted("mark", "first")
        assert (project / "a").read_text() == "a1\n"
        first = state(project)
        process.send("a2\n")
        process.expect("stored")
        mounted.rollback("--to", "first")
    assert_same(first, state(project))
    mounted("redo")
    assert (project / "a").read_text() == "a2\n"
