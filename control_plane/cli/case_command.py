"""The `gearplane test` command, which needs no server."""

from typing import BinaryIO

import click

from control_plane.cli import output
from control_plane.cli.config_file import CONFIG_FILE, read_config, report_problems
from control_plane.cli.routing_cases import find_failures, parse_cases
from runtime_agent.routing import Arm
from runtime_agent.rules.document import MAX_TEXT_BYTES


@click.command("test")
@click.argument("file", type=CONFIG_FILE)
@click.option(
    "--cases",
    "cases_file",
    type=CONFIG_FILE,
    required=True,
    metavar="CASES",
    help="A YAML or JSON list of cases, each with `features` or `request`, and `expect`.",
)
@output.json_option
def test(file: BinaryIO, cases_file: BinaryIO, as_json: bool) -> None:
    """Assert which rule or model each example request gets, offline. Exits with 1 if a case fails.

    A case has an optional `name`, `features` (the arguments of `Agent.route`) or a chat, Responses or
    Messages `request`, and `expect`. A file holds up to 1,000 cases.

    `expect` takes `rule` (a route or `default`), `model` (the first), `chain` (every model, in order), `gear`
    and `refused: true`. Any other refusal fails the case. With a split, `model` and `chain` need a `key`.
    """
    arm = Arm(read_config(file, as_json).config.rules)
    with report_problems(cases_file, as_json):
        cases = parse_cases(cases_file.read(MAX_TEXT_BYTES + 1))
    results = [(case, list(find_failures(arm, case))) for case in cases]
    failed_count = sum(bool(failures) for _, failures in results)
    if as_json:
        items = [{"name": case.name, "line": case.line, "failures": failures} for case, failures in results]
        output.print_json({"passed": not failed_count, "cases": items})
    else:
        for case, failures in results:
            for failure in failures:
                output.print_line(f"{cases_file.name}: line {case.line}: {case.name}: {failure}", "red")
        output.print_line(
            f"{len(cases) - failed_count:,} passed, {failed_count:,} failed.",
            "red" if failed_count else "green",
        )
    raise SystemExit(1 if failed_count else 0)
