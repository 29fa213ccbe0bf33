"""Seeded random mutations over a few names, so that they often collide."""

import os
from contextlib import suppress

NAMES = ("a", "b", "c", "d")
SIZES = (0, 1, 100, 4095, 4096, 4097, 9000, 65536, 70000, 200_000)


def populate(root):
    (root / "a" / "b").mkdir(parents=True)
    (root / "a" / "a").write_bytes(bytes(range(256)) * 400)
    (root / "a" / "b" / "c").write_bytes(b"deep")
    (root / "b").write_bytes(b"linked" * 2000)
    os.link(root / "b", root / "a" / "c")
    os.setxattr(root / "b", "user.one", b"old")
    (root / "c").symlink_to("nowhere")
    with open(root / "d", "wb") as sparse:
        sparse.seek(100_000)
        sparse.write(b"island")
        sparse.truncate(300_001)


def _existing(root):
    return sorted(
        os.path.relpath(os.path.join(folder, name), root)
        for folder, folders, files in os.walk(root)
        for name in folders + files
    )


def change_at_random(scene, random, under=""):
    """One mutation. Many fail, as a program's would, and those must leave no trace that matters."""
    paths = [path for path in _existing(scene.root) if path.startswith(under)] or [under + "a"]
    folders = [under.rstrip("/")] + [path for path in paths if os.path.isdir(scene.root / path) and path.count("/") < 4]
    old, other = random.choice(paths), random.choice(paths)
    new = os.path.join(random.choice(folders), random.choice(NAMES))
    data = random.choice((random.randbytes, bytes))(random.choice(SIZES[1:]))
    choices = (
        lambda: scene.create(new, data),
        lambda: scene.mkdir(new),
        lambda: scene.mkdir(new),
        lambda: scene.mkfifo(new),
        lambda: scene.symlink(new, "nowhere/" + old),
        lambda: scene.link(old, new),
        lambda: scene.write(old, random.choice(SIZES), data),
        lambda: scene.write(old, None, data),
        lambda: scene.truncate(old, random.choice(SIZES)),
        lambda: scene.overwrite(old, data),
        lambda: scene.unlink(old),
        lambda: scene.rmdir(old),
        lambda: scene.remove_tree(old),
        lambda: scene.rename(old, new),
        lambda: scene.rename(old, other),
        lambda: scene.exchange(old, other),
        lambda: scene.chmod(old, random.choice((0o755, 0o4755, 0o2750, 0o600, 0o444))),
        lambda: scene.chown(old, random.choice((0, 1234)), random.choice((0, 1234))),
        lambda: scene.set_mtime(old, random.randrange(10**18)),
        lambda: scene.set_xattr(old, random.choice((b"user.one", b"user.two")), data[:20]),
        lambda: scene.remove_xattr(old, b"user.one"),
    )
    with suppress(OSError):
        random.choice(choices)()
