"""The `gearplane profile` command."""

from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import click

from control_plane.analysis.profile.pool import load_pool
from control_plane.analysis.profile.report import MAX_SHOWN_GROUPS, aggregate_traffic, build_profile
from control_plane.analysis.profile.starter import build_starter
from control_plane.analysis.profile.suggestions import suggest_columns, suggest_separate_cache
from control_plane.analysis.replay.token_conventions import CacheScope, TokenScope
from control_plane.analysis.replay.traffic_file import NoKnownColumnError, TrafficError, TrafficFile
from control_plane.cli import output, profile_text
from control_plane.cli.client import report_errors
from control_plane.cli.config_file import CONFIG_FILE, report_problems
from control_plane.cli.traffic_options import (
    TRAFFIC_FILE,
    cache_option,
    column_option,
    show_progress,
    tokens_option,
)
from control_plane.common.errors import InvalidInputError
from runtime_agent.errors import GearplaneError
from runtime_agent.rules.document import MAX_TEXT_BYTES


@click.command()
@click.argument("log", type=TRAFFIC_FILE)
@column_option
@tokens_option
@cache_option
@click.option(
    "--models",
    "pool_file",
    type=CONFIG_FILE,
    metavar="FILE",
    help="A config, or a file with only `models`. Prices the log, and derives a starter config.",
)
@click.option(
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the starter config to this file. It needs --models.",
)
@click.option("--force", is_flag=True, help="Overwrite the --output file if it exists.")
@output.json_option
def profile(
    log: Path,
    columns: dict[str, str],
    token_scope: TokenScope | None,
    cache_scope: CacheScope | None,
    pool_file: BinaryIO | None,
    output_path: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Describe a log's traffic by intent, and suggest a config.

    LOG is CSV or JSON Lines, and may be gzipped. With -, standard input is read.

    It takes the fields of `gearplane replay`, and `model`, `cost`, and `latency_ms` or `latency_s`. For other
    names it suggests `--column` options from the first 300 lines, and applies none. A file with cached tokens
    may be read twice, unless you pass `--cache`.

    A request's cost is the log's `cost`, in the pool's currency or US dollars; else its model's price in the
    pool; else the list price, which needs the server extra. Requests with no intent are grouped by input size
    and tool use.

    The table has the 30 largest intents, and `--json` all of them. Percentiles are within 1%. Past about
    1,000 intents the rarest are merged into `(other)`: totals stay exact, but an intent's count may be too
    low. A log of under 100 rows gets a warning, and a starter needs 20 rows with input sizes.
    """
    if output_path and not pool_file:
        raise click.UsageError("--output needs --models, the pool that the starter config uses")
    pool = starter = None
    if pool_file:
        with report_problems(pool_file, as_json):
            pool = load_pool(pool_file.read(MAX_TEXT_BYTES + 1))
    with report_errors(as_json):
        if output_path:
            _check_output_path(output_path, log, force)
        traffic = TrafficFile(
            log, columns, token_scope=token_scope, cache_scope=cache_scope, reads_outcomes=True
        )
        try:
            with show_progress(traffic.source, "Profiling", is_logged=True) as progress:
                totals = aggregate_traffic(traffic, pool, progress)
        except NoKnownColumnError as error:
            raise TrafficError("\n".join((str(error), *_render_suggestions(traffic, cache_scope)))) from None
        result = build_profile(totals, traffic.notes, None if as_json else MAX_SHOWN_GROUPS)
        starter_error = None
        try:
            starter = build_starter(totals, pool, result.total) if pool else None
        except InvalidInputError as error:
            if output_path:
                raise GearplaneError(
                    "\n".join((str(error), *_render_suggestions(traffic, cache_scope)))
                ) from None
            starter_error = str(error)
        if starter and output_path:
            _write_starter(output_path, starter.text, force)
    if starter_error:
        output.print_warning(starter_error)
    if as_json:
        suggestions = suggest_columns(traffic.preview, traffic.get_read_columns())
        output.print_json(
            asdict(result)
            | {
                "columns": traffic.get_read_columns(),
                "suggestions": list(map(asdict, suggestions)),
                "starter": asdict(starter) if starter else None,
            }
        )
        return
    lines = profile_text.render_profile(result) + _render_suggestions(traffic, cache_scope)
    if starter:
        lines += profile_text.render_starter(starter, result.currency, output_path)
    output.print_line("\n".join(lines))


def _render_suggestions(traffic: TrafficFile, cache_scope: CacheScope | None) -> list[str]:
    read_columns = traffic.get_read_columns()
    suggestions = suggest_columns(traffic.preview, read_columns)
    has_separate_cache = cache_scope is None and suggest_separate_cache(suggestions, read_columns)
    return profile_text.render_suggestions(suggestions, has_separate_cache)


def _check_output_path(path: Path, log: Path, force: bool) -> None:
    """Fail before the log is read, because a pipe cannot be read again."""
    if not path.parent.is_dir():
        raise GearplaneError(f"cannot write {path}: the directory {path.parent} does not exist")
    if path.exists() and log.exists() and path.samefile(log):
        raise GearplaneError(f"--output {path} is the log itself")
    if path.exists() and not force:
        raise GearplaneError(f"{path} exists; choose another --output, or overwrite it with --force")


def _write_starter(path: Path, text: str, force: bool) -> None:
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise GearplaneError(f"cannot write {path}: {error.strerror}") from None
