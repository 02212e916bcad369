"""The SQLite backend."""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from control_plane.common.disk_space import is_disk_full

_OUTAGE_CODES = ("BUSY", "CANTOPEN", "CORRUPT", "FULL", "IOERR", "NOTADB", "READONLY")


class SqliteBackend:
    """Connections and transactions on SQLite."""

    def __init__(self, url: sa.URL) -> None:
        self.name = f"SQLite database {url.database}"
        if url.database not in (None, "", ":memory:"):
            with suppress(OSError):  # SQLite reports the error when it connects
                Path(str(url.database)).touch(mode=0o600)  # it contains the session signing key
        self.engine = sa.create_engine(url, pool_size=20, hide_parameters=True)
        sa.event.listen(self.engine, "connect", _configure_connection)

    def get_local_lock_name(self, lock_name: str) -> str:
        """Return one name for all writers, since SQLite has a single write lock."""
        # SQLite's busy handler polls for the lock, which would let reports starve a rollback.
        return "all"

    def begin_transaction(
        self, connection: sa.Connection, lock_name: str | None, disable_timeout: bool
    ) -> None:
        """Begin a write transaction, or a read transaction if `lock_name` is None."""
        # A migration alters a table by dropping and rebuilding it, which foreign keys would forbid.
        checks_keys = not (disable_timeout and lock_name)
        if connection.info.get("checks_keys") != checks_keys:
            connection.exec_driver_sql(f"PRAGMA foreign_keys = {checks_keys}")
            connection.info["checks_keys"] = checks_keys
        # A writer acquires the lock before it reads, so its reads are still valid when it commits.
        connection.exec_driver_sql("BEGIN" if lock_name is None else "BEGIN IMMEDIATE")

    def has_other_clients(self, connection: sa.Connection) -> bool:
        """Return whether the file is open elsewhere, and invalidate `connection`.

        Each open connection holds a shared lock on the file, which makes an exclusive lock fail.
        """
        driver = connection.connection.driver_connection
        assert driver is not None
        try:
            driver.executescript("PRAGMA busy_timeout = 0; PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorname == "SQLITE_BUSY"
        finally:
            connection.invalidate()
        return False

    def is_outage(self, error: sa.exc.DBAPIError) -> bool:
        """Return whether `error` means that the database is unavailable."""
        return getattr(error.orig, "sqlite_errorname", "").removeprefix("SQLITE_").startswith(_OUTAGE_CODES)

    def is_disk_full(self, error: sa.exc.DBAPIError) -> bool:
        """Return whether the cause of `error` is a full disk."""
        name = getattr(error.orig, "sqlite_errorname", "")
        # SQLite reports a failure to create or grow its -wal and -shm files with these generic codes.
        is_io_error = name.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN"))
        return name == "SQLITE_FULL" or (
            is_io_error and is_disk_full(Path(self.engine.url.database or "").parent)
        )

    def is_invalid_value(self, error: sa.exc.DBAPIError) -> bool:
        """Return whether `error` means that a value cannot be stored."""
        return isinstance(error.orig, sqlite3.DataError)


def _configure_connection(connection: Any, _: object) -> None:
    connection.isolation_level = None  # `begin_transaction` issues BEGIN instead of the driver
    for pragma in ("busy_timeout = 30000", "journal_mode = WAL", "synchronous = FULL"):
        connection.execute(f"PRAGMA {pragma}")
