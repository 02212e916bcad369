"""`gearplane backup` and `restore`. Rows are generated from the schema, so new tables are covered."""

import gzip
import io
import json
import math
import random
import stat
import subprocess
from contextlib import closing
from datetime import date, datetime

import pytest
import sqlalchemy as sa

import control_plane.server.app  # noqa: F401  registers every table
from control_plane import audit, namespaces
from control_plane.db.engine import (
    CHANGES_LOCK,
    BaseTable,
    Database,
    get_revision,
    list_revisions,
    upgrade_schema,
)
from control_plane.operations import archive
from tests.control_plane.operations.commands import (
    get_server_options,
    run_command,
    run_doctor,
    run_expecting_failure,
    run_successfully,
)
from tests.support import postgres
from tests.support.configs import build_support_config
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until

TIMESTAMP = datetime.fromisoformat("2026-03-04T05:06:07.000890")


def generate_value(column, row):
    if column.nullable and row == 0:
        return sa.null() if isinstance(column.type, sa.JSON) else None
    if column.foreign_keys:
        return generate_value(next(iter(column.foreign_keys)).column, row)
    if isinstance(column.type, sa.JSON):
        return [{"b": "é\0", "a": [1.5, None]}, None, []][row]
    return {
        str: f"{row} 用户 'quoted'\r\n\u2028\\",
        int: 2**40 + row if isinstance(column.type, sa.BigInteger) else 70 + row,
        float: [0.1, 1e-300, math.inf][row],
        bool: row == 1,
        bytes: bytes([row, 0, 255, 10]),
        datetime: TIMESTAMP.replace(second=row),
        date: TIMESTAMP.date().replace(day=row + 1),
    }[column.type.python_type]


def reflect_tables(connection):
    metadata = sa.MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name != "alembic_version"]


def populate_database(url, revision="head"):
    with (
        closing(Database(url)) as database,
        database.begin_transaction(CHANGES_LOCK, disable_timeout=True) as connection,
    ):
        upgrade_schema(connection, revision)
        for table in reflect_tables(connection):
            rows = [{column.name: generate_value(column, row) for column in table.c} for row in range(3)]
            connection.execute(table.insert(), rows)
    return url


def dump_tables(url):
    with closing(Database(url)) as database, database.begin_transaction(None) as connection:
        rows_by_table = {
            table.name: [
                row._asdict() for row in connection.execute(table.select().order_by(*table.primary_key))
            ]
            for table in reflect_tables(connection)
        }
    events = rows_by_table.get("audit_events", [])
    events[:] = [event for event in events if event["action"] != "database.restore"]
    return rows_by_table


@pytest.fixture(scope="module")
def source_url(tmp_path_factory):
    return populate_database(f"sqlite:///{tmp_path_factory.mktemp('source') / 'db'}")


@pytest.fixture(scope="module")
def backup_file(source_url, tmp_path_factory):
    file = tmp_path_factory.mktemp("saved") / "backup.gz"
    run_successfully("backup", file, "--database-url", source_url)
    return file


def edit_backup(file, transform):
    return gzip.compress(b"".join(transform(gzip.decompress(file.read_bytes()).splitlines(keepends=True))))


def change_first_user_id(lines):
    first = 1 + next(index for index, line in enumerate(lines) if b'"name":"users"' in line)
    return [*lines[:first], lines[first].replace(b"70", b"99", 1), *lines[first + 1 :]]


