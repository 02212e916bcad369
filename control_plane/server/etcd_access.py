"""Gearplane's users and roles in etcd. Every step is idempotent, so an interrupted setup can be rerun."""

from base64 import b64decode
from collections.abc import Iterable
from typing import Any, Literal

from runtime_agent.protocol.release import KEY_PREFIX
from runtime_agent.transport.etcd import EtcdClient, EtcdError, EtcdSettings, build_prefix_range

ROOT_USER = "root"


def get_role_name(user: str) -> str:
    """Return the name of the etcd role that belongs to `user`."""
    return ROOT_USER if user == ROOT_USER else f"gearplane.{user}"


def add_user(client: EtcdClient, name: str, password: str) -> bool:
    """Create a user and its role. Return False, leaving the password unchanged, if the user exists."""
    role = get_role_name(name)
    added = _add_if_missing(client, "user/add", {"name": name, "password": password})
    _add_if_missing(client, "role/add", {"name": role})
    client.call_method("auth/user/grant", {"user": name, "role": role})
    return added


def set_password(client: EtcdClient, name: str, password: str) -> None:
    """Replace the password of the etcd user `name`."""
    client.call_method("auth/user/changepw", {"name": name, "password": password})


def set_permissions(
    client: EtcdClient, user: str, access: Literal["READ", "READWRITE"], namespaces: Iterable[str] = ()
) -> None:
    """Grant `access` to `namespaces`, or to all if it is empty, and revoke access to the others."""
    role = get_role_name(user)
    ranges = [build_prefix_range(f"{KEY_PREFIX}{name}/") for name in namespaces] or [
        build_prefix_range(KEY_PREFIX)
    ]
    for key_range in ranges:
        client.call_method("auth/role/grant", {"name": role, "perm": {"permType": access, **key_range}})
    for permission in client.call_method("auth/role/get", {"role": role}).get("perm", ()):
        key_range = {"key": permission["key"], "range_end": permission.get("range_end", "")}
        if key_range not in ranges and b64decode(key_range["key"]).startswith(KEY_PREFIX.encode()):
            client.call_method("auth/role/revoke", {"role": role, **key_range})


def is_auth_disabled(settings: EtcdSettings) -> bool:
    """Return whether etcd accepts unauthenticated requests."""
    client = EtcdClient(settings.replace_credentials(None, None))
    try:
        client.get_entry(KEY_PREFIX, with_value=False)
    except EtcdError as error:
        if "needs credentials" in str(error):
            return False
        raise
    finally:
        client.close()
    return True


def _add_if_missing(client: EtcdClient, method: str, body: dict[str, Any]) -> bool:
    try:
        client.call_method(f"auth/{method}", body)
    except EtcdError as error:
        if "already exists" in str(error):
            return False
        raise
    return True
