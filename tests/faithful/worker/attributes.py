"""How modes, times and extended attributes behave."""

import os
import time

from .calls import ACCESS_ACL, DEFAULT_ACL, acl, fails, get, mode_of, put, same


def check_the_umask_applies_once():
    os.umask(0o027)
    put("file")
    os.mkdir("folder")
    os.mkfifo("fifo")
    os.umask(0)
    put("open")
    same([mode_of(name) for name in ("file", "folder", "fifo", "open")], [0o640, 0o750, 0o640, 0o666])


def check_times_are_kept_to_the_nanosecond():
    put("a")
    os.symlink("a", "link")
    for moment in (0, 1, 1_234_567_890_123_456_789, -1, -86_400_500_000_000, (1 << 32) * 10**9, (1 << 63) + 5):
        os.utime("a", ns=(moment + 7, moment))
        os.utime("link", ns=(5, 6), follow_symlinks=False)
        same((os.stat("a").st_atime_ns, os.stat("a").st_mtime_ns), (moment + 7, moment))
    same(os.lstat("link").st_mtime_ns, 6)
    os.utime("a", ns=(0, 0))


def check_which_calls_move_the_modification_time():
    def moves(path, call, *arguments):
        os.utime(path, ns=(0, 0))
        call(*arguments)
        return os.stat(path).st_mtime_ns != 0

    put("a")
    assert moves("a", put, "a")
    assert moves("a", put, "a", b"data")
    assert moves("a", os.truncate, "a", 2)
    assert moves("a", os.utime, "a")
    assert moves(".", os.link, "a", "b")
    assert moves(".", os.unlink, "b")
    assert not moves("a", os.chmod, "a", 0o600)
    assert not moves("a", get, "a")
    assert not moves(".", put, "a", b"again")
    assert not moves(".", lambda: fails("EEXIST", os.mkdir, "a"))


def check_a_chown_that_names_nobody_still_counts():
    put("a", mode=0o4755)
    os.chown("a", -1, -1)
    same(mode_of("a"), 0o755)
    before = os.stat("a").st_ctime_ns
    time.sleep(0.02)  # past a tick of the kernel's clock
    os.chown("a", -1, -1)
    assert os.stat("a").st_ctime_ns > before


def check_reading_can_spare_the_access_time():
    put("a", b"data")
    os.utime("a", ns=(5, 6))
    fd = os.open("a", os.O_RDONLY | os.O_NOATIME)
    same(os.read(fd, 9), b"data")
    os.chmod("a", 0o600)  # so that no cache answers the next question
    same(os.stat("a").st_atime_ns, 5)


def check_extended_attributes():
    put("a")
    os.setxattr("a", "user.empty", b"")
    os.setxattr("a", "user.bytes", bytes(range(256)), os.XATTR_CREATE)
    fails("EEXIST", os.setxattr, "a", "user.bytes", b"", os.XATTR_CREATE)
    fails("ENODATA", os.setxattr, "a", "user.missing", b"", os.XATTR_REPLACE)
    fails("ENODATA", os.removexattr, "a", "user.missing")
    same(
        {name: os.getxattr("a", name) for name in os.listxattr("a")},
        {"user.empty": b"", "user.bytes": bytes(range(256))},
    )
    os.removexattr("a", "user.bytes")
    same(os.listxattr("a"), ["user.empty"])


def check_acls_and_modes_follow_each_other():
    put("a")
    os.setxattr("a", ACCESS_ACL, acl(os.geteuid(), 6))
    same((mode_of("a"), os.getxattr("a", ACCESS_ACL)), (0o770, acl(os.geteuid(), 6)))
    os.chmod("a", 0o700)
    assert os.getxattr("a", ACCESS_ACL) != acl(os.geteuid(), 6)


def check_a_default_acl_overrides_the_umask():
    os.setxattr(".", DEFAULT_ACL, acl(os.geteuid(), 7))
    os.umask(0o077)
    put("file")
    os.mkdir("folder")
    same((mode_of("file"), mode_of("folder")), (0o660, 0o770))
    same(os.getxattr("folder", DEFAULT_ACL), acl(os.geteuid(), 7))


def check_a_folder_lists_without_search_permission():
    os.mkdir("folder")
    put("folder/a")
    put("folder/b")
    os.chmod("folder", 0o600)
    same(sorted(os.listdir("folder")), ["a", "b"])
    os.fsync(os.open("folder", os.O_RDONLY))
    os.chmod("folder", 0o700)
    same(get("folder/a"), b"")


def check_modes_bind_the_owner_but_not_root():
    put("a", b"data", 0)
    os.mkdir("folder", 0o500)
    same(os.access("a", os.X_OK), False)
    if os.geteuid():
        fails("EACCES", get, "a")
        fails("EACCES", os.truncate, "a", 0)
        fails("EACCES", put, "folder/b")
    else:
        put("folder/b", get("a"))
        same(get("folder/b"), b"data")
    os.chmod("a", 0o600)
