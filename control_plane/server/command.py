"""The `gearplane serve` command."""

import gc
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click

from control_plane.access import accounts
from control_plane.server import logs
from control_plane.server.installation import data_dir_option, database_option
from control_plane.server.lifecycle import DEFAULT_PORT, run_server
from runtime_agent.common.background import log
from runtime_agent.common.server_process import install_operator_signals, is_foreground_process
from runtime_agent.errors import GearplaneError

# A writer must reacquire the GIL after each query while it holds the write lock. The default is 5 ms.
_SWITCH_INTERVAL_S = 0.0005


def prepare_process(log_level: int | str, log_format: str = "text") -> None:
    """Configure logging and the GIL switch interval, and install the signal handlers."""
    logs.configure_logging(log_format, log_level)
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: sys.exit(0))
    install_operator_signals(stop_with_terminal=is_foreground_process())


def wait_for_stop() -> None:
    """Block the main thread until a signal handler raises SystemExit."""
    # Poll, because Python runs handlers in this thread even when another thread receives the signal.
    while True:
        time.sleep(0.2)


@click.command()
@data_dir_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help=f"Default: the last one used, else {DEFAULT_PORT} or a free one.",
)
@database_option
@click.option("--etcd", metavar="URL,URL", help="Your own etcd. Default: run one as a child process.")
@click.option(
    "--public-url",
    envvar="GEARPLANE_PUBLIC_URL",
    metavar="URL",
    help="Where people reach the console, behind a proxy. With https, cookies are Secure.",
)
@click.option(
    "--trusted-proxy",
    envvar="GEARPLANE_TRUSTED_PROXY",
    metavar="ADDRESS",
    help="The proxy whose X-Forwarded-For names the client, or * for any.",
)
@click.option(
    "--log-format", envvar="GEARPLANE_LOG_FORMAT", type=click.Choice(logs.FORMATS, False), default="text"
)
@click.option(
    "--log-level", envvar="GEARPLANE_LOG_LEVEL", type=click.Choice(logs.LEVELS, False), default="info"
)
def serve(
    data_dir: Path,
    host: str,
    port: int | None,
    database_url: str | None,
    etcd: str | None,
    public_url: str | None,
    trusted_proxy: str | None,
    log_format: str,
    log_level: str,
) -> None:
    """Run the control plane: the console, the API, and delivery to agents."""
    prepare_process(log_level.upper(), log_format)
    with ExitStack() as stack:
        try:
            server = stack.enter_context(
                run_server(data_dir, host, port, database_url, etcd, public_url, trusted_proxy)
            )
        except GearplaneError as error:
            if log_format == "text":
                raise
            log.error("%s", error)
            raise SystemExit(1) from None
        # Otherwise each full collection would traverse all startup objects and stall every request.
        gc.freeze()
        lines = [f"Gearplane is running at {server.url}"]
        if public_url:
            lines.append(f"  The console:               {server.public_url}")
        if server.agent_url not in (server.url, server.public_url):
            lines.append(f"  From other machines:       {server.agent_url} (plain HTTP)")
        if secret := accounts.issue_first_account_secret(server.plane.database):
            lines.append(f"  Create the first account:  {server.public_url}/setup/{secret}")
        lines.append(f"  Variables for the CLI:     {data_dir / 'admin.env'}")
        lines.append(f"  Variables for agents:      {data_dir / 'agent.env'}")
        if log_format == "text":
            click.echo("\n".join(lines))
        else:
            logs.log_startup(lines)
        wait_for_stop()
