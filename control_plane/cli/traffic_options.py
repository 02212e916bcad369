"""The options and the progress display of the commands that read a traffic file."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from control_plane.analysis.replay.line_source import LineSource

TRAFFIC_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
_LOGGED_PROGRESS_INTERVAL = 250_000


def _parse_column_mapping(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in values]
    columns = {feature.strip(): name for feature, _separator, name in pairs}
    if not all(columns.values()):
        raise click.BadParameter(
            f"expected FEATURE=NAME, such as input_tokens=PromptTokens, got {list(values)}"
        )
    if len(columns) < len(pairs):
        raise click.BadParameter(f"each feature can be mapped only once, got {list(values)}")
    return columns


column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_parse_column_mapping,
    metavar="FEATURE=PATH",
    help="Read a feature from another column, or a path into JSON. Repeat it for each.",
)
tokens_option = click.option(
    "--tokens",
    "token_scope",
    type=click.Choice(["total", "per-request"]),
    help="Whether a row's token counts are the total over its weight, or those of each request.",
)
cache_option = click.option(
    "--cache",
    "cache_scope",
    type=click.Choice(["included", "separate"]),
    help="Whether input_tokens includes the cached tokens. Default: included, unless they exceed it.",
)


@contextmanager
def show_progress(
    source: LineSource, label: str, *, is_logged: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the row count. With `is_logged`, it also prints lines to a non-terminal."""
    if not sys.stderr.isatty():

        def log_progress(row_count: int) -> None:
            if is_logged and row_count and row_count % _LOGGED_PROGRESS_INTERVAL == 0:
                click.echo(f"{label}: {row_count:,} rows", err=True)

        yield log_progress
        return
    size = source.path.stat().st_size if source.is_rereadable else None
    columns = TextColumn(label), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[rows]:,} rows")
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(label, total=size, rows=0)
        yield lambda rows: display.update(task, completed=source.bytes_read or size or 0, rows=rows)
