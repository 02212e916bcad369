"""The `gearplane publish` command."""

import sys
from typing import Any, BinaryIO
from urllib.parse import urlencode

import click
import msgspec

from control_plane.analysis.lint.findings import Finding
from control_plane.analysis.replay.engine import ReplayResult
from control_plane.analysis.stats.stages import StageList
from control_plane.cli import output
from control_plane.cli.client import ApiClient, ApiError, server_command
from control_plane.cli.config_file import CONFIG_FILE, read_config
from control_plane.cli.plan_report import SHADOW_HINT
from control_plane.cli.replay_text import render_replay
from control_plane.cli.rollouts import (
    RolloutPoller,
    add_guard_options,
    add_shadow_options,
    add_wait_options,
    describe_guard,
    parse_percentage,
)
from control_plane.common.publish_origin import ORIGIN_HEADER, PublishOrigin
from runtime_agent.rules.schema import find_closest_name

_MAX_PRINTED_CHANGES = 40
_ERROR_HINTS = {
    "rolled_back_change": "Remove these changes, or use --reapply to publish them again.",
    "canary_running": "To end it and publish a different config in one release, use --end-canary.",
}


@server_command
@click.argument("file", type=CONFIG_FILE, required=False)
@click.option("--from-namespace", metavar="NAME", help="Publish that namespace's stable version, not a file.")
@click.option("-m", "--reason", required=True, help="Why, for the history.")
@click.option(
    "--canary", "percent", type=parse_percentage, metavar="PERCENT", help="Publish for this share of users."
)
@add_shadow_options
@click.option(
    "--judge", metavar="MODEL", help="The shadow run's judge. Default: the strongest at the rules' providers."
)
@click.option("--base", type=int, metavar="VERSION", help="The version that FILE was edited from.")
@click.option("--force", is_flag=True, help="Ask nothing, and replace even someone else's version.")
@click.option("--reapply", is_flag=True, help="Publish even a change that was rolled back.")
@click.option("--comments", is_flag=True, help="Publish even if only comments or layout differ.")
@click.option("--end-canary", is_flag=True, help="End a running canary or shadow in the same release.")
@click.option(
    "--create-namespace", is_flag=True, help="Create the namespace even if another has a similar name."
)
@add_guard_options
@add_wait_options
def publish(
    client: ApiClient,
    file: BinaryIO | None,
    from_namespace: str | None,
    percent: float | None,
    shadow_percent: float | None,
    shadow_cap: float | None,
    judge: str | None,
    stages: StageList | None,
    tolerate: tuple[tuple[str, float | None], ...],
    no_guard: bool,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **body: Any,
) -> None:
    """Publish a config, to everyone, as a canary or as a shadow. FILE may be - for standard input.

    It first shows the changes, lint and replayed cost. On a terminal, a warning or a rise in cost asks for
    confirmation. `--force` implies `--reapply`, which covers the last 100 versions. An admin's publish
    creates a missing namespace. `--from-namespace` copies no canary or disabled model.

    By default a shadow takes the lowest of 10, 25 and 50 percent that gives 1,500 pairs in an hour, or else
    100. Its cap is twice the replayed cost of 1,500 pairs and at least 1, or 20 with no traffic or price. Its
    judge is stable's strongest model at a provider that each changed rule uses, in either version. A draft
    that changes no model skips the shadow stage, and is refused if it has no other.

    `--wait` exits with 0 if the canary is promoted, or is safe with no stage left. It exits with 1 if the
    canary is rolled back or is worse with the guard off, or if the proposal is declined or out of date. It
    exits with 3 after `--timeout`, or if the guard waits for a person; the trial goes on.
    """
    if body["force"] and body["base"] is not None:
        raise click.UsageError("Give --base or --force, not both.")
    if file and from_namespace is None:
        text, _ = read_config(file, as_json)
    elif from_namespace and not file:
        text = _fetch_promoted_source(client, from_namespace)
    else:
        raise click.UsageError("Give either FILE or --from-namespace.")
    origin = PublishOrigin.from_path(getattr(file, "name", "-"))
    client.set_header(ORIGIN_HEADER, origin.to_header())
    has_shadow, canary_stages = stages or (False, [])
    if has_shadow or shadow_percent is not None:
        body["shadow"] = {"percent": shadow_percent, "judge": judge, "cap": shadow_cap}
    elif judge is not None or shadow_cap is not None:
        raise click.UsageError("--judge and --shadow-cap need --shadow, or --stages that start with shadow.")
    elif canary_stages and percent is None:
        percent = canary_stages[0]["percent"]
    is_trial = bool(percent or "shadow" in body)
    guard = {"enabled": not no_guard, "tolerances": dict(tolerate), "stages": canary_stages}
    hint = "Use --base {number} if your file includes that change, or --force."
    outcome = review_and_publish(
        client, as_json, hint, config=text, canary_percent=percent, guard=guard, **body
    )
    should_wait = wait and (outcome["proposal"] or (is_trial and outcome["changed"]))
    if not (should_wait and as_json):
        output.print_outcome(outcome, as_json)
    if is_trial and outcome["changed"] and not as_json:
        output.print_line(
            describe_guard(client.get(f"/rollouts/{outcome['release']['canary_version']}")["settings"])
        )
    if should_wait:
        _wait_for_result(RolloutPoller(client, timeout, as_json), outcome, is_trial, as_json)


