"""How names and folders behave."""

import os
import socket
import stat

from .calls import EXCHANGE, NOREPLACE, fails, get, put, rename2, same


def check_errors_of_lookup_and_creation():
    put("file")
    os.mkdir("folder")
    os.symlink("loop", "loop")
    fails("ENOENT", os.stat, "missing")
    fails("ENOTDIR", os.stat, "file/below")
    fails("ELOOP", os.stat, "loop")
    fails("EEXIST", os.open, "file", os.O_CREAT | os.O_EXCL)
    fails("EEXIST", os.mkdir, "loop")
    fails("EISDIR", os.open, "folder", os.O_WRONLY)
    fails("EISDIR", os.unlink, "folder")
    fails("ENOTDIR", os.rmdir, "file")
    fails("EPERM", os.link, "folder", "other")


def check_odd_names_and_link_targets():
    names = [b"x" * 255, b"\xff\xfe", b"new\nline", b" ", b"-", "é".encode(), "e\u0301".encode()]
    for name in names:
        put(name)
    same(sorted(os.listdir(b".")), sorted(names))
    fails("ENAMETOOLONG", put, "x" * 256)
    os.symlink(b"\xff" * 4095, "link")
    same(os.readlink(b"link"), b"\xff" * 4095)


def check_renames():
    for folder in ("full", "empty", "moved"):
        os.mkdir(folder)
    put("full/a", b"a")
    put("b", b"b")
    fails("ENOTEMPTY", os.rename, "moved", "full")
    fails("ENOTEMPTY", os.rmdir, "full")
    fails("EINVAL", os.rename, "full", "full/below")
    fails("EISDIR", os.rename, "b", "empty")
    fails("EEXIST", rename2, "b", "full/a", NOREPLACE)
    os.rename("full", "empty")
    rename2("b", "empty", EXCHANGE)
    same((get("empty"), get("b/a")), (b"b", b"a"))


def check_hard_links_share_an_inode():
    put("a", b"one")
    os.link("a", "b")
    os.rename("a", "b")
    put("a", b"two")
    same((get("b"), os.stat("b").st_nlink, os.stat("b").st_ino), (b"two", 2, os.stat("a").st_ino))
    os.unlink("a")
    same((get("b"), os.stat("b").st_nlink), (b"two", 1))


def check_a_file_with_many_names_outlives_all_but_the_first():
    put("first", b"data")
    for number in range(20):
        os.link("first", str(number))
    for number in reversed(range(20)):
        same(get(str(number)), b"data")
        os.unlink(str(number))
    same((get("first"), os.stat("first").st_nlink), (b"data", 1))


def check_an_open_file_outlives_its_name():
    for lose_name in (lambda: os.unlink("a"), lambda: os.rename("b", "a")):
        put("b")
        with open("a", "w+b", buffering=0) as file:
            file.write(b"before")
            lose_name()
            file.write(b" after")
            os.fchmod(file.fileno(), 0o600)
            same(os.fstat(file.fileno()).st_nlink, 0)
            same(get(f"/dev/fd/{file.fileno()}"), b"before after")


def check_a_working_folder_can_be_moved_and_removed():
    top = os.getcwd()
    os.makedirs("a/b")
    os.chdir("a/b")
    os.rename(f"{top}/a", f"{top}/c")
    put("file")
    same((os.getcwd(), os.listdir(f"{top}/c/b")), (f"{top}/c/b", ["file"]))
    os.unlink("file")
    os.rmdir(f"{top}/c/b")
    same((os.listdir("."), os.stat(".").st_nlink), ([], 0))
    fails("ENOENT", put, "file")


def check_a_listing_survives_deletion_as_it_goes():
    names = {f"{number:040}" for number in range(500)}
    for name in names:
        put(name)
    seen = []
    for entry in os.scandir("."):
        same((entry.inode(), entry.is_file()), (os.stat(entry.name).st_ino, True))
        seen.append(entry.name)
        os.unlink(entry.name)
    same((sorted(seen), os.listdir(".")), (sorted(names), []))


def check_a_tree_deeper_than_any_path():
    top = os.getcwd()
    for _ in range(30):
        os.mkdir("d" * 200)
        os.chdir("d" * 200)
    put("file", b"deep")
    same(get("file"), b"deep")
    os.unlink("file")
    for _ in range(30):
        os.chdir("..")
        os.rmdir("d" * 200)
    same(os.getcwd(), top)


def check_fifos_and_sockets_carry_data():
    os.mkfifo("fifo")
    with open("fifo", "r+b", buffering=0) as fifo:
        put("fifo", b"piped")
        same(fifo.read(5), b"piped")
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("socket")
        server.listen()
        client.connect("socket")
        client.send(b"sent")
        same(server.accept()[0].recv(4), b"sent")
    same([stat.filemode(os.stat(name).st_mode)[0] for name in ("fifo", "socket")], ["p", "s"])
