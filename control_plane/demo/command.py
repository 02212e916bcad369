"""The `gearplane demo` command."""

import logging
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import click

from control_plane.demo.gateway import run_simulated_teams
from control_plane.demo.seed import (
    PROTECTED_NAMESPACE,
    USER,
    seed_database,
    write_sample_log,
    write_trial_configs,
)
from control_plane.demo.traffic import FAILURE_MESSAGE, run_simulated_providers, run_simulated_services
from control_plane.server.command import prepare_process, wait_for_stop
from control_plane.server.lifecycle import run_server
from runtime_agent.protocol.release import DEFAULT_NAMESPACE

_TOUR_PATHS = {
    "Two models in a split": f"{DEFAULT_NAMESPACE}/insights/splits",
    "Gears with a trained scorer": f"{DEFAULT_NAMESPACE}/requests?rule=troubleshooting",
    "Requests, tasks and traces": f"{DEFAULT_NAMESPACE}/requests",
    "A proposal to approve": f"{PROTECTED_NAMESPACE}/proposals",
    "A first config from a log": f"{DEFAULT_NAMESPACE}/profile",
}


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help="Default: 8700 or a free one.")
def demo(port: int | None) -> None:
    """Run the server with a sample config and simulated traffic. Nothing is kept afterwards."""
    prepare_process(logging.WARNING)
    # The agents' warnings of simulated failures would scroll the sign-in link away.
    logging.getLogger("gearplane").addFilter(lambda record: FAILURE_MESSAGE not in record.getMessage())
    with (
        tempfile.TemporaryDirectory(prefix="gearplane-demo-") as directory,
        run_server(Path(directory), port=port) as server,
    ):
        server.app.config["SIMULATED"] = True
        link = seed_database(server)
        agent_env = server.data_dir.read_env("agent.env") | {"GEARPLANE_CACHE_DIR": directory}
        with (
            run_simulated_providers() as providers,
            run_simulated_services(agent_env, providers),
            ExitStack() as stack,
        ):
            if find_spec("granian"):
                stack.enter_context(run_simulated_teams(server, agent_env, providers, USER))
            else:
                click.echo('For a gateway with keys in the demo: pip install ".[gateway]"')
            tour = "\n".join(f"  {title:<29}{server.url}/n/{path}" for title, path in _TOUR_PATHS.items())
            click.echo(
                "Gearplane is running with simulated services and traffic. "
                f"This link signs you in:\n\n  {link}\n\nThen see:\n\n{tour}\n\n"
                f"A log to upload there: {write_sample_log(Path(directory))}\n"
                f"For the CLI: export $(cat {server.data_dir.path / 'admin.env'})\n\n"
                f"Try two cheaper models in shadow, and watch the overview. The first answers nonsense.\n\n"
                f"{'\n'.join(write_trial_configs(Path(directory)))}\n\nPress Ctrl-C to stop."
            )
            wait_for_stop()
