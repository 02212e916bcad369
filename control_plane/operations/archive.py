"""The backup file format: gzipped JSON lines.

A file has a header, then a start marker and the rows of each table, then an end marker.
"""

import base64
import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import date, datetime
from functools import cache
from importlib.metadata import version
from itertools import batched
from typing import IO, Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit
from control_plane.common.errors import InvalidInputError
from control_plane.db.engine import (
    CHANGES_LOCK,
    Database,
    get_revision,
    get_utc_now,
    list_revisions,
    upgrade_schema,
)
from control_plane.operations.revocations import (
    AccessReport,
    AccessSnapshot,
    read_access_snapshot,
    reapply_revocations,
)
from runtime_agent.errors import GearplaneError

FORMAT = 1
_BATCH_SIZE = 100
_MAX_LINE_BYTES = 256 * 1024 * 1024

RowCounts = dict[str, int]
"""The row count of each table."""


class BackupHeader(msgspec.Struct, tag="gearplane-backup"):
    """The first line of a backup: the file format, schema revision and Gearplane version."""

    format: int
    schema: str
    gearplane: str
    created_at: datetime


class _TableStart(msgspec.Struct, tag="table"):
    name: str
    columns: list[str]


class _BackupEnd(msgspec.Struct, tag="end"):
    rows: RowCounts


class _CorruptBackupError(GearplaneError):
    def __init__(self, cause: object) -> None:
        super().__init__(f"the backup is corrupt ({cause}). Nothing was restored")


def write_backup(database: Database, output: IO[bytes]) -> RowCounts:
    """Write a consistent snapshot of `database` in its current schema, without blocking writers."""
    counts: RowCounts = {}
    with (
        database.begin_transaction(None, disable_timeout=True) as connection,
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=output) as file,
    ):
        schema = get_revision(connection)
        if schema is None:
            raise GearplaneError(f"the {database.name} contains no Gearplane tables")
        file.write(_encode_marker(BackupHeader(FORMAT, schema, version("gearplane"), get_utc_now())))
        for table in _reflect_tables(connection, schema):
            file.write(_encode_marker(_TableStart(table.name, table.columns.keys())))
            # The cast to text distinguishes a JSON null from SQL NULL.
            columns = [
                sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else column for column in table.c
            ]
            query = sa.select(*columns).order_by(*table.primary_key)
            counts[table.name] = 0
            for rows in connection.execute(query.execution_options(yield_per=_BATCH_SIZE)).partitions():
                file.write("".join(f"{_encode_row(tuple(row))}\n" for row in rows).encode())
                counts[table.name] += len(rows)
        file.write(_encode_marker(_BackupEnd(counts)))
    return counts


class RestoreResult(NamedTuple):
    """The header and row counts of a restored backup, and the state of its credentials."""

    header: BackupHeader
    counts: RowCounts
    access: AccessReport


def restore_backup(
    database: Database, source: IO[bytes], *, replace: bool = False, salvaged: AccessSnapshot | None = None
) -> RestoreResult:
    """Create the backup's schema, load its rows, migrate and reapply revocations, in one transaction.

    Revocations come from `salvaged`, or else from the data that is replaced. Raises GearplaneError if the
    backup is invalid, or if the database has rows and `replace` is false.
    """
    reader = _BackupReader(source)
    header = reader.read_header()
    try:
        with database.begin_transaction(CHANGES_LOCK, disable_timeout=True) as connection:
            snapshot = salvaged or read_access_snapshot(connection)
            _drop_tables(connection, database.name, replace)
            upgrade_schema(connection, header.schema)
            counts = _load_tables(connection, reader, _reflect_tables(connection, header.schema))
            upgrade_schema(connection)
            with Session(connection) as session:
                access = reapply_revocations(session, snapshot)
                taken_at = header.created_at.isoformat()
                audit.record_event(session, audit.SYSTEM_ACTOR, "database.restore", taken_at=taken_at)
                session.flush()
    except (sa.exc.StatementError, InvalidInputError) as error:
        cause = getattr(error.__cause__ if isinstance(error, InvalidInputError) else error, "orig", error)
        reason = str(cause).splitlines()[0]  # later lines contain the row's values
        raise GearplaneError(
            f"the {database.name} rejected the backup ({reason}). Nothing was restored"
        ) from None
    return RestoreResult(header, counts, access)


class _BackupReader:
    def __init__(self, source: IO[bytes]) -> None:
        self._file = gzip.GzipFile(mode="rb", fileobj=source)
        self._next_item: Any = None

    def read_header(self) -> BackupHeader:
        try:
            self._read_next_item()
        except _CorruptBackupError:
            self._next_item = None
        first = self._next_item
        if not isinstance(first, dict) or first.get("type") != "gearplane-backup":
            raise GearplaneError("this is not a file that `gearplane backup` wrote")
        if first.get("format") != FORMAT or first.get("schema") not in list_revisions():
            raise GearplaneError(
                f"the backup is from a newer Gearplane ({first.get('gearplane')}); upgrade first"
            )
        header: BackupHeader = self.read_marker(BackupHeader)
        return header

    def read_marker(self, marker_type: Any) -> Any:
        try:
            marker = msgspec.convert(self._next_item, marker_type)
        except msgspec.ValidationError:
            raise _CorruptBackupError(f"expected the marker {marker_type.__struct_config__.tag!r}") from None
        self._read_next_item()  # after the end marker, this makes gzip verify its checksum
        return marker

    def read_rows(self) -> Iterator[list[Any]]:
        while isinstance(row := self._next_item, list):
            yield row
            self._read_next_item()

    def _read_next_item(self) -> None:
        try:
            line = self._file.readline(_MAX_LINE_BYTES)
            self._next_item = json.loads(line) if line else None
        except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
            raise _CorruptBackupError(error) from None


