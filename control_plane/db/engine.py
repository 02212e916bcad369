"""The SQL database: connections, transactions and migrations."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import ClassVar, Protocol
from weakref import WeakValueDictionary

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.orm import DeclarativeBase, Session

from control_plane.common.errors import DomainError, InvalidInputError, Message
from control_plane.db.sqlite import SqliteBackend
from runtime_agent.common.background import OutageLogger
from runtime_agent.errors import GearplaneError

CHANGES_LOCK = "changes"
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


def get_utc_now() -> datetime:
    """Return the current time as an aware UTC datetime."""
    return datetime.now(UTC)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A column type that stores naive UTC datetimes and returns aware ones."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        """Convert an aware datetime to naive UTC."""
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        """Mark a stored datetime as UTC."""
        return value and value.replace(tzinfo=UTC)


class SanitizedText(sa.TypeDecorator[str]):
    """A text column type that replaces unstorable characters with U+FFFD.

    PostgreSQL cannot store NUL, and neither database can store an unpaired surrogate.
    """

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        """Replace NUL and surrogates in `value`."""
        return _UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) else value


class BaseTable(DeclarativeBase):
    """The declarative base class of every table."""

    type_annotation_map: ClassVar = {datetime: UtcDateTime, str: SanitizedText}
    metadata = sa.MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )


class DatabaseUnavailableError(DomainError):
    """The database is unreachable or cannot run transactions.

    `cause` is for the operator's log and is never sent to the client.
    """

    status = 503

    def __init__(self, cause: str, *, is_disk_full: bool = False) -> None:
        if is_disk_full:
            message = Message(
                "The database's disk is full. Agents go on serving. Free disk space, then try again."
            )
        else:
            message = Message(
                "The database is not answering. Agents go on serving. "
                "Try again shortly, and check first whether your change was saved."
            )
        super().__init__("database_unavailable", message)
        self.cause, self.is_disk_full = cause, is_disk_full

    def __str__(self) -> str:
        return self.cause


class _DatabaseBackend(Protocol):
    name: str
    engine: sa.Engine

    def get_local_lock_name(self, lock_name: str) -> str:
        """Return the name of the in-process lock on which writers of `lock_name` queue."""

    def begin_transaction(
        self, connection: sa.Connection, lock_name: str | None, disable_timeout: bool
    ) -> None: ...

    def has_other_clients(self, connection: sa.Connection) -> bool: ...

    def is_outage(self, error: sa.exc.DBAPIError) -> bool: ...

    def is_disk_full(self, error: sa.exc.DBAPIError) -> bool: ...

    def is_invalid_value(self, error: sa.exc.DBAPIError) -> bool: ...


class Database:
    """A connection pool for SQLite or PostgreSQL, with transactions that serialize writers."""

    def __init__(self, url: str | sa.URL) -> None:
        self._backend = _create_backend(url)
        self.name, self.engine = self._backend.name, self._backend.engine
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._outage = OutageLogger("the database")
        self._migrated = False
        self._is_disk_full = False

    @property
    def sqlite_path(self) -> Path | None:
        """The absolute path of the SQLite file, or None for PostgreSQL and for an in-memory database."""
        name = self.engine.url.database
        return Path(name).resolve() if self.engine.name == "sqlite" and name and name != ":memory:" else None

    @contextmanager
    def begin_read(self) -> Iterator[Session]:
        """Yield a read-only session that sees one consistent snapshot."""
        with self.begin_transaction(None) as connection, Session(connection) as session:
            yield session

    @contextmanager
    def begin_write(self, lock_name: str = CHANGES_LOCK) -> Iterator[Session]:
        """Yield a session whose transaction commits when the block exits. Calls must not be nested.

        Writers with the same `lock_name` are serialized across all replicas, so a writer's reads are still
        valid when it commits, and ids commit in order. Bulk writes to separate tables use another
        `lock_name`, so that they do not delay a rollback. Do no slow work in the block: PostgreSQL terminates
        an idle writer.
        """
        with (
            self.begin_transaction(lock_name) as connection,
            Session(connection, expire_on_commit=False) as session,
        ):
            yield session
            session.commit()

    @contextmanager
    def begin_transaction(
        self, lock_name: str | None, *, disable_timeout: bool = False
    ) -> Iterator[sa.Connection]:
        """Yield a connection in a transaction, which is read-only if `lock_name` is None.

        `disable_timeout` removes the time limits, for migrations and backups. Raises DatabaseUnavailableError
        during an outage, and InvalidInputError for a value that the database cannot store.
        """
        lock = threading.Lock()
        if lock_name is not None:
            # Only one writer per replica waits in the database, so a frozen replica delays the others by at
            # most one timeout.
            lock = self._locks.setdefault(self._backend.get_local_lock_name(lock_name), lock)
        try:
            with lock, self.engine.connect() as connection:
                self._backend.begin_transaction(connection, lock_name, disable_timeout)
                yield connection
                if lock_name is not None:
                    connection.commit()
        except sa.exc.TimeoutError:
            raise self._record_outage("all connections are busy") from None
        except sa.exc.DBAPIError as error:
            if self._backend.is_invalid_value(error):
                raise InvalidInputError(
                    "invalid_value", Message("A value is too large for the database.")
                ) from error
            if self._backend.is_disk_full(error):
                raise self._record_outage("its disk is full; free disk space", is_disk_full=True) from None
            if self._backend.is_outage(error):
                raise self._record_outage(" ".join(str(error.orig).split())) from None
            raise
        if lock_name is not None or not self._is_disk_full:  # a read can succeed on a full disk
            self._outage.record_recovery()

    def migrate(self) -> None:
        """Upgrade the schema. When replicas start concurrently, one migrates and the others wait."""
        try:
            with self.begin_transaction(None) as connection:
                is_current = get_revision(connection) == list_revisions()[-1]
            if not is_current:
                with self.begin_transaction(CHANGES_LOCK, disable_timeout=True) as connection:
                    upgrade_schema(connection)
        except sa.exc.DBAPIError as error:
            raise GearplaneError(f"cannot create the tables in the {self.name}: {error.orig}") from None
        self._migrated = True

    def has_other_clients(self) -> bool:
        """Return whether the database reports a connection from another Gearplane process."""
        with self.begin_transaction(None) as connection:
            return self._backend.has_other_clients(connection)

    def close(self) -> None:
        """Close the pooled connections."""
        self.engine.dispose()

    def _record_outage(self, cause: str, *, is_disk_full: bool = False) -> DatabaseUnavailableError:
        self._is_disk_full = is_disk_full
        if self._migrated:  # during startup the error is printed and terminates the process
            self._outage.record_failure(cause)
        return DatabaseUnavailableError(f"cannot use the {self.name}: {cause}", is_disk_full=is_disk_full)


def list_revisions() -> list[str]:
    """Return the schema revisions that this version of Gearplane knows, oldest first."""
    scripts = ScriptDirectory.from_config(create_alembic_config(None)).walk_revisions()
    return [script.revision for script in scripts][::-1]


def get_revision(connection: sa.Connection) -> str | None:
    """Return the schema revision, or None for an empty database. Raises GearplaneError if it is unknown."""
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision and revision not in list_revisions():
        raise GearplaneError(f"the database was written by a newer Gearplane: its schema is {revision}")
    return revision


def upgrade_schema(connection: sa.Connection, revision: str = "head") -> None:
    """Migrate to `revision` in the caller's transaction. On SQLite, also verify the foreign keys."""
    if get_revision(connection) != revision:
        command.upgrade(create_alembic_config(connection), revision)
    if connection.dialect.name == "sqlite" and (
        row := connection.exec_driver_sql("PRAGMA foreign_key_check").first()
    ):
        raise GearplaneError(
            f"a row of {row.table} references a missing row of {row.parent}. Nothing was changed"
        )


def create_alembic_config(connection: sa.Connection | None) -> Config:
    """Create the Alembic configuration that runs migrations on `connection`."""
    config = Config(attributes={"connection": connection})
    location = str(resources.files("control_plane.migrations"))
    config.set_main_option("script_location", location.replace("%", "%%"))
    return config


def _create_backend(url: str | sa.URL) -> _DatabaseBackend:
    text = url.strip() if isinstance(url, str) else url.render_as_string(hide_password=False)
    if re.match(r"postgres(ql)?(\+\w+)?://", text, re.IGNORECASE):
        try:
            from control_plane.db.postgres import PostgresBackend
        except ImportError:
            raise GearplaneError(
                'PostgreSQL needs the postgres extra. In a clone of Gearplane, run: pip install ".[postgres]"'
            ) from None
        return PostgresBackend(text)
    if re.match(r"sqlite://(/|$)", text):
        return SqliteBackend(sa.make_url(url if isinstance(url, sa.URL) else text))
    raise GearplaneError(
        "the database URL must have the form postgresql://user:password@host/name or sqlite:///file"
    )
