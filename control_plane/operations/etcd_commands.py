"""The `gearplane etcd secure` and `gearplane etcd add-agent` commands."""

import os
import re
import time
from contextlib import closing
from pathlib import Path

import click

from control_plane.access.secrets import generate_secret
from control_plane.cli import output
from control_plane.server import etcd_access
from control_plane.server.data_dir import DataDir
from control_plane.server.etcd_access import ROOT_USER
from control_plane.server.installation import data_dir_option, etcd_option, load_etcd_credentials
from runtime_agent import settings
from runtime_agent.errors import GearplaneError
from runtime_agent.protocol.release import KEY_PREFIX
from runtime_agent.transport.etcd import (
    EtcdClient,
    EtcdError,
    EtcdSettings,
    build_prefix_range,
    encode_base64,
)

_USER_NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)


@click.group()
def etcd() -> None:
    """Set up etcd's users and roles. The root password comes from GEARPLANE_ETCD_ROOT_PASSWORD."""


@etcd.command()
@click.option("--etcd", "endpoints", required=True, metavar="URL,URL")
@click.option("--force", is_flag=True, help="Turn authentication on although other programs keep keys there.")
@click.option(
    "--wait", "wait_s", type=float, default=0, metavar="SECONDS", help="For an etcd that is starting."
)
def secure(endpoints: str, force: bool, wait_s: float) -> None:
    """Create the server's and the agents' users, and turn authentication on.

    It takes their names and passwords from the variables that `serve` reads: GEARPLANE_ETCD_USER,
    GEARPLANE_ETCD_PASSWORD, GEARPLANE_AGENT_ETCD_USER and GEARPLANE_AGENT_ETCD_PASSWORD.
    Run it again to change a password.
    """
    root_password, server, server_password, agent, agent_password = _require_variables(
        "ETCD_ROOT_PASSWORD", "ETCD_USER", "ETCD_PASSWORD", "AGENT_ETCD_USER", "AGENT_ETCD_PASSWORD"
    )
    server, agent = server.strip(), agent.strip()
    if len({ROOT_USER, server, agent}) < 3:
        raise GearplaneError("root, the server and the agents must be three different etcd users")
    root = EtcdSettings.from_env(endpoints, os.environ).replace_credentials(ROOT_USER, root_password)
    with closing(EtcdClient(root)) as client:
        users = {_validate_user_name(server): server_password, _validate_user_name(agent): agent_password}
        if _poll_auth_disabled(root, wait_s):
            if not force and _has_foreign_keys(client):
                raise GearplaneError(
                    f"etcd holds keys outside {KEY_PREFIX}, and authentication would lock out the programs "
                    "that use them. Give those their users first, then add --force. Nothing was changed"
                )
            users[ROOT_USER] = root_password
        for name, password in users.items():
            if not etcd_access.add_user(client, name, password.strip()):
                etcd_access.set_password(client, name, password.strip())
        etcd_access.set_permissions(client, server, "READWRITE")
        etcd_access.set_permissions(client, agent, "READ")
        client.call_method("auth/enable", {})
    output.print_line(
        f"Authentication is on. Under {KEY_PREFIX}, {server} can write and {agent} can only read."
    )


@etcd.command()
@click.argument("name")
@click.option("-n", "--namespace", "namespaces", multiple=True, required=True, help="Can be repeated.")
@click.option("--new-password", is_flag=True, help="Replace the password of a user who exists.")
@data_dir_option
@etcd_option
@output.json_option
def add_agent(
    name: str,
    namespaces: tuple[str, ...],
    new_password: bool,
    data_dir: Path,
    etcd: str | None,
    as_json: bool,
) -> None:
    """Create the etcd user NAME, who can read these namespaces and no others, and print its variables.

    Run it again to change the namespaces.
    """
    name, readable = (
        _validate_user_name(name),
        [settings.get_namespace({}, namespace) for namespace in namespaces],
    )
    credentials = load_etcd_credentials(DataDir(data_dir), etcd)
    if name in (ROOT_USER, credentials.server.user):
        raise GearplaneError(f"{name} is not an agent's user; choose another name")
    root = (
        credentials.server
        if credentials.managed
        else credentials.server.replace_credentials(ROOT_USER, *_require_variables("ETCD_ROOT_PASSWORD"))
    )
    if etcd_access.is_auth_disabled(root):
        raise GearplaneError(
            "etcd's authentication is off, so no role would apply. Run `gearplane etcd secure`"
        )
    variables = {"GEARPLANE_ETCD_USER": name, "GEARPLANE_ETCD_PASSWORD": (password := generate_secret())}
    with closing(EtcdClient(root)) as client:
        if not etcd_access.add_user(client, name, password):
            _require_read_only(client, name)
            if new_password:
                etcd_access.set_password(client, name, password)
            else:
                del variables["GEARPLANE_ETCD_PASSWORD"]
                output.print_line(f"{name} exists, and keeps its password.", err=True)
        etcd_access.set_permissions(client, name, "READ", readable)
    if as_json:
        output.print_json(variables)
    else:
        output.print_line("\n".join(f"{variable}={value}" for variable, value in variables.items()))


def _poll_auth_disabled(root: EtcdSettings, wait_s: float) -> bool:
    deadline = time.monotonic() + wait_s
    while True:
        try:
            return etcd_access.is_auth_disabled(root)
        except EtcdError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.5)


def _validate_user_name(user: str) -> str:
    if not _USER_NAME_PATTERN.fullmatch(user):
        raise GearplaneError(
            f"an etcd user name must be 1 to 64 letters, digits and . _ - with no space, got {user!r}"
        )
    return user


def _require_read_only(client: EtcdClient, name: str) -> None:
    """Raise GearplaneError unless the user has only its own read-only role.

    Otherwise a mistyped `name` could revoke the server's write permission, or leave wider access in effect.
    """
    roles = client.call_method("auth/user/get", {"name": name})["roles"]
    role = etcd_access.get_role_name(name)
    permissions = client.call_method("auth/role/get", {"role": role}).get("perm", ())
    if roles != [role] or any(permission.get("permType", "READ") != "READ" for permission in permissions):
        raise GearplaneError(f"the etcd user {name} has non-agent permissions; choose another name")


def _require_variables(*names: str) -> list[str]:
    variables = [f"GEARPLANE_{name}" for name in names]
    if missing := [variable for variable in variables if not os.environ.get(variable)]:
        raise GearplaneError(f"set {', '.join(missing)}")
    return [os.environ[variable] for variable in variables]


def _has_foreign_keys(client: EtcdClient) -> bool:
    ranges = ({"key": encode_base64("\0"), "range_end": encode_base64("\0")}, build_prefix_range(KEY_PREFIX))
    total_count, prefix_count = (
        client.call_method("kv/range", {**keys, "count_only": True}).get("count") for keys in ranges
    )
    return bool(total_count != prefix_count)
