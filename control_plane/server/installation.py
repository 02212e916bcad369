"""Locates the database and the etcd of `gearplane serve`, for commands that run on the same host."""

import os
from pathlib import Path
from typing import NamedTuple

import click

from control_plane.db.engine import Database
from control_plane.server.data_dir import SQLITE_FILE_NAME, DataDir
from control_plane.server.etcd_access import ROOT_USER
from runtime_agent.errors import GearplaneError
from runtime_agent.transport.etcd import EtcdSettings

data_dir_option = click.option(
    "--data-dir",
    type=Path,
    envvar="GEARPLANE_DATA_DIR",
    default="gearplane-data",
    show_default=True,
    metavar="DIR",
)
database_option = click.option(
    "--database-url", envvar="GEARPLANE_DATABASE_URL", help="Default: SQLite in the data directory."
)
etcd_option = click.option(
    "--etcd", metavar="URL,URL", help="Default: the one in the data directory's agent.env."
)


class EtcdCredentials(NamedTuple):
    """The etcd settings of the server and of agents. `managed` is true if the server runs etcd."""

    server: EtcdSettings
    agent: EtcdSettings
    managed: bool


def open_existing_database(directory: DataDir, url: str | None) -> Database:
    """Open `url`, or else the SQLite database in `directory`, which must already exist."""
    if url:
        return Database(url)
    if not (directory.path / SQLITE_FILE_NAME).exists() and not directory.load_state().own_database:
        raise GearplaneError(
            f"there is no database in {directory.path}; name the server's with --data-dir or --database-url"
        )
    return Database(directory.get_sqlite_url())


def load_etcd_credentials(directory: DataDir, endpoints: str | None) -> EtcdCredentials:
    """Read the etcd settings from `directory` and the environment. `endpoints` overrides agent.env."""
    agent_env = directory.read_env("agent.env")
    endpoints = endpoints or agent_env.get("GEARPLANE_ETCD")
    if not endpoints:
        raise GearplaneError(f"no server has run in {directory.path}; give --data-dir, or --etcd")
    state = directory.load_state()
    managed = endpoints == state.etcd_url
    if managed:
        server = EtcdSettings((endpoints,), ROOT_USER, state.etcd_root_password)
    else:
        server = EtcdSettings.from_env(endpoints, os.environ)
    agent = server.replace_credentials(
        *(
            os.environ.get(f"GEARPLANE_AGENT_ETCD_{name}") or agent_env.get(f"GEARPLANE_ETCD_{name}")
            for name in ("USER", "PASSWORD")
        )
    )
    return EtcdCredentials(server, agent, managed)