def test_every_table_round_trips_through_postgres(source_url, backup_file, tmp_path):
    original, postgres_url = dump_tables(source_url), postgres.get_shared_server().create_database()
    assert {name: len(rows) for name, rows in original.items()} == dict.fromkeys(BaseTable.metadata.tables, 3)
    assert stat.S_IMODE(backup_file.stat().st_mode) == 0o600
    run_successfully("restore", backup_file, "--database-url", postgres_url)
    assert dump_tables(postgres_url) == original

    piped = run_command("backup", "-", "--database-url", postgres_url).stdout_bytes
    run_successfully("restore", "-", "--data-dir", tmp_path / "new", stdin=piped)
    assert dump_tables(f"sqlite:///{tmp_path}/new/gearplane.db") == original

    with closing(Database(postgres_url)) as database, database.begin_write() as session:
        autoincrement_tables = [
            table for table in reflect_tables(session.connection()) if table.autoincrement_column is not None
        ]
        assert len(autoincrement_tables) > 3
        for table in autoincrement_tables:
            column = table.autoincrement_column
            next_id = sa.func.nextval(sa.func.pg_get_serial_sequence(table.name, column.name))
            assert session.scalar(sa.select(next_id)) > session.scalar(sa.select(sa.func.max(column)))


def test_restore_migrates_backup_of_first_schema(database_url, tmp_path):
    old = populate_database(f"sqlite:///{tmp_path / 'old'}", list_revisions()[0])
    run_successfully("backup", tmp_path / "old.gz", "--database-url", old)
    before = dump_tables(old)
    assert before.keys() < BaseTable.metadata.tables.keys(), "a backup must not migrate its database"

    run_successfully("restore", tmp_path / "old.gz", "--database-url", database_url)
    after = dump_tables(database_url)
    assert after.keys() == BaseTable.metadata.tables.keys()
    for name, rows in before.items():
        assert [{column: row[column] for column in rows[0]} for row in after[name]] == rows


def test_overwrite_requires_replace_flag_and_intact_backup(database_url, source_url, backup_file):
    with closing(Database(database_url)) as database:
        database.migrate()
        with database.begin_write() as session:
            namespaces.create_namespace(session, "existing", "tests")
            session.execute(sa.text("CREATE TABLE of_another_program (id integer PRIMARY KEY)"))
    before, intact = dump_tables(database_url), backup_file.read_bytes()
    assert "already holds data (namespaces: 1," in run_expecting_failure(
        "restore", backup_file, "--database-url", database_url
    )

    for corrupt, expected_message in [
        (intact[:-4], "corrupt"),
        (edit_backup(backup_file, lambda lines: lines[:-2] + lines[-1:]), "rows are missing"),
        (edit_backup(backup_file, lambda lines: lines[:-1] + lines[-2:]), "rejected the backup"),
        (edit_backup(backup_file, change_first_user_id), "Nothing was"),
    ]:
        assert expected_message in run_expecting_failure(
            "restore", "-", "--replace", "--database-url", database_url, stdin=corrupt
        )
        assert dump_tables(database_url) == before

    run_successfully("restore", backup_file, "--replace", "--database-url", database_url)
    assert dump_tables(database_url) == dump_tables(source_url) | {"of_another_program": []}


def test_restored_sqlite_file_has_mode_600_and_doctor_checks_it(server, tmp_path):
    backup_file, restored = tmp_path / "backup.gz", tmp_path / "elsewhere.db"
    flags = "--database-url", f"sqlite:///{restored}"
    run_successfully("backup", backup_file, *get_server_options(server))
    run_successfully("restore", backup_file, *flags)
    assert restored.stat().st_mode & 0o777 == 0o600
    restored.chmod(0o644)
    assert f"chmod 600 {restored}" in run_doctor("--data-dir", tmp_path, *flags)


def test_failed_restore_leaves_empty_database_unchanged(database_url, backup_file):
    truncated = edit_backup(backup_file, lambda lines: lines[:-1])
    assert "expected the marker 'end'" in run_expecting_failure(
        "restore", "-", "--database-url", database_url, stdin=truncated
    )
    with closing(Database(database_url)) as database, database.begin_transaction(None) as connection:
        assert (reflect_tables(connection), get_revision(connection)) == ([], None)


