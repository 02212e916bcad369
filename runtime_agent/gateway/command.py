"""`gearplane gateway`."""

import ipaddress
import os
import secrets
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from granian import Granian
from granian.constants import HTTPModes, Interfaces, Loops
from granian.http import HTTP1Settings
from granian.log import LogLevels

from runtime_agent.common import server_process
from runtime_agent.common.background import log
from runtime_agent.gateway.access_log import DISABLED, AccessLog
from runtime_agent.gateway.app import Gateway
from runtime_agent.gateway.cors import ORIGINS_VARIABLE, parse_origins
from runtime_agent.gateway.settings import GatewaySettings
from runtime_agent.protocol.keys import SECRET_PREFIX

_FILE = click.Path(exists=True, dir_okay=False)
_BACKLOG = 4096
# Granian cannot evict idle connections, so with few files they must expire sooner.
_LOW_FILE_LIMIT = 4096
_SHORT_IDLE_TIMEOUT_S = 75
# By default both allocators keep the memory of large bodies after a burst. Workers read these as they start.
_ALLOCATOR_VARIABLES = {
    "MALLOC_MMAP_THRESHOLD_": str(256 * 1024),  # glibc
    "MALLOC_TRIM_THRESHOLD_": str(4 * 2**20),
    "_RJEM_MALLOC_CONF": "background_thread:true,dirty_decay_ms:1000,muzzy_decay_ms:0",  # Granian's jemalloc
}
_LOGGING = {
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s [%(process)d] %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        "_granian": {"handlers": ["stderr"], "propagate": False},
        "gearplane": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
    },
}


@click.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=8710, type=click.IntRange(1, 65535), help="The port to listen on.")
@click.option(
    "--workers", default=1, type=click.IntRange(1, 256), help="Processes; one for each core at most."
)
@click.option("--config", type=_FILE, help="Follow this config file instead of a server.")
@click.option(
    "--providers",
    type=_FILE,
    envvar="GEARPLANE_PROVIDERS",
    show_envvar=True,
    required=True,
    help="The file that binds provider names to addresses and keys.",
)
@click.option("--max-body-mb", default=32, type=click.IntRange(1), help="The largest request, in MiB.")
@click.option(
    "--drain-s", default=120, type=click.IntRange(1, 1800), help="How long requests may run on after SIGTERM."
)
@click.option(
    "--access-log",
    default="-",
    envvar="GEARPLANE_GATEWAY_ACCESS_LOG",
    show_envvar=True,
    help='A file for one JSON line for each request, "-" for standard output, or "off".',
)
def gateway(
    host: str,
    port: int,
    workers: int,
    config: str | None,
    providers: str,
    max_body_mb: int,
    drain_s: int,
    access_log: str,
) -> None:
    """Run the gateway, which serves the chat, Responses and Messages APIs.

    It accepts the keys from `gearplane keys create`, and those in GEARPLANE_GATEWAY_KEYS, separated by
    commas. With none of either, it makes one.
    """
    if not (config or any(os.environ.get(f"GEARPLANE_{name}") for name in ("URL", "ETCD", "CONFIG"))):
        raise click.UsageError("give --config FILE, or load the agent.env that `gearplane serve` wrote")
    keys = tuple(filter(None, map(str.strip, os.environ.get("GEARPLANE_GATEWAY_KEYS", "").split(","))))
    cors_origins = parse_origins(os.environ.get(ORIGINS_VARIABLE, ""))
    context = click.get_current_context()
    metrics_dir = context.with_resource(TemporaryDirectory(prefix="gearplane-gateway-"))
    if access_log != DISABLED:
        AccessLog(access_log)  # reports a bad path once
    settings = GatewaySettings(
        config, providers, keys, max_body_mb * 2**20, Path(metrics_dir), drain_s, cors_origins, access_log
    )
    # This agent reports a start-up error once, and then tracks the last valid content for future workers.
    context.with_resource(settings.start_agent(reporting=False))
    if key_source := settings.start_key_source(lambda _: None):
        context.call_on_close(key_source.close)
    if needs_temporary_key := not (keys or settings.checkpoint.keys):
        settings = replace(settings, keys=(SECRET_PREFIX + secrets.token_urlsafe(24),))
    address = _resolve_unused_address(host, port)
    has_low_file_limit = server_process.raise_open_file_limit() <= _LOW_FILE_LIMIT
    idle_timeout_s = _SHORT_IDLE_TIMEOUT_S if has_low_file_limit else server_process.IDLE_CONNECTION_TIMEOUT_S
    _set_batch_scheduler()
    if sys.platform == "linux":
        os.environ.update(_ALLOCATOR_VARIABLES | dict(os.environ))

    url_host = f"[{address}]" if ":" in address else address
    click.echo(f"Gateway: http://{url_host}:{port}/v1")
    if needs_temporary_key:
        click.echo(
            f"Key:     {settings.keys[0]}   (for this run; GEARPLANE_GATEWAY_KEYS sets permanent ones)"
        )
    if not ipaddress.ip_address(address).is_loopback:
        click.echo("The gateway speaks plain HTTP: put TLS in front of it.", err=True)
    server = Granian(
        "gearplane-gateway",
        address=address,
        port=port,
        interface=Interfaces.RSGI,
        loop=Loops.uvloop,
        http=HTTPModes.http1,
        http1_settings=HTTP1Settings(header_read_timeout=idle_timeout_s * 1000),
        websockets=False,
        workers=workers,
        backlog=_BACKLOG,
        backpressure=_BACKLOG,
        respawn_failed_workers=True,
        workers_kill_timeout=drain_s,
        log_level=LogLevels.error,
        log_dictconfig=_LOGGING,
    )
    log.disabled = True  # each worker logs the same events
    # In a hook, to replace Granian's SIGHUP handler: restarting workers would reset connections and breakers.
    server.on_startup(
        partial(server_process.install_operator_signals, server_process.is_foreground_process())
    )
    server.serve(target_loader=partial(Gateway, settings), wrap_loader=False)


def _resolve_unused_address(host: str, port: int) -> str:
    """Check that the port is free: workers share it, and would silently share it with another gateway."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        socket.create_server(address[:2], family=family).close()
    except OSError as error:
        raise click.ClickException(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return str(address[0])


def _set_batch_scheduler() -> None:
    """Keep a worker's two threads, which wake each other twice a request, from preempting each other.

    Under Linux's SCHED_BATCH, a woken thread does not preempt the running one. Its CPU share is the same.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
