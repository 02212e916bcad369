"""The `gearplane replay` command."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from control_plane.analysis.replay.engine import SAMPLE_ASSUMPTION, ReplayResult, replay_traffic
from control_plane.analysis.replay.token_conventions import CacheScope, TokenScope
from control_plane.analysis.replay.traffic_file import TrafficFile
from control_plane.analysis.replay.what_if import WhatIfReport, build_what_if_report
from control_plane.cli import output
from control_plane.cli.client import ApiClient, namespace_option, report_errors
from control_plane.cli.config_file import CONFIG_FILE, fetch_live_config, read_config
from control_plane.cli.replay_text import render_replay, render_what_if
from control_plane.cli.traffic_options import (
    TRAFFIC_FILE,
    cache_option,
    column_option,
    show_progress,
    tokens_option,
)
from runtime_agent.errors import GearplaneError


@click.command()
@click.argument("file", type=CONFIG_FILE)
@click.option(
    "--traffic",
    type=TRAFFIC_FILE,
    metavar="LOG",
    help="A decision log, or CSV. Default: the server's sample.",
)
@click.option(
    "--against",
    type=CONFIG_FILE,
    help="The config to compare with. Default: the live one, if GEARPLANE_URL is set.",
)
@column_option
@tokens_option
@cache_option
@click.option("--intent", help="Give every request this intent.")
@click.option("--what-if", "is_what_if", is_flag=True, help="Show each rule's cost on other models instead.")
@namespace_option
@output.json_option
def replay(
    file: BinaryIO,
    traffic: Path | None,
    against: BinaryIO | None,
    columns: dict[str, str],
    token_scope: TokenScope | None,
    cache_scope: CacheScope | None,
    intent: str | None,
    is_what_if: bool,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Show what a config would do with recorded traffic, and what it would cost.

    It warns if the total cost rises by over 10% or a rule's by over 25%, requests become refused or
    unmatched, a price is unknown, routes match on a label or size that no request has, or an intent misses a
    route only by letter case, outer spaces, a trailing period or Unicode form. `--what-if` takes no
    `--against`.

    LOG is a decision log, other JSON Lines or CSV, in UTF-8, plain or gzipped, or - for standard input. Its
    fields, all optional, are the request features except `task_id`; `input_tokens`, `cached_tokens`,
    `cache_write_tokens` and `output_tokens`; and `weight`, the number of requests that a row stands for.
    `labels` is an object in JSON and `plan=trial,region=eu` in CSV, or a column such as `labels.plan`.

    CSV may be separated by commas, semicolons, tabs or bars, and may have a title line. Its cells lose their
    outer spaces. Except in a decision log, names may have any letter case, and spaces for underscores. An
    empty cell or `null` is absent. Empty rows, other columns, a last row of totals and torn lines are
    skipped. Invalid JSON, or an ambiguous number such as `1.200` tokens, is an error.

    A `--column` PATH such as `response.usage.prompt_tokens`, `calls[0].tokens` or `calls.-1.tokens` also
    reads JSON inside a cell or a string. Keys match exactly. A key may have dots; if a nested field has the
    same path, write `attributes["app.task"]`. For `tools_count`, a list gives its length. A path that no row
    has is an error. `--column weight=NAME` needs `--tokens`, since usage exports usually hold totals.
    """
    if is_what_if and against:
        raise click.UsageError("--what-if analyzes one config, so it cannot be used with --against")
    text, draft = read_config(file, as_json)
    with report_errors(as_json):
        if traffic is None:
            if against or columns or intent or token_scope or cache_scope:
                raise click.UsageError("--against, --column, --tokens, --cache and --intent need --traffic")
            _replay_on_server(ApiClient(namespace), text, is_what_if, as_json)
            return
        live = None
        if against:
            live = read_config(against, as_json).config
        elif not is_what_if:
            live = fetch_live_config(namespace)
        routes = (*draft.rules.routes, *(live.rules.routes if live else ()))
        label_names = {name for route in routes for name in route.match.labels}
        samples = TrafficFile(traffic, columns, intent, label_names, token_scope, cache_scope)
        with show_progress(samples.source, "Replaying") as progress:
            result = (
                build_what_if_report(draft, samples, progress)
                if is_what_if
                else replay_traffic(draft, live, samples, progress)
            )
    _print_result(result, samples.notes, as_json)


def _print_result(result: ReplayResult | WhatIfReport, notes: list[str], as_json: bool) -> None:
    data: object
    if isinstance(result, WhatIfReport):
        for note in (*(f"Warning: {warning}" for warning in result.warnings), *notes):
            click.echo(note, err=True)
        data, text = list(map(asdict, result.rules)), render_what_if(result.rules, result.currency)
    else:
        result = replace(result, assumptions=(*result.assumptions, *notes))
        data, text = asdict(result), render_replay(result)
    if as_json:
        output.print_json(data)
    else:
        click.echo(text)


def _replay_on_server(client: ApiClient, text: str, is_what_if: bool, as_json: bool) -> None:
    path, field = ("/what-if", "what_if") if is_what_if else ("/review", "replay")
    if (result := client.post(path, config=text)[field]) is None:
        raise GearplaneError(
            f"no agent has reported traffic in {client.namespace}; give a file with --traffic"
        )
    if is_what_if:
        _print_result(msgspec.convert(result, WhatIfReport), [SAMPLE_ASSUMPTION], as_json)
    else:
        _print_result(msgspec.convert(result, ReplayResult), [], as_json)
