"""Command-line options for the canary guard, and polling for approvals and verdicts."""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from control_plane.analysis.stats.metrics import Tolerances
from control_plane.analysis.stats.stages import parse_stages
from control_plane.cli import output
from control_plane.cli.client import ApiClient, ApiError
from control_plane.cli.shadow_text import print_shadow_report
from runtime_agent.errors import GearplaneError

EXIT_ROLLED_BACK, EXIT_TIMED_OUT = 1, 3
_POLL_INTERVAL_S = 1.0
_SERVER_OUTAGE_TIMEOUT_S = 120

_DEFAULT_TOLERANCES = Tolerances().get_enabled()


def parse_percentage(text: str) -> float:
    """Parse a number with an optional trailing "%". Raises ValueError if it is not a number."""
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise ValueError(f"{text!r} is not a percentage, such as 5 or 0.5") from None


def _parse_shadow_percent(text: str) -> float:
    if not 0.01 <= (percent := parse_percentage(text)) <= 100:
        raise ValueError(f"expected a percentage from 0.01 to 100, got {text!r}")
    return percent


def _parse_shadow_cap(text: str) -> float:
    with suppress(ValueError):
        if 0 < (cap := float(text)) <= 1e9:
            return cap
    raise ValueError(f"expected an amount above 0 and at most 1e9, with no currency sign, got {text!r}")


def _parse_tolerance(text: str) -> tuple[str, float | None]:
    name, _, amount = text.partition("=")
    if name not in _DEFAULT_TOLERANCES:
        raise ValueError(
            f"expected METRIC=PERCENT or METRIC=off, where METRIC is one of "
            f"{', '.join(_DEFAULT_TOLERANCES)}; got {text!r}"
        )
    return name, None if amount == "off" else parse_percentage(amount) / 100


def add_guard_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add --stages, --tolerate and --no-guard to a command."""
    defaults = ", ".join(f"{name}={100 * value:g}" for name, value in _DEFAULT_TOLERANCES.items())
    for option in (
        click.option("--no-guard", is_flag=True, help="Never roll this canary back automatically."),
        click.option(
            "--tolerate",
            type=_parse_tolerance,
            multiple=True,
            metavar="METRIC=PERCENT",
            help=f"The increase that the guard tolerates, or `off`. Default: {defaults}.",
        ),
        click.option(
            "--stages",
            type=parse_stages,
            metavar="shadow,5:10m,25,100",
            help="Shares to advance through on a safe verdict, each with a minimum duration (default 5m). "
            "The first may be shadow.",
        ),
    ):
        function = option(function)
    return function


def add_shadow_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add --shadow and --shadow-cap to a command."""
    percent = click.option(
        "--shadow",
        "shadow_percent",
        type=_parse_shadow_percent,
        metavar="PERCENT",
        help="Compare answers on this share of the requests that change model. Callers get stable's.",
    )
    cap = click.option(
        "--shadow-cap",
        type=_parse_shadow_cap,
        metavar="AMOUNT",
        help="The most that the shadow run may spend. Default: twice its estimated cost.",
    )
    return percent(cap(function))


def add_wait_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add --wait and --timeout to a command."""
    timeout = click.option(
        "--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Stop waiting, with status 3."
    )
    wait = click.option(
        "--wait", is_flag=True, help="Wait for the guard's verdict. Exits with 1 on a rollback."
    )
    return wait(timeout(function))


def describe_guard(settings: dict[str, Any]) -> str:
    """Summarize the API's guard settings in one line."""
    if not settings["enabled"]:
        return "The guard is off."
    limits = (
        f"{name} +{100 * tolerance:g}{'%' if name == 'cost' else ' pt'}"
        for name, tolerance in settings["tolerances"].items()
        if tolerance
    )
    stages = ", ".join(f"{stage['percent']:g}%" for stage in settings["stages"])
    return f"The guard rolls back past: {', '.join(limits)}." + (f" Stages: {stages}." if stages else "")