def review_and_publish(
    client: ApiClient, as_json: bool, hint: str, create_namespace: bool = False, **body: Any
) -> dict[str, Any]:
    """Print the review, prompt for confirmation if needed, publish, and return the outcome.

    `hint` tells the user how to replace another author's version. It may contain a `{number}` placeholder for
    that version.
    """
    is_interactive = sys.stdin.isatty() and not as_json and not body.get("force")
    review = _request_review(client, body, is_interactive, create_namespace)
    if not as_json and not review["unchanged"]:
        _print_review(review)
        if body.get("canary_percent") and review.get("forecast"):
            output.print_line(review["forecast"]["summary"])
        if body.get("canary_percent") and body["guard"]["enabled"] and review.get("guard_warning"):
            output.print_warning(review["guard_warning"])
        if shadow := review.get("shadow"):
            suggestion = "" if body.get("shadow") else f"{shadow['advice']} {SHADOW_HINT}\nIf you do: "
            output.print_line(suggestion + shadow["summary"])
    replay_warnings = review["replay"]["warnings"] if review["replay"] else []
    judge_warnings = review["shadow"]["warnings"] if body.get("shadow") and review.get("shadow") else []
    if (
        is_interactive
        and not review["unchanged"]
        and (review["warnings"] or replay_warnings or judge_warnings)
    ):
        for warning in [*review["warnings"], *judge_warnings]:
            output.print_warning(warning)
        click.confirm("Publish it anyway?", abort=True)
        body["reapply"] = body.get("reapply") or bool(review["warnings"])
        if _get_version_number(client.get()["stable"]) != _get_version_number(review["live"]):
            # The server then rejects the publish, and returns the diff.
            body["base"] = _get_version_number(review["live"])
    # Omit unset flags, which a server of an earlier release would reject as unknown.
    body = {name: value for name, value in body.items() if value is not False}
    try:
        outcome: dict[str, Any] = client.post("/publish", **body)
    except ApiError as error:
        if error.code == "stale_base" and body["base"] is None:  # the file's own marker named the base
            raise error.add_hint(hint.format(**error.fields["live"])) from None
        if error.code in _ERROR_HINTS:
            raise error.add_hint(_ERROR_HINTS[error.code]) from None
        if error.code != "other_author":
            raise
        live = error.fields["live"]
        if not is_interactive:
            raise error.add_hint(hint.format(**live)) from None
        output.print_line(f"The live version {live['number']} is by {live['author']}: {live['reason']}")
        click.confirm("Replace it?", abort=True)
        outcome = client.post("/publish", **body | {"base": live["number"]})
    if outcome["proposal"]:  # the server repeats the review's warnings only when it releases
        outcome["warnings"] = [*review["warnings"], *outcome["warnings"]]
    return outcome | {"review": review}


