"""PostgreSQL behind PgBouncer in transaction mode."""

from contextlib import closing

import psycopg
import sqlalchemy as sa

from control_plane.db.engine import Database
from tests.control_plane.operations.commands import (
    get_server_options,
    run_doctor,
    run_expecting_failure,
    run_successfully,
)
from tests.support import postgres
from tests.support.configs import build_support_config
from tests.support.pgbouncer import run_pgbouncer
from tests.support.server import ServeProcess

TIMEOUTS_QUERY = (
    "SELECT current_setting('statement_timeout'), current_setting('idle_in_transaction_session_timeout')"
)


def test_timeouts_apply_to_each_transaction_and_not_to_other_clients():
    with (
        run_pgbouncer(postgres.get_shared_server().create_database(), pool_size=1) as url,
        closing(Database(url)) as database,
        psycopg.connect(url, autocommit=True) as other_client,
    ):
        database.migrate()
        assert other_client.execute(TIMEOUTS_QUERY).fetchone() == ("0", "0")
        other_client.execute("RESET ALL")
        with database.begin_read() as session:
            assert session.execute(sa.text(TIMEOUTS_QUERY)).one() == ("20s", "30s")
        with database.begin_write() as session:
            assert session.execute(sa.text(TIMEOUTS_QUERY)).one() == ("20s", "5s")


def test_restore_is_refused_only_while_a_server_runs(tmp_path):
    file = tmp_path / "backup.gz"
    with (
        run_pgbouncer(postgres.get_shared_server().create_database(), pool_size=5) as url,
        ServeProcess(tmp_path, database=url) as server,
    ):
        options = get_server_options(server)
        server.api.publish(build_support_config())
        run_successfully("backup", file, *options)
        assert "problem" not in run_doctor(*options)
        assert "stop every replica" in run_expecting_failure("restore", file, "--replace", *options)
        server.stop()

        # Leave idle server connections that have Gearplane's application name, as a stopped server does.
        with closing(Database(url)) as database, database.begin_read(), database.begin_read() as session:
            session.execute(sa.select(1))
        assert "versions: 1," in run_successfully("restore", file, "--replace", *options)
