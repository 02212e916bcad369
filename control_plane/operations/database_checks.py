"""The doctor's checks of the database, file permissions and credentials."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import control_plane.server.app  # noqa: F401  registers every table
from control_plane.access import accounts, tokens
from control_plane.common.disk_space import is_disk_full
from control_plane.common.errors import UnauthenticatedError
from control_plane.db.engine import BaseTable, Database, get_revision, get_utc_now, list_revisions
from control_plane.operations.findings import (
    DoctorFinding,
    find_advice,
    is_loopback,
    report_ok,
    report_problem,
    report_warning,
)
from control_plane.server.data_dir import SQLITE_FILE_NAME, DataDir

_MAX_CLOCK_SKEW_S = 5
_LOW_DISK_BYTES = 200 * 1024 * 1024
_PRIVATE_FILES = ("admin.env", "agent.env", "server.json", SQLITE_FILE_NAME)
_RESTORE_ADVICE = "Stop the server, and restore the last backup with `gearplane restore FILE --replace`."
_DISK_ADVICE = "Free disk space: changes and rollbacks fail on a full disk."
_CONNECTION_ADVICE = {
    "disk is full": _DISK_ADVICE,
    "password": "Correct the user and the password in GEARPLANE_DATABASE_URL.",
    "does not exist": "Create the database, or correct its name in GEARPLANE_DATABASE_URL.",
    "read-only": "This is a standby. Name the primary in the URL, or list every host.",
    "newer gearplane": "Upgrade Gearplane here, or restore the backup from before the upgrade.",
    "encoding": "Create a UTF8 database, and name it in GEARPLANE_DATABASE_URL.",
    "permission denied": "Make the URL's user the owner of the database and its tables.",
    "not a database": _RESTORE_ADVICE,
    "malformed": _RESTORE_ADVICE,
    "extra": "Install the extra.",
    "--database-url": "Give the doctor the --data-dir and --database-url that `gearplane serve` has.",
}


def diagnose_error(error: Exception) -> DoctorFinding:
    """Return the finding for an error that makes the database unusable."""
    default_advice = "Start the database, or correct GEARPLANE_DATABASE_URL. Agents continue to serve."
    return report_problem(str(error), find_advice(error, _CONNECTION_ADVICE, default_advice))


def check_schema(database: Database) -> DoctorFinding | None:
    """Return a finding if the schema is missing, outdated or incomplete, else None.

    The checks that query tables can run only if it returns None.
    """
    with database.begin_transaction(None) as connection:
        revision, latest = get_revision(connection), list_revisions()[-1]
        if revision is None:
            return report_problem(
                f"The {database.name} has no tables.", "Start `gearplane serve`, or restore a backup."
            )
        if revision != latest:
            return report_warning(
                f"The schema is {revision}, and this Gearplane's is {latest}.",
                "Take a backup, then start `gearplane serve`, which migrates it.",
            )
        differences: Sequence[Any] = compare_metadata(
            MigrationContext.configure(connection), BaseTable.metadata
        )
    missing = [
        difference[-1].name
        for difference in differences
        if difference[0] in ("add_table", "add_column", "add_index")
    ]
    return (
        report_problem(f"The database is missing {', '.join(missing)}.", _RESTORE_ADVICE) if missing else None
    )


def check_storage(database: Database) -> Iterator[DoctorFinding]:
    """Check the database's integrity, privileges and durability settings."""
    yield report_ok(f"The {database.name} is reachable, and its schema is current.")
    with database.begin_transaction(None, disable_timeout=True) as connection:
        if connection.dialect.name == "sqlite":
            yield from _check_sqlite(connection, Path(database.engine.url.database or ""))
        else:
            yield from _check_postgres(connection)


def _check_sqlite(connection: sa.Connection, file: Path) -> Iterator[DoctorFinding]:
    if (check_result := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
        yield report_problem(f"The file is damaged: {check_result}", _RESTORE_ADVICE)
    if not (os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)):
        yield report_problem(
            f"This account cannot write to {file}.", "Give it to the account that runs the server."
        )