class RolloutPoller:
    """Polls the API until a proposal or a canary is decided, retrying through server restarts.

    After `timeout_s`, a wait raises ApiError with the exit code EXIT_TIMED_OUT.
    """

    def __init__(self, client: ApiClient, timeout_s: float | None, as_json: bool) -> None:
        self._client, self._as_json = client, as_json
        self._deadline = None if timeout_s is None else time.monotonic() + timeout_s

    def wait_for_approval(self, proposal_id: int) -> dict[str, Any]:
        """Return the proposal once it is approved. Raises GearplaneError if it is closed or outdated."""

        def is_outdated(proposal: dict[str, Any]) -> bool:
            return bool(proposal["base"] != (self._client.get()["stable"] or {}).get("number", 0))

        path = f"/proposals/{proposal_id}"
        self._poll_until(path, lambda resource: resource["state"] != "open" or is_outdated(resource))
        proposal: dict[str, Any] = self._client.get(path)  # refetch: approval changes the live version too
        if proposal["state"] == "open":
            raise GearplaneError("Another version has gone live, so the proposal cannot be approved.")
        if proposal["state"] != "approved":
            raise GearplaneError(f"{proposal['decided_by']} closed the proposal. {proposal['remark']}")
        return proposal

    def wait_for_verdict(self, version: int) -> None:
        """Wait until the canary is promoted, or is safe with no stage left, and print the result.

        Exits with EXIT_ROLLED_BACK if it is rolled back, or is judged worse while the guard is disabled.
        Exits with EXIT_TIMED_OUT if the guard cannot get the evidence that it needs.
        """
        rollout = self._poll_until(f"/rollouts/{version}", _is_decided, _format_progress)
        if self._as_json:
            output.print_json(rollout)
        elif ending_release := rollout["ended_by"]:
            action = "promoted" if rollout["state"] == "promoted" else "rolled back"
            author, reason = ending_release["author"], ending_release["reason"]
            outcome = (
                f"The shadow run of version {version} was ended"
                if ending_release.get("ended_shadow")
                else f"Version {version} was {action}"
            )
            output.print_line(f"{outcome} by {author}. {reason}".rstrip())
        else:
            judgement = rollout["judgement"]
            state = (
                "waits for a person"
                if judgement.get("needs_manual_promotion")
                else f"is {judgement['verdict']}"
            )
            output.print_line(f"Version {version} {state}. {judgement['reason']}")
        if rollout["stage"].get("shadow") and not self._as_json:
            print_shadow_report(rollout["shadow"])
        if rollout["state"] == "rolled_back" or (
            rollout["state"] == "running" and rollout["judgement"]["verdict"] == "worse"
        ):
            raise SystemExit(EXIT_ROLLED_BACK)
        if rollout["state"] == "running" and rollout["judgement"]["verdict"] != "safe":
            raise SystemExit(EXIT_TIMED_OUT)

    def _poll_until(
        self,
        path: str,
        is_done: Callable[[dict[str, Any]], bool],
        format_progress: Callable[[dict[str, Any]], str] = lambda _: "",
    ) -> dict[str, Any]:
        last_response_at, progress = time.monotonic(), ""
        try:
            while True:
                try:
                    resource: dict[str, Any] = self._client.get(path)
                    if is_done(resource):
                        return resource
                    last_response_at = time.monotonic()
                    _print_status_line(progress := format_progress(resource))
                except GearplaneError as error:
                    is_client_error = isinstance(error, ApiError) and error.status < 500
                    if is_client_error or time.monotonic() - last_response_at > _SERVER_OUTAGE_TIMEOUT_S:
                        raise
                if self._deadline is not None and time.monotonic() >= self._deadline:
                    message = "Timed out waiting for a decision. The proposal or canary is unchanged."
                    message += f"\n{progress}" if progress else ""
                    raise ApiError({"code": "timed_out", "message": message}, exit_code=EXIT_TIMED_OUT)
                time.sleep(_POLL_INTERVAL_S)
        finally:
            _print_status_line("")


def _print_status_line(text: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", nl=False, err=True)


def _format_progress(rollout: dict[str, Any]) -> str:
    judgement = rollout["judgement"]
    if rollout["stage"].get("shadow"):
        return f"Waiting in shadow: {judgement['reason']}"
    requests = judgement["scopes"][0]["canary_requests"]
    state = f"{requests:,} canary requests, {judgement['verdict']}" if requests else "no calls reported yet"
    return f"Waiting at {rollout['stage']['canary_percent']:g}%: {state}"


def _is_decided(rollout: dict[str, Any]) -> bool:
    if rollout["state"] != "running":
        return True
    verdict = rollout["judgement"]["verdict"]
    if verdict == "worse":
        settings = rollout["settings"]
        return not settings["enabled"] or bool(
            rollout["stage"].get("shadow") and not settings["tolerances"]["quality"]
        )
    if rollout["judgement"].get("needs_manual_promotion"):
        return True
    return verdict == "safe" and rollout["may_advance_at"] is None
