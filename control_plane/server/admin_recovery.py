"""The `gearplane recover-admin` command."""

from contextlib import closing
from pathlib import Path

import click

from control_plane.access import accounts, users
from control_plane.db.engine import Database
from control_plane.server.data_dir import DataDir
from control_plane.server.installation import data_dir_option, database_option
from runtime_agent.errors import GearplaneError


@click.command()
@click.argument("name")
@data_dir_option
@database_option
def recover_admin(name: str, data_dir: Path, database_url: str | None) -> None:
    """Make NAME an enabled admin, and print a one-time link that sets a new password.

    Run it on the server's machine, whether or not the server is running. A new NAME gets an account.
    """
    directory = DataDir(data_dir)
    state = directory.load_state()
    if state.url is None:
        raise GearplaneError(f"no server has run in {directory.path}; name its directory with --data-dir")
    with closing(Database(database_url or directory.get_sqlite_url())) as database:
        database.migrate()
        with database.begin_write() as session:
            user_existed = accounts.find_user(session, name) is not None
            secret = users.recover_admin(session, name)
    name = accounts.normalize_name(name)
    click.echo(
        f"{name} is an admin." if user_existed else f"There was no user {name}, so that is a new admin."
    )
    click.echo(f"This link sets the password, and works once:\n\n  {state.url}/password/{secret}")
