"""The `gearplane plan` command."""

import math
from collections.abc import Iterator
from typing import Any, BinaryIO, Literal, NamedTuple

import click

from control_plane.cli import output
from control_plane.cli.client import ApiClient, server_command
from control_plane.cli.config_file import CONFIG_FILE
from control_plane.cli.plan_report import (
    PlanSection,
    build_agents_section,
    build_review_sections,
    print_sections,
)
from control_plane.cli.rollouts import parse_percentage
from runtime_agent.errors import GearplaneError
from runtime_agent.rules.document import MAX_TEXT_BYTES, decode_source


class _CheckResult(NamedTuple):
    name: str
    result: Literal["passed", "failed", "skipped"]
    message: str


def _parse_cost_limit(text: str) -> float:
    if not 0 <= (percent := parse_percentage(text)) < math.inf:
        raise ValueError(f"expected a finite percentage >= 0, got {text!r}")
    return percent


@server_command
@click.argument("file", type=CONFIG_FILE)
@click.option("--strict", is_flag=True, help="Fail on any warning of lint, review or replay.")
@click.option(
    "--max-cost-increase",
    type=_parse_cost_limit,
    metavar="PERCENT",
    help="Fail if the replayed cost rises by more than this.",
)
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown, for a pull request.")
def plan(
    client: ApiClient,
    file: BinaryIO,
    strict: bool,
    max_cost_increase: float | None,
    as_markdown: bool,
    as_json: bool,
) -> None:
    """Show what publishing FILE would do: the change, lint, replayed cost and affected agents.

    It changes nothing, and exits with 1 if FILE is invalid or a check fails.

    `--strict` ignores lint's notes. `--max-cost-increase` replaces its cost warnings, also fails if a model
    with traffic has no price, and is skipped with no reported traffic. `--markdown` puts text from configs
    and agents in code blocks, so it cannot mention or link. `--json` prints `passed`, `checks`, `review` and
    `fleet`.
    """
    if as_markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    try:
        review = client.post("/review", config=decode_source(file.read(MAX_TEXT_BYTES + 1)))
        fleet, release = client.get("/fleet"), client.get()["release"] or {}
    except GearplaneError as error:
        if as_markdown:  # otherwise the pipeline would post an empty comment
            _print_heading(client.namespace, "failed", as_markdown)
            print_sections([PlanSection("Error", str(error).splitlines())], as_markdown=True)
        raise
    checks = []
    if strict:
        checks.append(_check_warnings(review, has_cost_limit=max_cost_increase is not None))
    if max_cost_increase is not None:
        checks.append(_check_cost(review, max_cost_increase))
    has_passed = all(check.result != "failed" for check in checks)
    if as_json:
        results = [check._asdict() for check in checks]
        output.print_json({"passed": has_passed, "checks": results, "review": review, "fleet": fleet})
    else:
        _print_heading(client.namespace, "passed" if has_passed else "failed", as_markdown)
        output.print_line(" ".join(_describe_outcome(review, release)))
        sections = list(build_review_sections(review))
        if not review["unchanged"]:
            sections.append(build_agents_section(fleet))
        sections.append(
            PlanSection("Checks", [f"{result}: --{name}: {text}" for name, result, text in checks])
        )
        print_sections(sections, as_markdown=as_markdown)
    raise SystemExit(0 if has_passed else 1)


def _print_heading(namespace: str, result: str, as_markdown: bool) -> None:
    if as_markdown:
        output.print_line(f"### Gearplane plan for `{namespace}`: {result}\n")
    else:
        output.print_line(f"Plan for {namespace}: {result}", "green" if result == "passed" else "red")


def _describe_outcome(review: dict[str, Any], release: dict[str, Any]) -> Iterator[str]:
    if review["live"] is None:
        yield "This would be the first version."
    elif review["unchanged"]:
        yield f"No change: version {review['live']['number']} has the same config."
        return
    else:
        yield f"Compared with version {review['live']['number']}."
    if release.get("canary_version"):
        kind = "shadow" if release.get("shadow") else "canary"
        yield f"A {kind} is running, and must end before this can be published."
    if review["needs_approval"]:
        yield "Publishing needs a second person's approval."


def _check_warnings(review: dict[str, Any], *, has_cost_limit: bool) -> _CheckResult:
    """Count the warnings. With `has_cost_limit`, that limit replaces the replay's fixed cost thresholds."""
    counts = {
        "lint": sum(finding["level"] == "warning" for finding in review["lint"]),
        "review": len(review["warnings"]),
    }
    if (replay := review["replay"]) and not review["unchanged"]:
        ignored = replay.get("cost_warnings", ()) if has_cost_limit else ()
        counts["replay"] = sum(warning not in ignored for warning in replay["warnings"])
    if summary := ", ".join(f"{count:,} from {source}" for source, count in counts.items() if count):
        return _CheckResult("strict", "failed", f"warnings: {summary}")
    return _CheckResult("strict", "passed", "no warning fails it")


def _check_cost(review: dict[str, Any], max_percent: float) -> _CheckResult:
    name, replay = "max-cost-increase", review["replay"]
    if review["unchanged"]:
        return _CheckResult(name, "passed", "the config is unchanged")
    if not (replay and replay["before"]):
        return _CheckResult(name, "skipped", "there is no live version with reported traffic to compare")
    before, after = (replay[version]["total"]["cost"] for version in ("before", "after"))
    if after == 0:
        return _CheckResult(name, "passed", "the replayed cost is 0")
    if before is None or after is None:
        return _CheckResult(name, "failed", "the cost is unknown; give a price to each model with traffic")
    if before == 0:
        return _CheckResult(name, "failed", "the cost rises from 0")
    percent = round(100 * (after / before - 1), 6)
    message = f"the cost changes by {percent:+,.2f}%, and the limit is +{max_percent:g}%"
    return _CheckResult(name, "failed" if percent > max_percent else "passed", message)
