"""What users may do to each other's files."""

import os

from .calls import ACCESS_ACL, acl, fails, get, mode_of, put, same
from .people import ANN, BOB, STRANGERS, TEAM, acting_as


def check_a_new_file_belongs_to_its_maker():
    put("file")
    os.mkdir("folder")
    os.symlink("file", "link")
    os.mkfifo("fifo")
    same({(os.lstat(name).st_uid, os.lstat(name).st_gid) for name in os.listdir(".")}, {(os.geteuid(), os.getegid())})


def check_another_user_is_held_to_the_mode():
    with acting_as("ann"):
        put("private", b"secret", 0o600)
        put("shared", b"", 0o660)
        os.chown("shared", -1, TEAM)
        os.mkdir("closed", 0o700)
        put("closed/a")
        fails("EPERM", os.chown, "shared", BOB, -1)
        fails("EPERM", os.chown, "shared", -1, STRANGERS)
    with acting_as("bob"):
        put("shared", b"from bob")
        os.utime("shared")
        fails("EPERM", os.utime, "shared", (1, 1))
        fails("EPERM", os.chmod, "shared", 0o666)
        fails("EACCES", get, "private")
        fails("EACCES", os.getxattr, "private", "user.a")
        fails("EACCES", os.stat, "closed/a")
        os.unlink("private")


def check_a_sticky_folder_protects_names():
    os.chmod(".", 0o1777)
    with acting_as("root"):
        os.chown(".", 0, 0)
    with acting_as("ann"):
        put("a", mode=0o666)
    with acting_as("bob"):
        put("b")
        fails("EPERM", os.unlink, "a")
        fails("EPERM", os.rename, "b", "a")


def check_an_acl_grants_and_is_withdrawn_at_once():
    with acting_as("ann"):
        put("a", b"data")
        os.setxattr("a", ACCESS_ACL, acl(BOB, 4))
    with acting_as("bob"):
        same(get("a"), b"data")
        fails("EACCES", put, "a")
    with acting_as("ann"):
        os.removexattr("a", ACCESS_ACL)
    with acting_as("bob"):
        fails("EACCES", get, "a")


def check_a_setgid_folder_hands_down_its_group():
    with acting_as("root"):
        os.chown(".", 0, STRANGERS)
        os.chmod(".", 0o2777)
    os.mkdir("folder")
    os.close(os.open("program", os.O_CREAT, 0o2755))
    same((os.stat("folder").st_gid, os.stat("program").st_gid), (STRANGERS, STRANGERS))
    same((mode_of("folder"), mode_of("program")), (0o2755, 0o755 if os.geteuid() else 0o2755))


def check_changing_a_program_drops_its_privileges():
    def append(path):
        with open(path, "ab") as file:
            file.write(b"more")

    for change in (append, put, lambda path: os.truncate(path, 1)):
        with acting_as("ann"):
            put("a", b"data", 0o6777)
        change("a")
        same(mode_of("a"), 0o777 if os.geteuid() else 0o6777)


def check_only_a_member_of_the_group_keeps_setgid():
    for group, setgid in ((TEAM, 0o2000), (ANN, 0o2000), (STRANGERS, 0)):
        for change in (lambda: os.chmod("a", 0o2770), lambda: os.setxattr("a", ACCESS_ACL, acl(BOB, 4))):
            with acting_as("root"):
                put("a")
                os.chown("a", ANN, group)
                os.chmod("a", 0o2660)
            with acting_as("ann"):
                change()
                same(oct(mode_of("a")), oct(setgid | 0o770))
                os.unlink("a")


def check_devices_and_trusted_attributes_are_for_root():
    with acting_as("root"):
        os.mknod("null", 0o20666, os.makedev(1, 3))
        same(os.stat("null").st_rdev, os.makedev(1, 3))
        os.setxattr(".", "trusted.a", b"1")
        same(os.listxattr("."), ["trusted.a"])
    with acting_as("bob"):
        fails("EPERM", os.mknod, "zero", 0o20666, os.makedev(1, 5))
        same(os.listxattr("."), [])