@pytest.mark.parametrize("newer", [{"format": 2}, {"schema": "9999"}])
def test_backup_from_newer_version_is_rejected(backup_file, tmp_path, newer):
    file = edit_backup(
        backup_file, lambda lines: [json.dumps(json.loads(lines[0]) | newer).encode(), b"\n", *lines[1:]]
    )
    assert "from a newer Gearplane" in run_expecting_failure(
        "restore", "-", "--data-dir", tmp_path, stdin=file
    )


@pytest.mark.parametrize("content", [b"", b"SQLite format 3\0", gzip.compress(b'{"a": 1}\n')], ids=len)
def test_non_backup_file_is_rejected(tmp_path, content):
    assert "not a file that" in run_expecting_failure("restore", "-", "--data-dir", tmp_path, stdin=content)


def test_failed_backup_does_not_modify_existing_file(source_url, tmp_path):
    file = tmp_path / "yesterday.gz"
    file.write_text("good")
    assert "exists" in run_expecting_failure("backup", file, "--database-url", source_url)
    assert "no database in" in run_expecting_failure(
        "backup", file, "--replace", "--data-dir", tmp_path / "typo"
    )
    assert "contains no Gearplane tables" in run_expecting_failure(
        "backup", file, "--replace", "--database-url", "sqlite://"
    )
    assert "No such file" in run_expecting_failure(
        "backup", tmp_path / "missing" / "file", "--database-url", source_url
    )
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("yesterday.gz", "good")]


def test_backup_is_consistent_snapshot_and_does_not_block_writers(database_url):
    class ConcurrentWriteBuffer(io.BytesIO):
        def write(self, data):
            if data and self.tell() > 10:  # past gzip's header, which comes before the first read
                with database.begin_write() as session:
                    namespaces.create_namespace(session, f"later-{self.tell()}", "tests")
            return super().write(data)

    with closing(Database(database_url)) as database:
        database.migrate()
        with database.begin_write() as session:
            for number in range(300):  # enough to make gzip write while tables are still to be read
                audit.record_event(
                    session, "tests", "filler", noise=random.Random(number).randbytes(500).hex()
                )
        counts = archive.write_backup(database, ConcurrentWriteBuffer())
        with database.begin_read() as session:
            assert len(namespaces.list_names(session)) > 1
    assert (counts["audit_events"], counts["namespaces"]) == (300, 0)


def test_migration_from_sqlite_to_postgres_with_running_agent(tmp_path):
    file, url = tmp_path / "backup.gz", postgres.get_shared_server().create_database()
    with ServeProcess(tmp_path, database="sqlite") as server:
        server.api.publish(build_support_config())
        server.api.publish(build_support_config("medium"))
        viewer = server.api.create_client("viewer")
        with server.create_agent() as agent:
            run_successfully("backup", file, *get_server_options(server))
            server.api.publish(build_support_config("large"))
            assert "server is using" in run_expecting_failure(
                "restore", file, "--replace", *get_server_options(server)
            )
            assert "server is using" in run_expecting_failure(
                "restore", file, "--replace", "--database-url", server.database_url
            )
            server.stop()

            run_successfully("restore", file, "--database-url", url)
            server.command += ["--database-url", url]
            server.start()
            assert "stop every replica" in run_expecting_failure(
                "restore", file, "--replace", "--database-url", url
            )
            foreign = wait_until(lambda: viewer.get()["foreign"])
            assert (viewer.get()["stable"]["number"], agent.status().version) == (2, 3)
            server.api.post("conflict", choice="adopt", expect=foreign["sequence"])
            server.api.create_client("editor").post_release_action("rollback")
            wait_until(lambda: agent.status().version == 2)
        server.stop()

    # The SQLite file is now stale, so omitting the URL must not select it.
    assert "--database-url" in run_expecting_failure(
        "backup", tmp_path / "stale.gz", "--data-dir", server.data_dir
    )
    without_url = subprocess.run(server.command[:-2], capture_output=True, text=True, timeout=60)
    assert (without_url.returncode, "--database-url" in without_url.stderr) == (1, True)
