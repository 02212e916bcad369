"""The `gearplane` command. Subcommands are imported on use, so startup is fast and extras are optional."""

import importlib
from typing import Any, NamedTuple

import click

from runtime_agent.errors import GearplaneError


class _CommandSpec(NamedTuple):
    """A subcommand's module, its summary for --help, and the package extra that it requires."""

    module: str
    summary: str
    extra: str | None = None


_COMMANDS = {
    "demo": _CommandSpec("control_plane.demo.command", "Try Gearplane with simulated traffic.", "server"),
    "serve": _CommandSpec("control_plane.server.command", "Run the control plane.", "server"),
    "recover-admin": _CommandSpec(
        "control_plane.server.admin_recovery", "Restore access for a locked-out admin.", "server"
    ),
    "gateway": _CommandSpec("runtime_agent.gateway.command", "Run the OpenAI-compatible gateway.", "gateway"),
    "validate": _CommandSpec("control_plane.cli.config_commands", "Check a config file, offline."),
    "explain": _CommandSpec(
        "control_plane.cli.config_commands", "Show which rule wins for a request, and why."
    ),
    "replay": _CommandSpec(
        "control_plane.cli.replay_command", "Show what a config would do with recorded traffic."
    ),
    "schema": _CommandSpec(
        "control_plane.cli.config_commands", "Print the config's JSON Schema, for an editor."
    ),
    "test": _CommandSpec(
        "control_plane.cli.case_command", "Assert how example requests are routed, offline."
    ),
    "eval": _CommandSpec(
        "control_plane.evaluation.command", "Compare two configs' answers on a file of cases."
    ),
    "train": _CommandSpec(
        "control_plane.training.command", "Fit a route's gears to your own outcomes.", "train"
    ),
    "profile": _CommandSpec(
        "control_plane.cli.profile_command", "Describe a log's traffic, and suggest a config."
    ),
    "plan": _CommandSpec("control_plane.cli.plan_command", "Show what publishing a config would do."),
    "proposals": _CommandSpec("control_plane.cli.proposal_commands", "List, approve and decline proposals."),
    "publish": _CommandSpec(
        "control_plane.cli.publish_command", "Publish a config, to everyone or as a canary."
    ),
    "canary": _CommandSpec(
        "control_plane.cli.release_commands", "Change the canary's share, or wait for its verdict."
    ),
    "promote": _CommandSpec("control_plane.cli.release_commands", "Make the canary the stable version."),
    "rollback": _CommandSpec("control_plane.cli.release_commands", "End the canary, or go back a version."),
    "models": _CommandSpec("control_plane.cli.model_commands", "List, disable and enable the live models."),
    "status": _CommandSpec(
        "control_plane.cli.query_commands", "Show what is live, and what the agents serve."
    ),
    "insights": _CommandSpec("control_plane.cli.insights", "Show traffic, cost and advice."),
    "keys": _CommandSpec("control_plane.cli.key_commands", "Create, list, rotate and revoke gateway keys."),
    "teams": _CommandSpec("control_plane.cli.key_commands", "List teams, and set their budgets."),
    "spend": _CommandSpec(
        "control_plane.cli.spend_command", "Show a month's spend by key, team, model or rule."
    ),
    "requests": _CommandSpec(
        "control_plane.cli.request_commands", "Look up a request, or list a task's steps."
    ),
    "history": _CommandSpec("control_plane.cli.query_commands", "List versions."),
    "diff": _CommandSpec("control_plane.cli.query_commands", "Compare two versions, or two namespaces."),
    "export": _CommandSpec("control_plane.cli.query_commands", "Print a version's config."),
    "doctor": _CommandSpec(
        "control_plane.operations.doctor", "Diagnose an installation, and suggest fixes.", "server"
    ),
    "backup": _CommandSpec("control_plane.operations.backups", "Back up the database to a file.", "server"),
    "restore": _CommandSpec(
        "control_plane.operations.backups", "Restore a database from a backup.", "server"
    ),
    "etcd": _CommandSpec(
        "control_plane.operations.etcd_commands", "Set up etcd's users and roles.", "server"
    ),
}


class _LazyCommandGroup(click.Group):
    """A click group that imports a subcommand's module only when that subcommand is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, spec.summary) for name, spec in _COMMANDS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        spec = _COMMANDS.get(cmd_name)
        if spec is None:
            return None
        try:
            module = importlib.import_module(spec.module)
        except ModuleNotFoundError as error:
            if spec.extra is None:
                raise
            raise click.ClickException(
                f"`gearplane {cmd_name}` needs the {spec.extra} extra ({error.name} is missing). "
                f'In a clone of Gearplane, run: pip install ".[{spec.extra}]"'
            ) from None
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GearplaneError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gearplane")
def main() -> None:
    """Gearplane decides which LLM answers each request, and makes changing that decision safe."""
