"""The sections of a plan, and their rendering as text and as Markdown."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import click
import msgspec

from control_plane.analysis.lint.findings import Finding
from control_plane.analysis.replay.engine import ReplayResult
from control_plane.cli import output
from control_plane.cli.replay_text import render_replay

# With seven sections, the Markdown stays below GitHub's limit of 65,536 characters for a comment.
_MAX_SECTION_LENGTH = 8500
_MAX_LINE_LENGTH = 1000
_MAX_FENCE_LENGTH = 200  # cmark-gfm counts at most 255 backticks in a fence
SHADOW_HINT = "Use --stages shadow,5,25,100."
_DIFF_MARKERS = {"added": "+", "removed": "-"}


class PlanSection(NamedTuple):
    """A titled block of lines. `lines` may contain users' text, and `title` must not."""

    title: str
    lines: list[str]
    syntax: str = "text"


def build_review_sections(review: dict[str, Any]) -> Iterator[PlanSection]:
    """Yield the changes, warnings, lint findings and replay of the API's `review`."""
    changes = [f"{_DIFF_MARKERS.get(item['kind'], '~')} {item['sentence']}" for item in review["changes"]]
    yield PlanSection("Changes", changes, "diff")
    yield PlanSection("Warnings", review["warnings"])
    findings = (Finding(**fields) for fields in review["lint"])
    yield PlanSection("Lint", [f"{finding.level}: {finding}" for finding in findings])
    if not review["unchanged"]:
        text = "No agent has reported traffic, so cost was not measured."
        if review["replay"]:
            text = click.unstyle(render_replay(msgspec.convert(review["replay"], ReplayResult)))
        if review.get("forecast"):
            text += f"\n{review['forecast']['summary']}"
        yield PlanSection("Replayed on recent traffic", text.splitlines())
    if shadow := review.get("shadow"):
        yield PlanSection("Quality", [shadow["advice"], SHADOW_HINT, shadow["summary"], *shadow["warnings"]])


def build_agents_section(fleet: dict[str, Any]) -> PlanSection:
    """Return the number of reporting instances in the API's `fleet`, by service and by state."""
    counts: dict[str, Counter[str]] = {}
    for instance in fleet["instances"]:
        if instance["state"] != "silent":
            counts.setdefault(instance["service"], Counter())[instance["state"]] += 1
    lines = []
    for service, states in sorted(counts.items()):
        details = ", ".join(f"{count:,} {state}" for state, count in states.items() if state != "applied")
        lines.append(f"{service}: {states.total():,}" + (f" ({details})" if details else ""))
    if unlisted_count := fleet["reporting"] - sum(states.total() for states in counts.values()):
        lines.append(f"and {unlisted_count:,} more instances")
    return PlanSection(f"Affected agents: {fleet['reporting']:,}", lines or ["No agent is reporting."])


def print_sections(sections: Iterable[PlanSection], *, as_markdown: bool = False) -> None:
    """Print each section that has lines.

    In Markdown, lines are in a fenced code block, where markup, HTML, links and mentions have no effect.
    """
    for title, lines, syntax in sections:
        lines = [line.replace("\n", " ") for line in lines]
        if lines and as_markdown:
            body = "\n".join(_truncate_lines(lines))
            longest_run = max(map(len, re.findall("`+", body)), default=0)
            fence = "`" * max(3, longest_run + 1)
            output.print_line(f"\n#### {title}\n\n{fence}{syntax}\n{body}\n{fence}")
        elif lines:
            output.print_line("\n".join([f"\n{title}", *(f"  {line}".rstrip() for line in lines)]))


def _truncate_lines(lines: list[str]) -> Iterator[str]:
    length = 0
    for index, line in enumerate(lines):
        line = re.sub(f"`{{{_MAX_FENCE_LENGTH},}}", "`…", line)
        line = line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]}…"
        if (length := length + len(line) + 1) > _MAX_SECTION_LENGTH:
            yield f"and {len(lines) - index:,} more lines; run `gearplane plan` without --markdown"
            return
        yield line
