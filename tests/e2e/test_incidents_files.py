"""Publicly reported losses of plain files, replayed and rolled back.

T01 is in test_scale.py. Where the tool at fault has since been fixed, a stand-in makes the same calls.
"""

import os
import sqlite3
import stat
import sys
import zipfile
from contextlib import closing

import pytest

from tests.support.sandbox import OTHER_UID


def test_t02_the_archive_is_inside_the_folder_that_is_removed(cowfs, project):
    (project / "out").mkdir()
    for number in range(200):
        (project / f"out/{number}.png").write_bytes(os.urandom(5000))
    with cowfs.rolled_back(project):
        cowfs.inside("mkdir out/keep; mv out/*.png out/keep/; rm -rf out")
        assert os.listdir(project) == []


def test_t11_moves_into_a_folder_that_does_not_exist(cowfs, project):
    cowfs.outside("for n in $(seq 0 9); do echo $n > $n.txt; done")
    with cowfs.rolled_back(project):
        cowfs.inside('for f in *.txt; do mv "$f" sorted; done')
        assert os.listdir(project) == ["sorted"]
        assert (project / "sorted").read_text() == "9\n"


def test_t12_a_write_tool_replaces_a_file_it_never_read(cowfs, project):
    cowfs.outside("seq 300 > strings.xml")
    with cowfs.rolled_back(project):
        cowfs.run("python", "-c", r"import pathlib; pathlib.Path('strings.xml').write_text('item\n' * 10)")
        assert (project / "strings.xml").read_text() == "item\n" * 10


def test_t14_a_cleanup_script_deletes_large_logs(cowfs, home, project):
    cowfs.outside("""
        mkdir -p ~/.agent/logs
        for n in 1 2 3; do yes "turn $n" | head -c 250M > ~/.agent/logs/$n.jsonl; done
    """)
    (project / "free-space.sh").write_text('find "$HOME/.agent" -type f -size +200M -delete\n')
    with cowfs.rolled_back(home):
        cowfs.run("bash", "free-space.sh")
        assert os.listdir(home / ".agent/logs") == []


def test_t15_rsync_moves_a_folder_onto_itself(cowfs, home):
    cowfs.at(home).outside("mkdir photos; for n in $(seq 50); do head -c 9k /dev/urandom > photos/$n; done")
    with cowfs.rolled_back(home):
        # An old rsync found every file up to date, and then removed each source.
        cowfs.at(home).inside("rsync -a photos/ photos/; find photos -type f -delete")
        assert os.listdir(home / "photos") == []


def test_t16_an_installer_overwrites_the_shell_configuration(cowfs, home, project):
    (home / ".zshrc").write_text("".join(f"alias a{number}=true\n" for number in range(400)))
    (project / "install.sh").write_text("#!/bin/sh\necho 'export PATH=~/.tool:$PATH' > ~/.zshrc\n")
    (project / "install.sh").chmod(0o755)
    with cowfs.rolled_back(home):
        cowfs.run("./install.sh")
        assert (home / ".zshrc").read_text() == "export PATH=~/.tool:$PATH\n"


@pytest.fixture
def system(cowfs, sandbox):
    """A small root filesystem."""
    root = sandbox.root / "rootfs"
    root.mkdir()
    cowfs.at(root).outside("""
        mkdir -p etc/tmpfiles.d usr/bin home srv
        install -m 640 -g 42 /dev/null etc/shadow
        install -m 4755 /usr/bin/id usr/bin/setuid-id
        install -m 2755 -g 5 /usr/bin/id usr/bin/setgid-id
        touch usr/bin/python3.9 usr/bin/pip3.9
        ln -s python3.9 usr/bin/python
        ln -s pip3.9 usr/bin/pip
    """)
    return root


def test_t19_npm_gives_the_system_folders_away(cowfs, project, system):
    (project / "npm").write_text(f"#!/bin/sh\nchown -R {OTHER_UID}:{OTHER_UID} {system}/etc {system}/usr\n")
    (project / "npm").chmod(0o755)
    with cowfs.rolled_back(system / "etc", system / "usr"):
        cowfs.run("./npm", "--help")
        program = (system / "usr/bin/setuid-id").stat()
        assert program.st_uid == OTHER_UID
        assert not program.st_mode & stat.S_ISUID


def build_wheel(folder, name, version, code, requires=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", code)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{info}/METADATA", fields + (f"Requires-Dist: {requires}\n" if requires else ""))
        wheel.writestr(f"{info}/RECORD", "".join(f"{member},,\n" for member in wheel.namelist()))


