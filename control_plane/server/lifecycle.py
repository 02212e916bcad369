"""Starts and stops everything that `gearplane serve` runs."""

import ipaddress
import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import waitress
from flask import Flask

from control_plane.access import tokens
from control_plane.access.permissions import SERVER_ACTOR, Role
from control_plane.access.single_sign_on import OidcProvider
from control_plane.db.engine import Database
from control_plane.server.addresses import build_url, find_remote_host, get_local_host
from control_plane.server.app import MAX_REQUEST_BYTES, create_app
from control_plane.server.backpressure import MAX_QUEUED_REQUESTS, ConcurrencyLimiter, shed_reports
from control_plane.server.connections import EvictingListener
from control_plane.server.data_dir import DataDir, ServerState, create_listener, listen_on_free_port
from control_plane.server.etcd_binary import SUPPORTED_VERSIONS, EtcdUnavailableError
from control_plane.server.managed_etcd import ManagedEtcd
from control_plane.server.poll_cache import cache_polls
from control_plane.server.public_url import override_origin, parse_public_url
from control_plane.services import ControlPlane
from runtime_agent.common.background import log
from runtime_agent.common.server_process import IDLE_CONNECTION_TIMEOUT_S, raise_open_file_limit
from runtime_agent.errors import GearplaneError
from runtime_agent.transport.etcd import EtcdClient, EtcdSettings

DEFAULT_PORT = 8700
_MAX_ACTIVE_REQUESTS = 12
# Each queued request occupies a thread. Two more let the queue exceed its limit and still shed reports.
_HTTP_THREAD_COUNT = _MAX_ACTIVE_REQUESTS + MAX_QUEUED_REQUESTS + 2
_DRAIN_TIMEOUT_S = 5
_MAX_CONNECTIONS = 10_000
# Evicted connections stay open until their responses have been sent.
_CONNECTION_HEADROOM = 64
_TOKEN_PATTERN = re.compile(r"[\w.~+/-]{32,}=*", re.ASCII)


@dataclass(frozen=True)
class RunningServer:
    """A started server. `url` is its local address, `public_url` is for users and `agent_url` for agents."""

    url: str
    public_url: str
    app: Flask
    plane: ControlPlane
    data_dir: DataDir
    agent_url: str


