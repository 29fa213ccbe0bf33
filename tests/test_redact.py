import pytest

from cowfs.redact import redact, redact_arguments


@pytest.mark.parametrize(
    "command",
    [
        "psql postgres://app:hunter2@db/app",
        "PGPASSWORD=hunter2 psql",
        "export API_KEY='hunter2 and more'",
        "tool --password hunter2",
        "tool --db-password=hunter2",
        "mysql -u root -phunter2 app",
        "curl -H 'Authorization: Bearer hunter2' localhost",
        "curl -u me:hunter2 localhost",
        "echo ghp_hunter2hunter2hunter2",
    ],
)
def test_a_secret_in_a_shell_line_is_hidden(command):
    assert b"hunter2" not in redact(command.encode())
    assert redact(command.encode()).startswith(command[:4].encode())


@pytest.mark.parametrize(
    "command", ["tool --token hunter2", "mysql -phunter2", "curl -u me:hunter2", "env A_SECRET=hunter2"]
)
def test_a_secret_among_arguments_is_hidden(command):
    assert b"hunter2" not in b" ".join(redact_arguments(command.encode().split()))


@pytest.mark.parametrize(
    "command", ["mkdir -p tokens", "git clone ssh://git@host:22/a.git", "mysql -P3306 -e 'select 1'"]
)
def test_an_ordinary_command_is_unchanged(command):
    assert redact(command.encode()) == command.encode()