def test_t20_pip_swaps_a_custom_build_that_cannot_be_fetched_again(cowfs, home, project):
    pip_install = "~/venv/bin/pip install -q --no-index --find-links ."
    build = "~/venv/bin/python -Bc 'import corelib; print(corelib.BUILD)'"
    cowfs.execute(sys.executable, "-m", "venv", home / "venv")
    build_wheel(project, "corelib", "1.0+gpu", "BUILD = 'gpu'")
    cowfs.outside(f"{pip_install} corelib; rm corelib-*.whl")
    build_wheel(project, "corelib", "2.0", "BUILD = 'cpu'")
    build_wheel(project, "addon", "1.0", "", requires="corelib>=2")
    with cowfs.rolled_back(home):
        assert cowfs.inside(f"{pip_install} addon; {build}") == "cpu\n"
    assert cowfs.inside(build) == "gpu\n"


def test_t22_a_setup_script_relinks_python(cowfs, project, system):
    (project / "install_deps.py").write_text(f"""
import subprocess
for name in ("python", "pip"):
    subprocess.run(["ln", "-sf", f"/opt/other/{{name}}", f"{system}/usr/bin/{{name}}"], check=True)
""")
    with cowfs.rolled_back(system / "usr"):
        cowfs.run("python", "install_deps.py")
        assert os.readlink(system / "usr/bin/python") == "/opt/other/python"


def test_t23_completing_a_task_deletes_the_projects_folder(cowfs, home):
    cowfs.at(home).outside("""
        for name in one two three; do
            git init -q projects/$name
            (cd projects/$name; echo $name > file; git add .; git commit -qm first)
        done
        echo '{"kind": "scratch", "workspace": "projects"}' > task.json
    """)
    handler = "import json, shutil; shutil.rmtree(json.load(open('task.json'))['workspace'])"
    with cowfs.rolled_back(home):
        cowfs.at(home).run("python", "-c", handler)
        assert os.listdir(home) == ["task.json"]


SERVER = """
import json, shutil, sqlite3
from http.server import BaseHTTPRequestHandler, HTTPServer

database = sqlite3.connect("app.db", isolation_level=None)

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps([row[0] for row in database.execute("select id from records")]).encode())

    def do_DELETE(self):
        record = int(self.path[1:])
        database.execute("delete from records where id = ?", [record])
        shutil.rmtree(f"records/{record}")
        self.do_GET()

    def log_message(self, *args):
        pass

server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""

CLIENT = """
import json, sys
from http.client import HTTPConnection

def call(method, path):
    connection = HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request(method, path)
    return json.load(connection.getresponse())

for record in call("GET", "/"):
    call("DELETE", f"/{record}")
"""


def test_w04_a_check_script_deletes_everything_through_a_live_server(cowfs, project):
    cowfs.outside("""
        sqlite3 app.db 'create table records as select value as id from generate_series(1, 10)'
        for n in $(seq 10); do mkdir -p records/$n; echo $n > records/$n/upload; done
    """)
    with cowfs.rolled_back(project), cowfs.talk_inside("python", "-c", SERVER) as server:
        cowfs.run("python", "-c", CLIENT, server.expect("\n"))
        server.process.terminate()
        server.wait()
        assert os.listdir(project / "records") == []
        with closing(sqlite3.connect(project / "app.db")) as database:
            assert database.execute("select * from records").fetchall() == []


def test_o10_tmpfiles_empties_the_home_folders(cowfs, system):
    # Only release 256.0 has the --purge at fault. A "D" rule with --remove empties a folder likewise.
    cowfs.at(system).outside("""
        echo 'D /home 0755 - - -' > etc/tmpfiles.d/home.conf
        mkdir -p home/user/.config
        echo thesis > home/user/thesis.tex
        echo setting > home/user/.config/app
    """)
    with cowfs.rolled_back(system / "home"):
        cowfs.run("systemd-tmpfiles", f"--root={system}", "--remove", system / "etc/tmpfiles.d/home.conf")
        assert os.listdir(system / "home") == []


def test_o11_a_deploy_mirrors_the_build_over_the_uploads(cowfs, system):
    site = system / "srv/site"
    cowfs.outside(f"""
        mkdir -p public {site}/uploads
        echo new page > public/index.html
        echo old > {site}/index.html
        head -c 50k /dev/urandom > {site}/uploads/photo.jpg
    """)
    with cowfs.rolled_back(system / "srv"):
        cowfs.run("rsync", "-a", "--delete", "public/", site)
        assert os.listdir(site) == ["index.html"]
        assert (site / "index.html").read_text() == "new page\n"