def _fetch_promoted_source(client: ApiClient, source_namespace: str) -> str:
    source_client = ApiClient(source_namespace)
    if source_client.namespace == client.namespace:
        raise click.UsageError(f"--from-namespace must differ from the target namespace, {client.namespace}.")
    source_status, version = source_client.fetch_stable_version()
    output.print_line(f"Taking version {version['number']} of {source_namespace}.", err=True)
    if source_status["canary"]:
        kind = "shadow" if source_status["release"].get("shadow") else "canary"
        output.print_warning(f"Its {kind}, version {source_status['canary']['number']}, is not included.")
    if names := ", ".join(entry["model"] for entry in source_status.get("disabled_models", ())):
        output.print_warning(f"Disabled models belong to a namespace, and are not copied: {names}")
    return str(version["source"])


def _wait_for_result(poller: RolloutPoller, outcome: dict[str, Any], is_trial: bool, as_json: bool) -> None:
    if not outcome["proposal"]:
        poller.wait_for_verdict(outcome["release"]["canary_version"])
        return
    proposal = poller.wait_for_approval(outcome["proposal"])
    if not as_json:
        output.print_line(f"{proposal['decided_by']} approved it as version {proposal['version']}.", "green")
    if is_trial:
        poller.wait_for_verdict(proposal["version"])
    elif as_json:
        output.print_json(proposal)


def _get_version_number(version: dict[str, Any] | None) -> int:
    return version["number"] if version else 0


def _request_review(
    client: ApiClient, body: dict[str, Any], is_interactive: bool, create_namespace: bool
) -> Any:
    config, path = body["config"], "/review"
    if 0.01 <= (body.get("canary_percent") or 0) <= 99.99:  # the publish reports any other value
        tolerances = msgspec.json.encode(body["guard"]["tolerances"])
        path += f"?{urlencode({'canary_percent': body['canary_percent'], 'tolerances': tolerances})}"
    elif body.get("shadow"):
        path += f"?{urlencode({'shadow': msgspec.json.encode(body['shadow'])})}"
    try:
        return client.post(path, config=config)
    except ApiError as error:
        if error.code != "no_namespace":
            raise
        if not create_namespace and (likely_name := _find_likely_namespace(client)):
            hint = f"Did you mean {likely_name}? To create {client.namespace}, use --create-namespace."
            raise error.add_hint(hint) from None
        # --canary and --base imply an existing namespace, so the name is probably a typo.
        if body.get("canary_percent") is not None or body.get("shadow") or body["base"]:
            raise
    if is_interactive and not create_namespace:
        click.confirm(f"There is no namespace {client.namespace}. Create it?", abort=True)
    client.send_request("POST", "/namespaces", json={"name": client.namespace})
    output.print_line(f"Created the namespace {client.namespace}.", err=True)
    return client.post("/review", config=config)


def _find_likely_namespace(client: ApiClient) -> str | None:
    """Return an existing namespace of which the client's may be a misspelling or a longer or shorter form."""
    names: list[str] = client.send_request("GET", "/namespaces")["namespaces"]
    overlapping = (name for name in names if name in client.namespace or client.namespace in name)
    return find_closest_name(client.namespace, names) or max(overlapping, key=len, default=None)


def _print_review(review: dict[str, Any]) -> None:
    output.print_changes(review["changes"][:_MAX_PRINTED_CHANGES])
    if (omitted_count := len(review["changes"]) - _MAX_PRINTED_CHANGES) > 0:
        output.print_line(f"  and {omitted_count} more")
    output.print_findings(Finding(**fields) for fields in review["lint"] if fields["level"] == "warning")
    if review["replay"]:
        replay_text = render_replay(msgspec.convert(review["replay"], ReplayResult))
        click.echo(f"\nReplayed on recent traffic:\n{replay_text}\n")
