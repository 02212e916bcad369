"""PostgreSQL outages, freezes and failover, and a replica that freezes while it holds the write lock."""

import signal
import subprocess
import sys
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa
import urllib3

from control_plane import namespaces
from control_plane.common.errors import InvalidInputError
from control_plane.db import postgres as postgres_backend
from control_plane.db.engine import Database, DatabaseUnavailableError
from runtime_agent import GearplaneError
from tests.control_plane.operations.commands import get_server_options, run_doctor
from tests.support import postgres
from tests.support.configs import build_support_config
from tests.support.postgres import PostgresServer
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient, invite_user

FREEZING_WRITER = """
import os, signal, sys
from control_plane import namespaces
from control_plane.db.engine import Database
with Database(sys.argv[1]).begin_write() as session:
    namespaces.create_namespace(session, "frozen", "tests")
    print(flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
"""


def list_namespaces(database):
    with database.begin_read() as session:
        return namespaces.list_names(session)


def create_namespace(database, name):
    with database.begin_write() as session:
        namespaces.create_namespace(session, name, "tests")


def test_outage_returns_503_and_recovers_without_restart(tmp_path):
    with (
        PostgresServer() as database_server,
        ServeProcess(tmp_path, database=database_server.create_database()) as server,
    ):
        server.api.publish(build_support_config())
        console = ConsoleHttpClient(server.url).accept_invitation(invite_user(server.api)[1])
        database_server.kill()

        response = server.api.send_request(
            "POST", "publish", json={"config": build_support_config("large"), "reason": "x"}
        )
        assert (response.status, response.json()["error"]["code"]) == (503, "database_unavailable")
        assert response.headers["Retry-After"]
        assert str(database_server.port) not in response.data.decode()
        page = console.get("/n/default")
        assert (page.status_code, "The database is not answering" in page.text) == (503, True)
        assert console.get("/static/console.css").status_code == 200
        probes = [
            urllib3.request("GET", f"{server.url}/{path}", retries=False) for path in ("healthz", "readyz")
        ]
        assert [probe.status for probe in probes] == [200, 503]
        with server.create_agent() as agent:
            assert agent.route(intent="faq").model == "small"
            assert "Start the database" in run_doctor(*get_server_options(server))

            database_server.start()
            assert server.api.publish(build_support_config("large"))["delivered"]
            wait_until(lambda: agent.route(intent="faq").model == "large")
        assert console.is_signed_in()
        assert "the database has recovered" in server.output
        assert "Traceback" not in server.output
        assert database_server.password not in server.output


def test_frozen_primary_times_out_and_promoted_standby_is_used():
    with PostgresServer() as primary:
        url = primary.create_database()
        with closing(Database(url)) as database:
            database.migrate()
            create_namespace(database, "before")
        with PostgresServer(standby_of=primary) as standby:
            multi_host_url = url.replace("@", f"@127.0.0.1:{standby.port},")
            with closing(Database(multi_host_url)) as database:
                assert list_namespaces(database) == ["before"]
                primary.suspend()
                with pytest.raises(DatabaseUnavailableError):
                    list_namespaces(database)
                primary.kill()
                standby.execute_sql("SELECT pg_promote()")

                def try_create_namespace():
                    with suppress(DatabaseUnavailableError):
                        return create_namespace(database, "after") or True

                wait_until(try_create_namespace)
                assert list_namespaces(database) == ["after", "before"]


def test_frozen_writer_loses_its_lock_and_its_transaction():
    url = postgres.get_shared_server().create_database()
    with closing(Database(url)) as database:
        database.migrate()
        command = [sys.executable, "-c", FREEZING_WRITER, url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as writer:
            try:
                assert writer.stdout.readline()
                create_namespace(database, "awake")
            finally:
                writer.send_signal(signal.SIGCONT)
            assert "DatabaseUnavailableError" in writer.stderr.read()
        assert list_namespaces(database) == ["awake"]


def test_dropped_and_demoted_connections_are_replaced():
    server, url = postgres.get_shared_server(), postgres.get_shared_server().create_database()
    with closing(Database(url.replace("postgresql://", "postgres://"))) as database:
        database.migrate()
        name = sa.make_url(url).database
        server.execute_sql(
            f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        create_namespace(database, "first")

        with database.begin_write() as session:
            session.execute(sa.text("SET default_transaction_read_only = on"))
        with pytest.raises(DatabaseUnavailableError, match="read-only"):
            create_namespace(database, "second")
        create_namespace(database, "second")


def test_out_of_range_integer_is_invalid_input_not_outage():
    with closing(Database(postgres.get_shared_server().create_database())) as database:
        database.migrate()
        with pytest.raises(InvalidInputError, match="too large"), database.begin_write() as session:
            namespaces.create_namespace(session, "big", "tests").last_version = 2**31
        assert list_namespaces(database) == []


def test_unusable_database_error_names_cause_without_password():
    server = postgres.get_shared_server()
    valid_url = server.create_database()
    for url, expected_message in [
        (server.create_database("ENCODING 'LATIN1' TEMPLATE template0"), "encoding LATIN1"),
        (valid_url.replace(server.password, "hunter2"), "password authentication failed"),
        (valid_url + "_typo", "does not exist"),
    ]:
        with (
            closing(Database(url)) as database,
            pytest.raises(GearplaneError, match=expected_message) as exc_info,
        ):
            database.migrate()
        assert "hunter2" not in str(exc_info.value)


@pytest.mark.parametrize("operation", ["execute", "fetch", "commit"])
def test_server_freeze_during_transaction_times_out(monkeypatch, operation):
    monkeypatch.setattr(postgres_backend, "_STATEMENT_TIMEOUT_S", 0)  # leaves only the response timeout
    query = sa.text("SELECT generate_series(1, 10)")

    def run_transaction():
        with (
            database.begin_transaction("tests") as connection,
            connection.execute(query.execution_options(yield_per=2)) as result,
        ):
            if operation != "fetch":
                result.close()
            server.suspend()
            if operation == "execute":
                connection.execute(query)
            elif operation == "fetch":
                result.all()

    with (
        PostgresServer() as server,
        closing(Database(server.create_database())) as database,
        pytest.raises(DatabaseUnavailableError, match="no response within 3 s"),
    ):
        run_transaction()
