"""The commands that change the live release: `canary`, `promote` and `rollback`."""

import sys
from typing import Any

import click

from control_plane.cli import output, publish_command
from control_plane.cli.client import ApiClient, ApiError, reason_option, server_command
from control_plane.cli.rollouts import RolloutPoller, add_shadow_options, add_wait_options, parse_percentage

_force_option = click.option("--force", is_flag=True, help="Proceed even if the canary was judged worse.")
_expect_option = click.option(
    "--expect",
    type=int,
    metavar="RELEASE",
    help="Change nothing unless this release, from `status`, is live.",
)


@server_command
@click.argument("percent", type=parse_percentage, required=False)
@reason_option
@_expect_option
@_force_option
@add_shadow_options
@add_wait_options
def canary(
    client: ApiClient,
    percent: float | None,
    shadow_percent: float | None,
    shadow_cap: float | None,
    reason: str,
    expect: int | None,
    force: bool,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Change the canary's share of users, or wait for the verdict on the latest canary.

    When the share increases, users already in the canary stay in it. A PERCENT makes a running shadow a
    canary; --shadow and --shadow-cap change it while it stays a shadow.
    """
    changes_shadow = shadow_percent is not None or shadow_cap is not None
    if changes_shadow and percent is not None:
        raise click.UsageError("Give a PERCENT or the shadow's settings, not both.")
    if changes_shadow or percent is not None:
        if changes_shadow:
            expect = _resolve_expected_sequence(client, expect)
            outcome = client.post(
                "/shadow", expect=expect, percent=shadow_percent, cap=shadow_cap, reason=reason
            )
        else:
            outcome = _post_canary_action(
                client, "/canary", expect, force, as_json, percent=percent, reason=reason
            )
        version = outcome["release"]["canary_version"]
        if not (wait and as_json):
            output.print_outcome(outcome, as_json)
    elif wait:
        version = client.get("/rollout")["version"]
    else:
        raise click.UsageError("Give a PERCENT, or --wait, or both.")
    if wait:
        RolloutPoller(client, timeout, as_json).wait_for_verdict(version)


@server_command
@reason_option
@_expect_option
@_force_option
def promote(client: ApiClient, reason: str, expect: int | None, force: bool, as_json: bool) -> None:
    """Make the canary or the shadow the stable version."""
    output.print_outcome(
        _post_canary_action(client, "/promote", expect, force, as_json, reason=reason), as_json
    )


@server_command
@click.option("--to", type=int, metavar="VERSION", help="Go to this version instead of the one before.")
@reason_option
@_expect_option
def rollback(client: ApiClient, to: int | None, reason: str, expect: int | None, as_json: bool) -> None:
    """End the canary or the shadow, or else return to the previous stable version.

    For an hour after a rollback, going further back needs --to or --expect. Going to a version that was never
    stable, or was rolled back, is a publish, and needs a reason.
    """
    namespace_status = client.fetch_published_status()
    expected_sequence = namespace_status["release"]["sequence"] if expect is None else expect
    if to is None and expect is not None:  # the user has seen the live release, even if it is a rollback
        to = namespace_status["rollback_to"]
    try:
        outcome = client.post("/rollback", to=to, reason=reason, expect=expected_sequence)
    except ApiError as error:
        if next_target := error.fields.get("rollback_to"):
            raise error.add_hint(f"To go further back, use --to {next_target}.") from None
        if error.code != "publish_required":
            raise
        if not reason:
            raise error.add_hint("Give its reason with -m.", " ") from None
        base = None if expect is None else error.fields["live"]["number"]
        source = client.get(f"/versions/{to}")["source"]
        hint = f"Use --expect {expected_sequence} to replace it."
        outcome = publish_command.review_and_publish(
            client, as_json, hint, config=source, reason=reason, base=base, reapply=True
        )
    output.print_outcome(outcome, as_json)


def _post_canary_action(
    client: ApiClient, path: str, expect: int | None, force: bool, as_json: bool, **body: Any
) -> Any:
    """Post a ramp or a promotion. If the canary was judged worse, prompt for confirmation on a terminal."""
    body["expect"] = _resolve_expected_sequence(client, expect)
    if not force:
        try:
            return client.post(path, **body)
        except ApiError as error:
            if error.code != "canary_worse":
                raise
            if as_json or not sys.stdin.isatty():
                raise error.add_hint("Use --force to proceed.") from None
            output.print_warning(str(error))
        click.confirm("Proceed anyway?", abort=True)
    return client.post(path, **body, force=True)


def _resolve_expected_sequence(client: ApiClient, expect: int | None) -> int:
    return client.fetch_published_status()["release"]["sequence"] if expect is None else expect