@cache
def list_table_names(schema: str) -> tuple[str, ...]:
    """Return the tables of the revision `schema`.

    The names come from running the migrations, so none is omitted and other programs' tables are excluded.
    """
    with (
        closing(Database("sqlite://")) as temporary_database,
        temporary_database.begin_transaction(CHANGES_LOCK) as connection,
    ):
        upgrade_schema(connection, schema)
        return tuple(name for name in sa.inspect(connection).get_table_names() if name != "alembic_version")


def _reflect_tables(connection: sa.Connection, schema: str) -> list[sa.Table]:
    """Return the tables in dependency order: referenced tables first."""
    metadata = sa.MetaData()
    metadata.reflect(connection, only=lambda name, _: name in list_table_names(schema))
    if missing := set(list_table_names(schema)) - metadata.tables.keys():
        raise GearplaneError(f"the database is missing the tables {', '.join(sorted(missing))}")
    return metadata.sorted_tables


def _drop_tables(connection: sa.Connection, name: str, replace: bool) -> None:
    schema = get_revision(connection)
    if schema is None:
        return
    metadata = sa.MetaData()
    metadata.reflect(
        connection, only=lambda table, _: table in (*list_table_names(schema), "alembic_version")
    )
    row_counts = {
        table.name: connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
        for table in metadata.sorted_tables
        if table.name != "alembic_version"
    }
    if any(row_counts.values()) and not replace:
        raise GearplaneError(
            f"the {name} already holds data ({format_row_counts(row_counts)}). "
            "Back that up, then add --replace to overwrite it. Nothing was restored"
        )
    metadata.drop_all(connection)


def format_row_counts(counts: RowCounts) -> str:
    """Format the row counts of the main tables, and the total."""
    main_counts = ", ".join(
        f"{name}: {counts.get(name, 0):,}" for name in ("namespaces", "versions", "users")
    )
    return f"{main_counts}, total rows: {sum(counts.values()):,}"


def _load_tables(connection: sa.Connection, reader: _BackupReader, tables: list[sa.Table]) -> RowCounts:
    for table in reversed(tables):  # delete any rows that the migrations inserted
        connection.execute(table.delete())
    remaining, counts = {table.name: table for table in tables}, {}
    while remaining:
        start = reader.read_marker(_TableStart)
        target = remaining.pop(start.name, None)
        if target is None or sorted(start.columns) != sorted(target.columns.keys()):
            raise _CorruptBackupError(f"its table {start.name} does not match its schema")
        counts[start.name] = _insert_rows(connection, target, start.columns, reader.read_rows())
        _advance_sequence(connection, target)
    if reader.read_marker(_BackupEnd).rows != counts:
        raise _CorruptBackupError("rows are missing")
    return counts


def _insert_rows(
    connection: sa.Connection, table: sa.Table, names: list[str], rows: Iterator[list[Any]]
) -> int:
    decoders, count = [_create_decoder(table.columns[name].type) for name in names], 0
    for batch in batched(rows, _BATCH_SIZE, strict=False):
        try:
            values = [
                {name: decode(value) for name, decode, value in zip(names, decoders, row, strict=True)}
                for row in batch
            ]
        except ValueError, TypeError:
            raise _CorruptBackupError(f"a row of {table.name} is malformed") from None
        connection.execute(table.insert(), values)
        count += len(batch)
    return count


def _advance_sequence(connection: sa.Connection, table: sa.Table) -> None:
    """Set the id sequence to the highest id, since PostgreSQL does not advance it for explicit ids."""
    column = table.autoincrement_column
    if connection.dialect.name == "postgresql" and column is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))


_PARSERS: dict[type, Callable[[str], Any]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    bytes: base64.b64decode,
}


def _create_decoder(column_type: sa.types.TypeEngine[Any]) -> Callable[[Any], Any]:
    if isinstance(column_type, sa.JSON):
        return lambda text: sa.null() if text is None else json.loads(text)
    parse = _PARSERS.get(column_type.python_type)
    return lambda value: parse(value) if parse and value is not None else value


def _encode_marker(marker: msgspec.Struct) -> bytes:
    return msgspec.json.encode(marker, enc_hook=str) + b"\n"  # SQLAlchemy's names are subclasses of str


# msgspec's encoder would convert an infinity to null.
_encode_row = json.JSONEncoder(separators=(",", ":"), default=msgspec.to_builtins).encode
