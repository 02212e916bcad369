"""The `gearplane backup` and `gearplane restore` commands."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, BinaryIO

import click

from control_plane.cli import output
from control_plane.db.engine import Database, DatabaseUnavailableError
from control_plane.operations import archive, damaged_sqlite
from control_plane.server.data_dir import DataDir
from control_plane.server.installation import data_dir_option, database_option, open_existing_database
from runtime_agent.errors import GearplaneError


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@data_dir_option
@database_option
@click.option("--replace", is_flag=True, help="Overwrite FILE if it exists.")
@output.json_option
def backup(file: Path, data_dir: Path, database_url: str | None, replace: bool, as_json: bool) -> None:
    """Copy the whole database into FILE, or to standard output with -. The server can keep running.

    The file holds password hashes and signing keys, so only its owner can read it.
    """
    to_stdout = str(file) == "-"
    if to_stdout and (as_json or sys.stdout.isatty()):
        raise click.UsageError(
            "With -, standard output carries the backup: redirect it, and leave out --json."
        )
    if not to_stdout and file.exists() and not (replace and file.is_file()):
        raise GearplaneError(f"{file} exists. Choose another name, or add --replace to overwrite a file")
    with closing(open_existing_database(DataDir(data_dir), database_url)) as database:
        try:
            with click.open_file("-", "wb") if to_stdout else _open_atomic_file(file) as target:
                counts = archive.write_backup(database, target)
                target.flush()
        except OSError as error:
            raise GearplaneError(f"cannot write {file}: {error.strerror}") from None
    if as_json:
        output.print_json({"file": str(file), "rows": counts})
    else:
        output.print_line(
            f"Backed up the {database.name} ({archive.format_row_counts(counts)}).", err=to_stdout
        )


@click.command()
@click.argument("file", type=click.File("rb"))
@data_dir_option
@database_option
@click.option("--replace", is_flag=True, help="Overwrite the data that the database holds.")
@output.json_option
def restore(file: BinaryIO, data_dir: Path, database_url: str | None, replace: bool, as_json: bool) -> None:
    """Restore a database from the backup in FILE, or standard input with -. Stop every server first.

    A SQLite backup can be restored to PostgreSQL, and vice versa. A failed restore changes nothing, and
    access that was revoked after the backup stays revoked.

    It migrates an older backup, and refuses one from a newer release. A damaged SQLite file is renamed to
    `gearplane.db.damaged-TIME` once the backup has loaded.

    It keeps these later changes from the data that it replaces: revoked tokens and gateway keys, disabled
    users, lowered roles, required approvals, changed passwords, key secrets and webhook URLs and secrets,
    paused or deleted webhooks (both restored as paused), ended sessions and used links. Gateway keys created
    after the backup stop working.
    """
    directory = DataDir(data_dir)
    with ExitStack() as stack:
        if not database_url:
            stack.enter_context(directory.hold_lock())
        database = stack.enter_context(closing(Database(database_url or directory.get_sqlite_url())))
        is_damaged = damaged_sqlite.is_damaged(database)
        # A file with a damaged header cannot be opened. The data directory's lock still excludes its server.
        with suppress(DatabaseUnavailableError) if is_damaged else nullcontext():
            if database.has_other_clients():
                raise GearplaneError(
                    f"a Gearplane server is using the {database.name}; stop every replica first"
                )
        damaged_file = None
        if not is_damaged:
            header, counts, access = archive.restore_backup(database, file, replace=replace)
        elif replace:
            (header, counts, access), damaged_file = damaged_sqlite.replace_file(database, file)
        else:
            raise GearplaneError(
                f"the {database.name} is damaged. Add --replace to set it aside. Nothing was restored"
            )
    if as_json:
        result = {"taken_at": header.created_at.isoformat(), "rows": counts, **asdict(access)}
        output.print_json(result | {"damaged_file": damaged_file and str(damaged_file)})
        return
    created_at = output.format_local_time(header.created_at.isoformat())
    output.print_line(
        f"Restored the backup of {created_at} into the {database.name} ({archive.format_row_counts(counts)})."
    )
    if damaged_file:
        output.print_line(f"The damaged file is now {damaged_file}.")
    for title, lines in (
        ("Kept from after the backup:", access.kept_revocations),
        (
            "Live again, with no newer data to compare. Revoke any that you revoked since:",
            access.live_credentials,
        ),
    ):
        if lines:
            output.print_line("\n  ".join([title, *lines]))
    if access.is_admin_missing:
        output.print_warning("No enabled admin is left. Run `gearplane recover-admin NAME`.")
    output.print_line(
        "Where etcd holds a newer release, agents keep it until you adopt or replace it in the console."
    )


@contextmanager
def _open_atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield a mode 0600 file that is renamed to `path` on success, so a failure replaces nothing."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as directory:
        temporary_path = Path(directory, "backup")
        temporary_path.touch(mode=0o600)
        with temporary_path.open("wb") as file:
            yield file
            os.fsync(file.fileno())
        temporary_path.replace(path)