@contextmanager
def run_server(
    path: Path,
    host: str = "127.0.0.1",
    port: int | None = None,
    database_url: str | None = None,
    etcd_endpoints: str | None = None,
    public_url: str | None = None,
    trusted_proxy: str | None = None,
) -> Iterator[RunningServer]:
    """Run the database, etcd, the background loops and the HTTP server until the block exits.

    With no `database_url` it uses SQLite in the data directory `path`, and with no `etcd_endpoints` it starts
    a managed etcd if it can. Raises GearplaneError if a setting is invalid or a component
    cannot start.
    """
    public_url = parse_public_url(public_url) if public_url else None
    provider, proxy_options = OidcProvider.from_env(os.environ), _build_proxy_options(trusted_proxy)
    data_dir = DataDir(path)
    with data_dir.hold_lock(), ExitStack() as startup_cleanup, ExitStack() as stack:
        state = data_dir.load_state()
        # A quarter of the files is left for the database, etcd, webhooks and buffered request bodies.
        max_connections = min(_MAX_CONNECTIONS, raise_open_file_limit() * 3 // 4)
        listener = EvictingListener(_open_listener(host, port or state.port), max_connections)
        startup_cleanup.enter_context(listener)
        state.port = listener.getsockname()[1]
        url, remote_host = build_url(get_local_host(host), state.port), find_remote_host(host, listener)
        state.url = public_url or url
        database = Database(database_url or data_dir.get_sqlite_url())
        stack.callback(database.close)
        etcd = agent_etcd = None
        if etcd_endpoints:
            etcd, agent_etcd = _load_external_etcd_settings(etcd_endpoints)
        elif managed := _start_managed_etcd(data_dir, state, stack):
            etcd, agent_etcd = managed.settings, managed.agent_settings

        plane = ControlPlane(database, EtcdClient(etcd) if etcd else None)
        state.runs_without_etcd = etcd is None
        # Set after the database has been opened, so that a mistyped URL is not persisted.
        state.own_database = bool(database_url)
        data_dir.save_state(state)
        _write_env(data_dir, database, Role.ADMIN, {"GEARPLANE_URL": url})
        if remote_host:
            agent_url = public_url or build_url(remote_host, state.port)
        else:
            agent_url = state.url if etcd_endpoints else url
        # The managed etcd listens on loopback, so agents on other machines must not try it.
        etcd_host = remote_host if agent_etcd and not etcd_endpoints else None
        variables = {"GEARPLANE_URL": agent_url, "GEARPLANE_ETCD_ONLY_ON": etcd_host or ""}
        _write_env(data_dir, database, Role.AGENT, variables | _build_etcd_variables(agent_etcd))
        plane.webhooks.console_url = state.url
        app = create_app(plane, provider)
        app.config["AGENT_ENV_PATH"] = data_dir.path.absolute() / "agent.env"
        limiter = ConcurrencyLimiter(
            override_origin(public_url, app) if public_url else app, _MAX_ACTIVE_REQUESTS
        )
        serve_http = partial(
            waitress.serve,
            cache_polls(shed_reports(limiter, limiter.get_queue_length)),
            sockets=[listener],
            threads=_HTTP_THREAD_COUNT,
            connection_limit=max_connections + _CONNECTION_HEADROOM,
            channel_timeout=IDLE_CONNECTION_TIMEOUT_S,
            asyncore_use_poll=True,
            max_request_body_size=2 * MAX_REQUEST_BYTES,
            ident="gearplane",
            **proxy_options,
        )
        plane.start()
        stack.callback(plane.stop)
        threading.Thread(target=serve_http, name="gearplane-http", daemon=True).start()
        startup_cleanup.pop_all()  # waitress now uses the listener until the process exits
        stack.callback(limiter.drain_requests, _DRAIN_TIMEOUT_S)
        yield RunningServer(url, state.url, app, plane, data_dir, agent_url)


def _open_listener(host: str, port: int | None) -> socket.socket:
    try:
        return create_listener(host, port) if port else listen_on_free_port(host, DEFAULT_PORT)
    except OSError as error:
        raise GearplaneError(
            f"cannot listen on {host}, port {port or DEFAULT_PORT}: {error.strerror}"
        ) from None


def _build_proxy_options(proxy: str | None) -> dict[str, Any]:
    if proxy is None:
        return {}
    try:
        address = proxy if proxy == "*" else str(ipaddress.ip_address(proxy))
    except ValueError:
        raise GearplaneError(f"the trusted proxy must be one IP address or *, got {proxy!r}") from None
    return {"trusted_proxy": address, "trusted_proxy_headers": "x-forwarded-for"}


def _start_managed_etcd(data_dir: DataDir, state: ServerState, stack: ExitStack) -> ManagedEtcd | None:
    """Start etcd until `stack` closes. Return None if it cannot run and no agent expects it."""
    managed = _create_managed_etcd(data_dir, state)
    try:
        managed.start()
    except EtcdUnavailableError as error:
        log.warning(
            "running without etcd: %s. Agents fetch releases over HTTP. To add etcd, put version %s on PATH "
            "(brew install etcd, or apt install etcd-server) or name a running one with --etcd, and restart",
            error,
            SUPPORTED_VERSIONS,
        )
        # Running agents may only watch etcd, so their releases must not be shown as delivered.
        return managed if data_dir.read_env("agent.env").get("GEARPLANE_ETCD") else None
    stack.callback(managed.stop)
    return managed


def _create_managed_etcd(data_dir: DataDir, state: ServerState) -> ManagedEtcd:
    # Otherwise releases would be marked delivered while running agents still watch the external etcd.
    agent_endpoints = data_dir.read_env("agent.env").get("GEARPLANE_ETCD")
    if agent_endpoints not in (None, state.etcd_url):
        raise GearplaneError(
            f"agents watch the etcd at {agent_endpoints}, so pass --etcd again. To move them to a "
            f"managed etcd, delete the GEARPLANE_ETCD lines from {data_dir.path / 'agent.env'}"
        )
    if state.etcd_port is None:
        with listen_on_free_port("127.0.0.1") as probe:
            state.etcd_port = probe.getsockname()[1]
    data_dir.save_state(state)
    return ManagedEtcd(data_dir.path / "etcd", state)


def _load_external_etcd_settings(endpoints: str) -> tuple[EtcdSettings, EtcdSettings]:
    """Return the server's and the agents' settings. The server's can write, so agent.env omits them."""
    settings = EtcdSettings.from_env(endpoints, os.environ)
    user, password = (
        os.environ.get(f"GEARPLANE_AGENT_ETCD_{name}", "").strip() or None for name in ("USER", "PASSWORD")
    )
    ca_file = settings.ca_file and str(Path(settings.ca_file).absolute())
    return settings, EtcdSettings(settings.endpoints, user, password, ca_file)


def _build_etcd_variables(settings: EtcdSettings | None) -> dict[str, str | None]:
    if settings is None:
        return {}
    return {
        "GEARPLANE_ETCD": ",".join(settings.endpoints),
        "GEARPLANE_ETCD_USER": settings.user,
        "GEARPLANE_ETCD_PASSWORD": settings.password,
        "GEARPLANE_ETCD_CA_FILE": settings.ca_file,
    }


def _write_env(data_dir: DataDir, database: Database, role: Role, variables: dict[str, str | None]) -> None:
    """Write the env file of `role`, preserving its token and any variables that the user added.

    If the file does not exist, a new token is generated. In `variables`, None keeps the file's value and an
    empty string removes it.
    """
    file = f"{role}.env"
    existing = data_dir.read_env(file)
    env_token = _read_env_token(database, role)
    secret = env_token or existing.get("GEARPLANE_TOKEN") or tokens.generate_token_secret()
    merged = existing | {name: value for name, value in variables.items() if value is not None}
    kept = {name: value for name, value in merged.items() if variables.get(name) != ""}
    data_dir.write_env(file, kept | {"GEARPLANE_TOKEN": secret})
    with database.begin_write() as session:
        if tokens.find_token(session, secret) is None:
            tokens.register_token(session, secret, role, role, SERVER_ACTOR)


def _read_env_token(database: Database, role: Role) -> str | None:
    """Return the token in GEARPLANE_<ROLE>_TOKEN, or None if it is not set.

    Without it, each replica with an ephemeral data directory would leave an orphaned token in the database.
    """
    variable = f"GEARPLANE_{role.upper()}_TOKEN"
    secret = os.environ.get(variable, "").strip()
    if not secret:
        return None
    if not _TOKEN_PATTERN.fullmatch(secret):
        raise GearplaneError(f"{variable} needs at least 32 random letters and digits: openssl rand -hex 24")
    with database.begin_read() as session:
        if (token := tokens.find_token(session, secret)) and token.role != role:
            raise GearplaneError(f"the token in {variable} has the {token.role} role; use a separate token")
    return secret
