"""The `gearplane train` command."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import click
from rich.console import Console
from rich.progress import track

from control_plane.cli import output
from control_plane.cli.client import report_errors
from control_plane.cli.config_file import CONFIG_FILE, report_problems
from control_plane.common.config_patch import patch_document
from control_plane.common.text_format import format_list, format_names
from control_plane.training.outcomes import OutcomeReader
from control_plane.training.report import TABLE_HEADER, build_rows, describe_result, render_report
from control_plane.training.trainer import train_scorer
from runtime_agent.errors import GearplaneError
from runtime_agent.rules import RuleSet, load_config
from runtime_agent.rules.document import MAX_TEXT_BYTES, decode_source, parse_document
from runtime_agent.rules.gear_settings import GearSettings
from runtime_agent.rules.ruleset import DEFAULT_RULE
from runtime_agent.rules.schema import format_suggestion, quote_value
from runtime_agent.rules.scorer import SCORE_DECIMALS

DEFAULT_MIN_QUALITY = 95
_SHARE_TOLERANCE = 0.02
_NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def _check_percent(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        if 1 <= (percent := float(text.strip().removesuffix("%"))) <= 100:
            return percent
    except ValueError:
        pass
    raise click.BadParameter(f"must be a percentage from 1 to 100, such as 30, got {text}")


@click.command("train")
@click.argument("file", type=CONFIG_FILE)
@click.option("--route", "route_name", required=True, metavar="NAME", help="A route that has gears.")
@click.option(
    "--data",
    "data_paths",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    required=True,
    multiple=True,
    metavar="OUTCOMES",
    help="Pairs from eval or a shadow run, or rows of prompt, fast and slow. May be repeated.",
)
@click.option("--output", "output_path", type=_NEW_FILE, required=True, help="The config to write.")
@click.option("--slow-share", callback=_check_percent, metavar="PERCENT", help="The requests to send slow.")
@click.option(
    "--min-quality",
    callback=_check_percent,
    metavar="PERCENT",
    help=f"The part of the slow model's quality to keep. Default: {DEFAULT_MIN_QUALITY}.",
)
@click.option("--report", "report_path", type=_NEW_FILE, help="Default: OUTPUT.train.html.")
@output.json_option
def train(
    file: BinaryIO,
    route_name: str,
    data_paths: tuple[Path, ...],
    output_path: Path,
    slow_share: float | None,
    min_quality: float | None,
    report_path: Path | None,
    as_json: bool,
) -> None:
    """Fit the scorer of a route in the config FILE to your own outcomes, and set its thresholds.

    Rows are JSON Lines, CSV or YAML, plain or gzipped. `fast` and `slow` are each model's quality: a number
    from 0 up, or true or false. In a pair, an answer scores 1 unless it lost or was wrong. Only completed
    pairs of the route's two models count, and only the route's own if it has any.

    It needs 50 distinct prompts, 10 of them with another outcome than the rest, and a slow model that is
    better on average. Its figures come from held-out rows, and repeats of a prompt stay on one side. Rows
    with no token counts use `assumed_output_tokens`.

    It keeps the file's comments and sets `scorer`, one line of up to 30 KB with hashes of the words and word
    pairs that at least 5 prompts share. It sets `high` and `low` adjacent and `hold_s` to 0, so that
    hysteresis cannot change the share. A trained score is a percentile: 0.7 sends about 30% slow.
    """
    if slow_share and min_quality:
        raise click.UsageError("--slow-share cannot be used with --min-quality")
    report_path = report_path or output_path.with_suffix(".train.html")
    _check_paths(Path(file.name), data_paths, output_path, report_path)
    with report_errors(as_json):
        content = file.read(MAX_TEXT_BYTES + 1)
        with report_problems(file, as_json):
            text, config = decode_source(content), load_config(content)
        gears = _find_gears(config.rules, route_name)
        reader = OutcomeReader(config.rules, route_name, gears)
        outcomes = [outcome for path in data_paths for outcome in reader.read_outcomes(path)]
        if skipped := [f"{count:,} {reason}" for reason, count in (+reader.skipped_counts).items()]:
            output.print_line(f"Rows left out: {format_list(skipped)}.", err=True)
        track_folds = partial(
            track,
            description="Training",
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        result = train_scorer(outcomes, track_folds)
        target_share = (
            slow_share / 100
            if slow_share
            else result.curve.find_share((min_quality or DEFAULT_MIN_QUALITY) / 100)
        )
        high, share = result.choose_threshold(target_share, is_minimum=not slow_share)
        # No score lies between the thresholds and nothing is held, or hysteresis would change the share.
        fields = {"high": high, "low": round(high - 10**-SCORE_DECIMALS, SCORE_DECIMALS), "hold_s": 0}
        updated_text = _update_gears(text, route_name, fields | {"scorer": result.scorer_line})
        notes, currency = list(_iter_notes(gears, target_share, share)), config.rules.currency
        _write_file(report_path, render_report(f"Gears of {route_name}", result, share, currency, notes))
        _write_file(output_path, updated_text.replace("\n", "\r\n" if b"\r\n" in content else "\n").encode())
    point = result.curve.get_point(share)
    if as_json:
        names = ("row_count", "prompt_count", "apgr", "shipped_apgr", "is_better")
        figures = {name: getattr(result, name) for name in names} | asdict(point) | fields
        output.print_json(figures | {"notes": notes, "output": str(output_path), "report": str(report_path)})
        return
    output.print_line(f"{result.row_count:,} rows, {result.prompt_count:,} distinct prompts")
    output.print_line()
    for line in (*output.render_table([list(TABLE_HEADER), *build_rows(result, share, currency)], 0), ""):
        output.print_line(line)
    for line in describe_result(result):
        output.print_line(line, None if result.is_better else "yellow")
    for line in notes:
        output.print_line(line)
    output.print_line(
        f"Wrote {output_path}: high {fields['high']}, low {fields['low']} and hold_s 0 send about "
        f"{share:.0%} slow, for {point.quality:.1%} of the slow model's quality. Report: {report_path}"
    )


def _check_paths(
    config_path: Path, data_paths: tuple[Path, ...], output_path: Path, report_path: Path
) -> None:
    for option, path, others in (
        ("--output", output_path, data_paths),
        ("--report", report_path, (*data_paths, config_path, output_path)),
    ):
        if path.resolve() in {other.resolve() for other in others}:
            raise click.UsageError(f"{option} would overwrite {path}; give it another name")
        if not path.parent.is_dir():
            raise click.UsageError(f"the directory of {option} does not exist: {path.parent}")


def _find_gears(rules: RuleSet, route_name: str) -> GearSettings:
    routes = {route.name: route for route in rules.routes}
    if route_name not in routes:
        hint = format_suggestion(route_name, routes) or f"; it has {format_names(routes)}"
        raise GearplaneError(f"the config has no route {quote_value(route_name)}{hint}")
    gears = routes[route_name].gears
    if gears is None or gears.fast == gears.slow:
        raise GearplaneError(
            f"the route {quote_value(route_name)} needs gears with two models, such as "
            "gears: {fast: small, slow: large}"
        )
    return gears


def _update_gears(text: str, route_name: str, fields: dict[str, Any]) -> str:
    """Return `text` with `fields` set in the route's gears."""
    data = json.loads(json.dumps(parse_document(text)))  # a copy in which no YAML alias shares a value
    routes = {route["name"]: route for route in data.get("routes", ())} | {DEFAULT_RULE: data.get("default")}
    routes[route_name]["gears"] |= fields
    try:
        updated_text = patch_document(text, data)
    except ValueError as error:
        raise GearplaneError(f"cannot write the scorer: {error}") from None
    load_config(updated_text)  # it may now exceed a size limit
    return updated_text


def _iter_notes(gears: GearSettings, target_share: float, share: float) -> Iterator[str]:
    if not target_share:
        yield "The fast model alone reaches that quality."
    if abs(share - target_share) > _SHARE_TOLERANCE:
        yield f"No threshold sends {target_share:.0%} slow, because many rows have the same score."
    if gears.scorer_id is None:
        yield "The route's complexity and weights now apply only with no text, or with a caller's complexity."
    if gears.pin:
        yield "Pinned intents keep their gears, and are not part of these figures."


def _write_file(path: Path, content: bytes) -> None:
    try:
        with click.open_file(path, "wb", atomic=True) as file:
            file.write(content)
    except OSError as error:
        raise GearplaneError(f"cannot write {path}: {error.strerror}") from None
