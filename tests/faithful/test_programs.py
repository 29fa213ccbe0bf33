"""Everyday programs work inside, and what they did can be rolled back. tests/e2e has pip and npm."""

import sys

from tests.support.driver import state
from tests.support.scripts import REPOSITORY
from tests.support.tree import assert_same

AWKWARD_TREE = """
    mkdir -p source/empty source/read-only
    cd source
    seq 100000 > read-only/big
    ln read-only/big linked
    ln -s nowhere dangling
    mkfifo fifo
    install -m 4750 -o 5 -g 6 /bin/true setuid
    setfattr -n user.note -v kept linked
    setfacl -m u:7:rw linked
    setfacl -d -m g:8:rx empty
    touch -d 1969-07-20 $'odd\\n\\xff'
    chmod 555 read-only
    find . -exec touch -hd @1234567890.123456789 {} +
"""

C_PROJECT = r"""
    echo 'int answer(void) { return 41; }' > answer.c
    printf '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%%d", answer()); }\n' > main.c
    printf 'main: main.o libanswer.so\n\tgcc -o $@ main.o ./libanswer.so\n' > Makefile
    printf 'libanswer.so: answer.c\n\tgcc -shared -fPIC -o $@ $<\n' >> Makefile
"""


def contents(folder):
    return {path.partition(b"/")[2]: entry for path, entry in state(folder).items()}


def test_git_branches_merges_packs_and_clones(cowfs, project):
    with cowfs.rolled_back(project):
        output = cowfs.inside(f"""{REPOSITORY}
            git switch -qc topic HEAD^
            sed -i 1d src/a.py
            git commit -qam topic
            git rebase -q main
            echo stashed >> src/b.py
            git stash -q
            git switch -q main
            git merge -q --no-ff -m merged topic
            git gc -q --prune=now
            git clone -q . notes
            git -C notes fsck --full --strict --no-dangling
            git stash pop -q
            git status --short
            git -C notes rev-list --count HEAD
        """)
        assert output == " M src/b.py\n4\n"
        assert cowfs.outside("git fsck --full --no-dangling; git status --short") == " M src/b.py\n"


def test_make_rebuilds_exactly_what_changed(cowfs, project):
    cowfs.outside(C_PROJECT)
    with cowfs.rolled_back(project):
        assert cowfs.inside("make -sj2; make -q; ./main") == "41"
        rebuilt = cowfs.inside("sed -i s/41/42/ answer.c; make; make -q; ./main")
        assert rebuilt.endswith("42")
        assert "main.c" not in rebuilt


def test_uv_links_packages_from_its_cache(cowfs, sandbox, project):
    tool = sandbox.root / "uv"
    cowfs.execute(sys.executable, "-m", "venv", tool)
    cowfs.execute(tool / "bin/pip", "install", "-q", "uv==0.13.15", timeout=240)
    cowfs.execute(tool / "bin/pip", "download", "-qd", tool / "wheels", "six==1.16.0", timeout=240)
    uv = cowfs.with_env(PATH=f"{cowfs.env['PATH']}:{tool}/bin", UV_CACHE_DIR=project / "cache", UV_OFFLINE=1)
    with cowfs.rolled_back(project):
        output = uv.inside(f"""
            uv venv -q --python {sys.executable}
            uv pip install -q --no-index --find-links {tool}/wheels --link-mode hardlink six
            stat -c %h .venv/lib/*/site-packages/six.py
            uv cache clean -q
            .venv/bin/python -c 'import six; print(six.__version__)'
        """)
        assert output == "2\n1.16.0\n"


def test_sqlite_in_wal_mode_with_several_writers(cowfs, project):
    cowfs.outside("sqlite3 db 'pragma journal_mode=wal; create table t(x)'")
    with cowfs.rolled_back(project):
        output = cowfs.inside("""
            for writer in 1 2 3; do
                yes 'insert into t values (randomblob(3000));' | head -50 |
                    sqlite3 -cmd '.timeout 30000' -cmd 'pragma mmap_size=9999999' db >/dev/null &
            done
            wait
            sqlite3 db 'vacuum; pragma integrity_check; select count(*) from t'
        """)
        assert output == "ok\n150\n"


def test_rsync_and_tar_copy_exactly(cowfs, home, project):
    cowfs.at(home).outside(AWKWARD_TREE)
    tar = "tar --format=posix --acls --xattrs --numeric-owner"
    with cowfs.rolled_back(project):
        cowfs.inside(f"""
            rsync -aHAX ~/source/ synced
            echo damage | dd of=synced/linked seek=9 conv=notrunc status=none
            touch synced/extra
            rsync -aHAX --delete --inplace --no-whole-file ~/source/ synced
            mkdir unpacked
            {tar} -C synced -cf archive.tar .
            {tar} -C unpacked -xpf archive.tar
        """)
        for copy in ("synced", "unpacked"):
            assert_same(contents(home / "source"), contents(project / copy))


def test_an_editor_saves_by_rename_and_in_place(cowfs, project):
    cowfs.outside("echo old | tee renamed linked; ln linked other; chmod 640 renamed linked")
    with cowfs.rolled_back(project):
        for name, by_copy in (("renamed", "no"), ("linked", "yes")):
            settings = f"set writebackup backupskip= backupcopy={by_copy} fsync updatecount=1"
            cowfs.run("vim", "-Nes", "-u", "NONE", "-i", "NONE", "--cmd", settings, "+s/old/new/", "+wq", name)
        seen = {path.name: (path.read_text(), path.stat().st_mode & 0o777) for path in project.iterdir()}
        assert seen == dict.fromkeys(["renamed", "linked", "other"], ("new\n", 0o640))
