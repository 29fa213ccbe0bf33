"""How the bytes of a file behave."""

import fcntl
import mmap
import os
import shutil
import struct
import subprocess

from .calls import fails, get, put, same


def check_writes_holes_and_truncation():
    with open("a", "w+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"end", 5 << 30)
        same(os.pread(file.fileno(), 9, (5 << 30) - 2), b"\0\0end")
        assert os.stat("a").st_blocks < 1000
        file.write(b"abcdef")
        file.truncate(3)
        os.truncate("a", 5)
    same(get("a"), b"abc\0\0")
    os.close(os.open("a", os.O_WRONLY | os.O_TRUNC))
    same(get("a"), b"")


def check_each_open_keeps_its_own_flags():
    put("a", b"0123")
    reader, writer = os.open("a", os.O_RDONLY), os.open("a", os.O_WRONLY)
    appenders = [os.open("a", access | os.O_APPEND) for access in (os.O_WRONLY, os.O_RDWR)]
    for fd in (*appenders, writer, *appenders):
        os.write(fd, b"x" if fd == writer else b"+")
    same(os.read(reader, 99), b"x123++++")
    fails("EBADF", os.write, reader, b"x")
    fails("EBADF", os.read, writer, 1)


def check_appending_can_be_switched_off_and_on():
    for access in (os.O_WRONLY, os.O_RDWR):
        put("a", b"0123")
        fd = os.open("a", access | os.O_APPEND)
        os.write(fd, b"+")
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
        os.pwrite(fd, b"x", 1)
        os.pwrite(fd, b"y", 6)
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
        os.pwrite(fd, b"+", 0)
        same(get("a"), b"0x23+\0y+")


def check_mappings_and_descriptors_agree():
    for flags in (0, os.O_APPEND):
        put("a", bytes(9000))
        fd = os.open("a", os.O_RDWR | flags)
        with mmap.mmap(fd, 9000) as shared, mmap.mmap(fd, 9000, mmap.MAP_PRIVATE) as private:
            shared[4094:4098] = b"both"
            private[:4] = b"mine"
            same(os.pread(fd, 4, 4094), b"both")
            with open("a", "r+b") as other:
                os.pwrite(other.fileno(), b"last", 8996)
            same(shared[8996:], b"last")
            shared.flush()
        os.close(fd)
        same(get("a"), bytes(4094) + b"both" + bytes(4898) + b"last")


def check_the_calls_that_copy_and_reserve():
    data = os.urandom(300_000)
    put("a", data)
    with open("a", "rb") as source, open("b", "wb") as copy, open("c", "wb") as sent:
        while os.copy_file_range(source.fileno(), copy.fileno(), len(data)):
            pass
        same(os.sendfile(sent.fileno(), source.fileno(), 0, len(data)), len(data))
        os.posix_fallocate(sent.fileno(), len(data), 5000)
        os.fsync(copy.fileno())
    same((get("b"), get("c")), (data, data + bytes(5000)))


def check_locks_exclude_each_other():
    put("a")
    whole_file = struct.pack("hhqqi", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    with open("a", "r+b") as first, open("a", "r+b") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        fails("EAGAIN", fcntl.flock, second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.fcntl(first, fcntl.F_OFD_SETLK, whole_file)
        fails("EAGAIN", fcntl.lockf, second, fcntl.LOCK_EX | fcntl.LOCK_NB)


def check_a_program_runs_and_is_busy_meanwhile():
    shutil.copy("/bin/cat", "cat")
    with subprocess.Popen(["./cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        fails("ETXTBSY", put, "cat")
        os.unlink("cat")
        same(program.communicate(b"alive")[0], b"alive")


def check_an_open_file_ignores_its_mode():
    fd = os.open("a", os.O_RDWR | os.O_CREAT, 0)
    os.write(fd, b"written")
    os.ftruncate(fd, 5)
    same(os.pread(fd, 9, 0), b"writt")
    os.close(fd)
    os.chmod("a", 0o200)
    put("a", b"blind")
    os.chmod("a", 0o400)
    same(get("a"), b"blind")


def check_an_unreadable_file_can_be_linked_moved_and_removed():
    put("a", b"data", 0)
    os.link("a", "b")
    put("c", b"more", 0)
    os.rename("b", "c")
    os.unlink("a")
    os.chmod("c", 0o400)
    same((os.listdir("."), get("c")), (["c"], b"data"))
