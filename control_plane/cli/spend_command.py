"""The `gearplane spend` command."""

from typing import Any

import click

from control_plane.cli import output
from control_plane.cli.client import ApiClient, server_command
from control_plane.common.spend_csv import format_spend_csv, get_row_name
from control_plane.common.text_format import format_cost


@server_command
@click.option("--month", metavar="YYYY-MM", help="A month in UTC.  [default: this one]")
@click.option(
    "--by",
    default="key",
    show_default=True,
    metavar="key|team|model|rule|label:NAME",
    help="What each row is.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def spend(client: ApiClient, month: str | None, by: str, as_csv: bool, as_json: bool) -> None:
    """Show a month's spend by key, team, model, rule or label.

    Calls with no issued key are `(no key)` and `(no team)`, or `null` in JSON. Calls to a model with no price
    are `unpriced_calls`, and add nothing to a cost or a budget. A failed or cancelled call counts at its
    reported tokens, or an estimate.

    A key's team and labels count as they were at the time of the call. A request's own label counts only if a
    route matches on it, and a value that the config lacks is `(other)`, since it may be personal data.
    Amounts are in the live config's currency, unconverted. In CSV, an apostrophe precedes text that a
    spreadsheet would evaluate.
    """
    if as_csv and as_json:
        raise click.UsageError("--csv and --json cannot be combined")
    report = client.get("/spend", month=month, by=by)
    label = by.partition(":")[2]
    if label and label not in report["labels"] and report["rows"]:
        known_labels = ", ".join(report["labels"]) or "none"
        output.print_warning(
            f"no spend in {report['month']} has the label {label!r}. Labels with spend: {known_labels}"
        )
    if as_json:
        output.print_json(report)
    elif as_csv:
        click.echo(format_spend_csv(report).encode(), nl=False)
    elif report["rows"]:
        _print_report(report, label or by)
    else:
        output.print_line(f"No calls were reported in {report['month']}.")


def _print_report(report: dict[str, Any], heading: str) -> None:
    def format_row(name: str, row: dict[str, Any]) -> list[str]:
        counts = (f"{row[field]:,}" for field in ("calls", "input_tokens", "output_tokens"))
        cost = None if row["unpriced_calls"] and not row["cost"] else row["cost"]
        return [name, *counts, str(format_cost(cost, report["currency"]))]

    rows = [
        [heading.upper(), "CALLS", "INPUT TOKENS", "OUTPUT TOKENS", "COST"],
        *(format_row(get_row_name(row["name"], report["by"]), row) for row in report["rows"]),
        format_row(f"Total for {report['month']}", report["total"]),
    ]
    for line in output.render_table(rows, text_columns=1):
        output.print_line(line)
    if count := report["total"]["unpriced_calls"]:
        output.print_warning(f"the cost omits calls to models with no price: {count:,}")
