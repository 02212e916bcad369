"""The PostgreSQL backend: URL parsing, timeouts, and the advisory locks that serialize replicas."""

import math
import os
import re
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from hashlib import blake2b
from typing import Any, cast

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from runtime_agent.errors import GearplaneError

# The server terminates a write transaction that is idle this long, so a frozen replica releases its lock.
WRITER_IDLE_TIMEOUT_S = 5
_READER_IDLE_TIMEOUT_S = 30
_STATEMENT_TIMEOUT_S = 20
_RESPONSE_TIMEOUT_S = 3
# After a connect timeout, new connections fail immediately for this long, so that requests do not queue.
_CONNECT_BACKOFF_S = 1.0
# A running server starts a transaction at least twice a second.
_ACTIVITY_WINDOW_S = 3

_DEFAULTS = {
    "connect_timeout": ("PGCONNECT_TIMEOUT", 5),
    "target_session_attrs": ("PGTARGETSESSIONATTRS", "read-write"),
    "application_name": ("PGAPPNAME", "gearplane"),
}


class _ResponseWatchdog:
    """Shuts down a connection's socket when the server does not respond by `deadline`.

    psycopg has no client-side query timeout, and neither TCP nor the server's own timeouts detect a frozen
    server. The shutdown makes the blocked psycopg call raise OperationalError.
    """

    def __init__(self, file_descriptor: int) -> None:
        self.deadline = math.inf
        self.has_expired = False
        self._stopped = threading.Event()
        # A duplicate, because libpq may close its descriptor and another socket may then reuse the number.
        self._socket = socket.socket(fileno=os.dup(file_descriptor))
        threading.Thread(target=self._monitor_deadline, name="postgres-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _monitor_deadline(self) -> None:
        with self._socket, suppress(OSError):
            # No timeout is shorter than _RESPONSE_TIMEOUT_S, so a new deadline need not wake this thread.
            while (remaining_s := self.deadline - time.monotonic()) > 0:
                if self._stopped.wait(min(remaining_s, _RESPONSE_TIMEOUT_S)):
                    return
            self.has_expired = True
            self._socket.shutdown(socket.SHUT_RDWR)


def _add_timeout[MethodT: Callable[..., Any]](method: MethodT) -> MethodT:
    """Wrap a blocking connection or cursor method in the connection's `response_timeout_s`."""

    @wraps(method)
    def call_with_timeout(self: Any, *args: Any, **kwargs: Any) -> Any:
        connection: _TimeoutConnection = self.connection
        watchdog, timeout_s = connection.watchdog, connection.response_timeout_s
        watchdog.deadline = time.monotonic() + timeout_s
        try:
            return method(self, *args, **kwargs)
        except psycopg.OperationalError:
            if watchdog.has_expired:
                connection.close()
                raise psycopg.OperationalError(f"no response within {timeout_s:g} s") from None
            raise
        finally:
            watchdog.deadline = math.inf

    return cast(MethodT, call_with_timeout)


class _TimeoutCursor(psycopg.Cursor[Any]):
    execute = _add_timeout(psycopg.Cursor.execute)
    executemany = _add_timeout(psycopg.Cursor.executemany)


class _TimeoutServerCursor(psycopg.ServerCursor[Any]):
    execute = _add_timeout(psycopg.ServerCursor.execute)
    fetchone = _add_timeout(psycopg.ServerCursor.fetchone)
    fetchmany = _add_timeout(psycopg.ServerCursor.fetchmany)
    fetchall = _add_timeout(psycopg.ServerCursor.fetchall)
    close = _add_timeout(psycopg.ServerCursor.close)


class _TimeoutConnection(psycopg.Connection[Any]):
    """A connection with a client-side timeout on each DB-API method that waits for the server."""

    response_timeout_s: float = _RESPONSE_TIMEOUT_S
    watchdog: _ResponseWatchdog

    commit = _add_timeout(psycopg.Connection.commit)
    rollback = _add_timeout(psycopg.Connection.rollback)

    def start_watchdog(self) -> None:
        self.cursor_factory, self.server_cursor_factory = _TimeoutCursor, _TimeoutServerCursor
        self.watchdog = _ResponseWatchdog(self.fileno())
        weakref.finalize(self, self.watchdog.stop)

    def close(self) -> None:
        self.watchdog.stop()
        super().close()


class PostgresBackend:
    """Connections and transactions on PostgreSQL."""

    def __init__(self, url: str) -> None:
        try:
            # libpq parses the URL, so it has the same meaning as in psql, including multiple hosts.
            url_parameters = conninfo_to_dict(re.sub(r"^[^:]+", "postgresql", url))
        except psycopg.Error:
            raise GearplaneError(  # libpq's message would contain the password
                "the database URL is invalid. It must have the form "
                "postgresql://user:password@host:5432/name, with special characters in the password "
                "percent-encoded"
            ) from None
        defaults = {key: value for key, (variable, value) in _DEFAULTS.items() if variable not in os.environ}
        self._parameters: dict[str, Any] = defaults | url_parameters | {"client_encoding": "utf8"}
        self._backoff_until = 0.0
        database_name, host = url_parameters.get("dbname", ""), url_parameters.get("host", "this machine")
        self.name = f"PostgreSQL database {database_name} on {host}"
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            pool_size=10,
            max_overflow=10,
            pool_pre_ping=True,
            pool_use_lifo=True,
            isolation_level="READ COMMITTED",  # a writer must see rows committed while it awaited the lock
            hide_parameters=True,
            use_native_hstore=False,  # unused, and its type lookup would bypass the response timeout
        )
        sa.event.listen(self.engine, "do_connect", self._connect)
        sa.event.listen(self.engine, "checkin", _reset_response_timeout)
        sa.event.listen(self.engine, "handle_error", _disconnect_if_read_only)

    def get_local_lock_name(self, lock_name: str) -> str:
        """Return `lock_name`, since each name has its own advisory lock."""
        return lock_name

    def begin_transaction(
        self, connection: sa.Connection, lock_name: str | None, disable_timeout: bool
    ) -> None:
        """Begin a transaction that holds the advisory lock `lock_name`, or a read-only one if it is None."""
        driver = connection.connection.driver_connection
        assert isinstance(driver, _TimeoutConnection)
        driver.response_timeout_s = (
            math.inf if disable_timeout else _STATEMENT_TIMEOUT_S + _RESPONSE_TIMEOUT_S
        )
        if lock_name is None:
            connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
        connection.begin()
        if disable_timeout:
            calls = _build_timeout_sql(0, 0 if lock_name is None else _READER_IDLE_TIMEOUT_S)
        else:
            idle_timeout_s = _READER_IDLE_TIMEOUT_S if lock_name is None else WRITER_IDLE_TIMEOUT_S
            calls = _build_timeout_sql(_STATEMENT_TIMEOUT_S, idle_timeout_s)
        if lock_name is not None:
            key = int.from_bytes(
                blake2b(lock_name.encode(errors="replace"), digest_size=8).digest(), signed=True
            )
            calls += f", pg_advisory_xact_lock({key})"
        connection.exec_driver_sql(f"SELECT {calls}")

    def has_other_clients(self, connection: sa.Connection) -> bool:
        """Return whether another client of this database has the same `application_name`.

        A pooler's idle connections keep the name of their last client, so behind one, only a connection that
        is used within _ACTIVITY_WINDOW_S counts.
        """
        query = (
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid() "
            "AND application_name = current_setting('application_name')"
        )
        driver = connection.connection.driver_connection
        assert driver is not None
        # A pooler reports a process id of its own when a client connects.
        if connection.scalar(sa.select(sa.func.pg_backend_pid())) == driver.info.backend_pid:
            return connection.exec_driver_sql(query).first() is not None
        # `state` is NULL for the connections of another role.
        query += " AND (state IS DISTINCT FROM 'idle' OR state_change > now())"
        deadline = time.monotonic() + _ACTIVITY_WINDOW_S
        while connection.exec_driver_sql(query).first() is None:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
            connection.execute(sa.select(sa.func.pg_stat_clear_snapshot()))
        return True

    def is_disk_full(self, error: sa.exc.DBAPIError) -> bool:
        """Return whether the cause of `error` is a full disk."""
        return isinstance(error.orig, psycopg.errors.DiskFull)

    def is_outage(self, error: sa.exc.DBAPIError) -> bool:
        """Return whether `error` means that the database is unavailable."""
        return error.connection_invalidated or isinstance(error, sa.exc.OperationalError)

    def is_invalid_value(self, error: sa.exc.DBAPIError) -> bool:
        """Return whether `error` means that a value cannot be stored."""
        return isinstance(error.orig, psycopg.DataError | psycopg.errors.ProgramLimitExceeded)

    def _connect(self, dialect: object, record: object, arguments: object, options: dict[str, Any]) -> Any:
        if time.monotonic() < self._backoff_until:
            raise psycopg.errors.ConnectionTimeout("connection timeout expired")
        try:
            # Prepared statements are disabled: a pooler may assign each transaction a different connection.
            connection = _TimeoutConnection.connect(**options | self._parameters, prepare_threshold=None)
        except psycopg.errors.ConnectionTimeout:
            self._backoff_until = time.monotonic() + _CONNECT_BACKOFF_S
            raise
        connection.start_watchdog()
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise GearplaneError(
                f"the {self.name} has the encoding {encoding}; create it with ENCODING 'UTF8'"
            )
        return connection


def _build_timeout_sql(statement_timeout_s: int, idle_timeout_s: int) -> str:
    """Return transaction-scoped settings. Behind a pooler, session settings would leak to other clients."""
    seconds = {
        "statement_timeout": statement_timeout_s,
        "idle_in_transaction_session_timeout": idle_timeout_s,
        "tcp_user_timeout": idle_timeout_s,  # covers a client that freezes while receiving rows
    }
    return ", ".join(f"set_config('{name}', '{value}s', true)" for name, value in seconds.items())


def _reset_response_timeout(connection: Any, _: object) -> None:
    if connection is not None:
        connection.response_timeout_s = _RESPONSE_TIMEOUT_S


def _disconnect_if_read_only(context: sa.engine.ExceptionContext) -> None:
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True