def check_disk_space(directory: DataDir, database: Database | None) -> Iterator[DoctorFinding]:
    """Check the free space of each file system that holds the data directory or the SQLite file."""
    paths = [directory.path, *(file.parent for file in _list_sqlite_files(database))]
    for path in {path.stat().st_dev: path for path in paths if path.exists()}.values():
        if is_disk_full(path):
            yield report_problem(f"The disk of {path} is full.", _DISK_ADVICE)
        elif (free_bytes := shutil.disk_usage(path).free) < _LOW_DISK_BYTES:
            yield report_warning(f"The disk of {path} has {free_bytes // 2**20} MiB left.", _DISK_ADVICE)


def _list_sqlite_files(database: Database | None) -> list[Path]:
    return [database.sqlite_path] if database and database.sqlite_path else []


def _check_postgres(connection: sa.Connection) -> Iterator[DoctorFinding]:
    privileges = ("SELECT", "INSERT", "UPDATE", "DELETE")
    denied = [
        name
        for name in BaseTable.metadata.tables
        if not all(
            connection.execute(
                sa.select(*(sa.func.has_table_privilege(name, privilege) for privilege in privileges))
            ).one()
        )
    ]
    if denied:
        yield report_problem(
            f"The user cannot change {', '.join(denied)}.", _CONNECTION_ADVICE["permission denied"]
        )
    for setting in ("fsync", "synchronous_commit"):
        if connection.scalar(sa.select(sa.func.current_setting(setting))) == "off":
            yield report_warning(
                f"{setting} is off, so a crash can lose a release.", "Turn it on in PostgreSQL."
            )
    skew_s = (
        connection.execute(sa.select(sa.func.clock_timestamp())).scalar_one() - get_utc_now()
    ).total_seconds()
    if abs(skew_s) > _MAX_CLOCK_SKEW_S:
        yield report_warning(
            f"Its clock and this machine's differ by {abs(skew_s):.0f} s.", "Run NTP on both."
        )
    # Ask the driver: behind a pooler, pg_stat_ssl describes the pooler's connection.
    driver: Any = connection.connection.driver_connection
    if not driver.pgconn.ssl_in_use and driver.info.hostaddr and not is_loopback(driver.info.hostaddr):
        yield report_warning(
            "The connection is not encrypted.", "Turn TLS on, and add ?sslmode=verify-full to the URL."
        )


def check_file_modes(directory: DataDir, database: Database | None) -> Iterator[DoctorFinding]:
    """Check that files that contain secrets are accessible only to their owner."""
    paths = [*(directory.path / name for name in _PRIVATE_FILES), *_list_sqlite_files(database)]
    existing = list(filter(Path.exists, dict.fromkeys(paths)))
    exposed = [path for path in existing if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
    for path in exposed:
        yield report_problem(
            f"{path} contains secrets, and is accessible to other accounts.", f"Run: chmod 600 {path}"
        )
    if existing and not exposed:
        yield report_ok(f"The secrets in {directory.path} are private.")


def check_credentials(database: Database, directory: DataDir) -> Iterator[DoctorFinding]:
    """Check that the tokens in the env files are valid, and that an enabled admin exists."""
    with database.begin_read() as session:
        for file in ("admin.env", "agent.env"):
            if secret := directory.read_env(file).get("GEARPLANE_TOKEN"):
                try:
                    tokens.authenticate_token(session, secret)
                    yield report_ok(f"The token in {file} works.")
                except UnauthenticatedError as error:
                    advice = "Delete the file and restart the server, which writes a new token."
                    yield report_warning(f"{file}: {error}", advice)
        if not accounts.has_enabled_admin(session):
            yield report_warning(
                "No admin can sign in to the console.",
                "Open the link that `gearplane serve` printed, or run `gearplane recover-admin NAME`.",
            )
