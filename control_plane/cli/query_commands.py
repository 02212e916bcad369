"""The read-only commands: `status`, `history`, `diff` and `export`."""

from typing import Any

import click

from control_plane.cli import output
from control_plane.cli.client import ApiClient, server_command
from control_plane.cli.rollouts import describe_guard
from control_plane.cli.shadow_text import print_shadow_report
from control_plane.common.base_marker import add_base_marker

_MAX_PRINTED_INSTANCES = 20
_STANDING_LABELS = {"stable": "earlier", "canary": "canary", "rolled_back": "rolled back"}


@server_command
def status(client: ApiClient, as_json: bool) -> None:
    """Show what is live, and what the agents serve."""
    namespace_status, fleet = client.get(), client.get("/fleet")
    rollout = client.get("/rollout") if namespace_status["canary"] else None
    if as_json:
        output.print_json(namespace_status | {"fleet": fleet, "rollout": rollout})
        return
    output.print_line(
        f"Namespace  {namespace_status['namespace']}{' (protected)' if namespace_status['protected'] else ''}"
    )
    if release := namespace_status["release"]:
        delivery = "delivered" if namespace_status["delivered"] else "saved, not yet delivered"
        if namespace_status["foreign"]:
            delivery = f"etcd has version {namespace_status['foreign']['stable_version']} instead"
        released_at = output.format_local_time(release["created_at"])
        description = f"{release['action']} by {release['author']}"
        output.print_line(f"Release    {release['sequence']}: {description}, {released_at}; {delivery}")
        if release["reason"] and release["action"] not in ("publish", "canary", "shadow"):
            output.print_line(f"           {release['reason']}")
        output.print_line(f"Stable     {_format_version(namespace_status['stable'])}")
        if shadow := release.get("shadow"):
            version = _format_version(namespace_status["canary"])
            output.print_line(
                f"Shadow     serves nobody, compares {shadow['percent']:g}%; {version}", "yellow"
            )
        elif namespace_status["canary"]:
            output.print_line(
                f"Canary     {release['canary_percent']:g}% on {_format_version(namespace_status['canary'])}",
                "yellow",
            )
        for entry in namespace_status.get("disabled_models", ()):
            output.print_line("Disabled   {model} by {author}: {reason}".format(**entry), "yellow")
        if rollout and rollout["judgement"]:
            output.print_line(
                f"Verdict    {rollout['judgement']['verdict']}. {rollout['judgement']['reason']}"
            )
            output.print_line(f"           {describe_guard(rollout['settings'])}")
            if shadow and rollout["shadow"]:
                print_shadow_report(rollout["shadow"])
    else:
        output.print_line("Nothing is published yet.")
    if namespace_status["delivery_fault"]:
        output.print_warning(f"etcd request failed: {namespace_status['delivery_fault']}")
    if namespace_status["foreign"]:
        output.print_warning(
            "etcd holds a newer release than the database. Adopt or replace it in the console."
        )
    _print_fleet(fleet, "SHADOW" if release and release.get("shadow") else "CANARY")


@server_command
@click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True)
@click.option("--before", type=int, metavar="VERSION", help="Start below this version.")
@click.option("--author")
@click.option("--document", type=click.Choice(["models", "rules"]), help="Keep the versions that changed it.")
def history(client: ApiClient, as_json: bool, **query: Any) -> None:
    """List versions, newest first."""
    page = client.get("/versions", **query)
    if as_json:
        output.print_json(page)
        return
    release = client.get()["release"] or {}
    rows = [
        (
            version["number"],
            _describe_standing(version, release),
            output.format_local_time(version["created_at"]),
            version["author"],
            version["reason"],
        )
        for version in page["versions"]
    ]
    output.print_table(("VERSION", "STATE", "PUBLISHED", "AUTHOR", "REASON"), rows)


@server_command
@click.argument("before", type=click.IntRange(1), required=False)
@click.argument("after", type=click.IntRange(1), required=False)
@click.option("--against-namespace", metavar="NAME", help="Compare with that namespace's stable version.")
def diff(
    client: ApiClient, before: int | None, after: int | None, against_namespace: str | None, as_json: bool
) -> None:
    """Show the changes from version BEFORE to version AFTER.

    With --against-namespace, show what publishing this namespace's stable version would change in NAME.
    """
    if against_namespace and before is None:
        _, version = client.fetch_stable_version()
        review = ApiClient(against_namespace).post("/review", config=version["source"])
        before, after = review["live"]["number"] if review["live"] else 0, version["number"]
        difference = {"before": before, "after": after, "changes": review["changes"]}
        if not as_json:
            output.print_line(
                f"From version {before} of {against_namespace} to version {after} of {client.namespace}:"
            )
    elif after and against_namespace is None:
        difference = client.get(f"/diff/{before}/{after}")
    else:
        raise click.UsageError("Give either BEFORE and AFTER, or --against-namespace.")
    if as_json:
        output.print_json(difference)
    elif difference["changes"]:
        output.print_changes(difference["changes"])
    else:
        output.print_line("The versions have no differences.")


@server_command
@click.argument("version", type=click.IntRange(1), required=False)
@click.option("--no-base", is_flag=True, help="Print the text exactly as it was written.")
def export(client: ApiClient, version: int | None, no_base: bool, as_json: bool) -> None:
    """Print a version as it was written, or with --json as JSON. Default: the stable version.

    The stable version's text gains a line that names it, which `publish` takes as the base.
    """
    detail = client.get(f"/versions/{version}") if version else client.fetch_stable_version()[1]
    if as_json:
        output.print_json(detail["config"])
        return
    source = detail["source"]
    if not no_base and (version is None or version == client.get()["stable"]["number"]):
        source = add_base_marker(source, client.namespace, detail["number"])
    click.echo(source.encode(), nl=False)


def _describe_standing(version: dict[str, Any], release: dict[str, Any]) -> str:
    if version["number"] == release.get("stable_version"):
        return "live"
    if version["standing"] == "canary" and release.get("shadow"):
        return "shadow"
    return "shadow ended" if version.get("shadow_ended") else _STANDING_LABELS[version["standing"]]


def _format_version(version: dict[str, Any]) -> str:
    return f"version {version['number']} by {version['author']}: {version['reason']}"


def _print_fleet(fleet: dict[str, Any], trial_heading: str) -> None:
    counts = ", ".join(f"{count} {state}" for state, count in fleet["counts"].items() if count)
    output.print_line(f"Agents     {counts or 'none reporting'}")
    rows = [
        (
            instance["service"],
            f"{instance['host']}:{instance['pid']}",
            instance["version"],
            instance["canary_version"] or "-",
            instance["state"],
            instance["rejection"] or instance["source_fault"] or "",
        )
        for instance in fleet["instances"][:_MAX_PRINTED_INSTANCES]
    ]
    if rows:
        output.print_line()
        output.print_table(("SERVICE", "INSTANCE", "STABLE", trial_heading, "STATE", "DETAIL"), rows)
