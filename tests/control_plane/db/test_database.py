"""Behavior that SQLite and PostgreSQL must share."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import control_plane.server.app  # noqa: F401  Registers every table in the metadata.
from control_plane import audit, namespaces
from control_plane.access.tables import Grant
from control_plane.db.engine import BaseTable, Database
from runtime_agent import GearplaneError


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as instance:
        instance.migrate()
        yield instance


def test_migrations_match_table_metadata(database):
    with database.begin_transaction(None) as connection:
        assert compare_metadata(MigrationContext.configure(connection), BaseTable.metadata) == []
        for table in BaseTable.metadata.sorted_tables:  # Alembic does not compare primary keys
            primary_key = sa.inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert primary_key == table.primary_key.columns.keys()


def test_database_with_newer_schema_is_rejected(database):
    with database.begin_write() as session:
        session.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(GearplaneError, match="newer Gearplane"):
        database.migrate()


def test_concurrent_write_transactions_lose_no_updates(database, database_url):
    def increment_counter(_):
        with closing(Database(database_url)) as replica:
            for _ in range(15):
                with replica.begin_write() as session:
                    namespaces.get_namespace(session, "counter").last_version += 1

    with database.begin_write() as session:
        namespaces.create_namespace(session, "counter", "tests")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(4)))
    with database.begin_read() as session:
        assert namespaces.get_namespace(session, "counter").last_version == 60


def test_reads_use_snapshot_and_failed_write_rolls_back(database):
    with database.begin_read() as reader:
        assert namespaces.list_names(reader) == []
        with database.begin_write() as session:
            namespaces.create_namespace(session, "committed", "tests")
        assert namespaces.list_names(reader) == []
    with pytest.raises(GearplaneError), database.begin_write() as session:
        [namespaces.create_namespace(session, name, "tests") for name in ("rolled-back", "committed")]
    with database.begin_read() as reader:
        assert namespaces.list_names(reader) == ["committed"]


def test_foreign_keys_are_enforced_after_migration(database):
    with pytest.raises(sa.exc.IntegrityError), database.begin_write() as session:
        session.add(Grant(user_id=404, namespace="*", role="admin"))


def test_nul_and_surrogates_are_replaced_in_both_writes_and_queries(database):
    with database.begin_write() as session:
        audit.record_event(session, "a\0b\ud800", "test", "c\0", note="d\0")
    with database.begin_read() as session:
        (event,) = audit.list_events(session, audit.AuditFilter(namespaces=["c\0"], actor="A\0"))
    assert (event.actor, event.details) == ("a\ufffdb\ufffd", {"note": "d\0"})


@pytest.mark.parametrize(
    "url", ["mysql://me:hunter2@db/x", "me:hunter2@db", "postgresql://me:hunter2%zz@db/x", "sqlite://file"]
)
def test_invalid_url_error_omits_password(url):
    with pytest.raises(GearplaneError, match="must have the form") as exc_info:
        Database(url)
    assert "hunter2" not in str(exc_info.value)


def test_missing_postgres_extra_is_named_in_error():
    program = (
        "import sys; sys.modules['psycopg'] = None;"
        "from control_plane.db.engine import Database; Database('postgresql:///gearplane')"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[postgres]"' in result.stderr
