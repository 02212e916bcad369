"""Restores a backup in place of a SQLite file that is too damaged to overwrite in a transaction."""

import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from control_plane.db.engine import Database, DatabaseUnavailableError, get_utc_now
from control_plane.operations.archive import RestoreResult, restore_backup
from control_plane.operations.revocations import AccessSnapshot, read_access_snapshot
from runtime_agent.errors import GearplaneError


def is_damaged(database: Database) -> bool:
    """Return whether `database` is a SQLite file that fails its integrity check."""
    if database.sqlite_path is None:
        return False
    try:
        with database.engine.connect() as connection:
            return bool(connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() != "ok")
    except sa.exc.DBAPIError as error:
        return getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
    except UnicodeDecodeError:  # the error message quotes the damaged schema
        return True


def replace_file(database: Database, source: IO[bytes]) -> tuple[RestoreResult, Path]:
    """Restore `source` into a new file, and swap it in. Return the result and the damaged file's new path.

    Revocations are kept from the tables that are still readable.
    """
    path = database.sqlite_path
    assert path is not None
    salvaged: AccessSnapshot = {}
    with (
        suppress(DatabaseUnavailableError, UnicodeDecodeError),
        database.begin_transaction(None) as connection,
    ):
        salvaged = read_access_snapshot(connection)
    database.close()
    damaged_path = path.with_name(f"{path.name}.damaged-{get_utc_now():%Y%m%dT%H%M%S%f}")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as directory:
            new_path = Path(directory, path.name)
            with closing(Database(sa.URL.create("sqlite", database=str(new_path)))) as new_database:
                result = restore_backup(new_database, source, salvaged=salvaged)
            # SQLite would apply a leftover write-ahead log to the new file.
            for suffix in ("-wal", "-shm", "-journal", ""):
                with suppress(FileNotFoundError):
                    Path(f"{path}{suffix}").rename(f"{damaged_path}{suffix}")
            new_path.rename(path)
    except OSError as error:
        raise GearplaneError(f"cannot replace {path}: {error.strerror}") from None
    return result, damaged_path
