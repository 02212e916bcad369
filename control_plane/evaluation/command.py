"""The `gearplane eval` command."""

import asyncio
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from control_plane.analysis.stats.metrics import DEFAULT_QUALITY_TOLERANCE
from control_plane.cli import output
from control_plane.cli.client import namespace_option, report_errors
from control_plane.cli.config_file import CONFIG_FILE, fetch_live_config, read_config
from control_plane.common.record_files import RecordError
from control_plane.common.text_format import format_cost, format_names
from control_plane.evaluation.cases import read_cases
from control_plane.evaluation.pair_files import ResumeFile, read_pairs, write_pairs
from control_plane.evaluation.plan import EvalPlan, JudgeModel, PlannedCase, plan_cases
from control_plane.evaluation.report import render_report
from control_plane.evaluation.runner import EvalRunner, EvalStoppedError
from control_plane.evaluation.summary import TABLE_HEADER, EvalSummary, summarize_pairs
from runtime_agent import settings
from runtime_agent.common.background import log
from runtime_agent.common.files import write_private_file
from runtime_agent.errors import GearplaneError
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.providers.endpoint import EndpointsByProvider
from runtime_agent.providers.source import ProviderSource
from runtime_agent.routing import Arm
from runtime_agent.rules.pool import find_strongest_model
from runtime_agent.rules.schema import format_suggestion, quote_value
from runtime_agent.shadow.model_calls import ModelCaller
from runtime_agent.shadow.pairs import Pair
from runtime_agent.transport.asynchronous import AsyncTransport

EXIT_CODES = {"pass": 0, "fail": 1, "no evidence": 3}
_INTERRUPTED_EXIT_CODE = 130
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@dataclass(frozen=True)
class _Options:
    file: BinaryIO | None
    cases_path: Path | None
    against: BinaryIO | None
    judge_name: str | None
    no_judge: bool
    providers: Path | None
    tolerance: float
    strict: bool
    concurrency: int
    max_cost: float | None
    report_path: Path | None
    dry_run: bool
    yes: bool
    namespace: str | None
    as_json: bool


def _check_report_path(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"the name must end in .html, got {path}")
    return path


@click.command("eval")
@click.argument("file", type=CONFIG_FILE, required=False)
@click.option("--cases", "cases_path", type=_FILE, metavar="CASES", help="JSON Lines, YAML, JSON or CSV.")
@click.option("--against", type=CONFIG_FILE, help="The config to compare with. Default: the live one.")
@click.option("--judge", "judge_name", metavar="MODEL", help="Default: the strongest model of --against.")
@click.option("--no-judge", is_flag=True, help="Use only the checks and the expected answers.")
@click.option(
    "--providers", type=_FILE, envvar="GEARPLANE_PROVIDERS", show_envvar=True, help="The providers file."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 100),
    default=100 * DEFAULT_QUALITY_TOLERANCE,
    show_default=True,
    metavar="POINTS",
    help="The net loss that still passes.",
)
@click.option("--strict", is_flag=True, help="Pass only if the upper bound of the net loss is tolerated too.")
@click.option(
    "--concurrency", type=click.IntRange(1, 256), default=8, show_default=True, help="Cases at once."
)
@click.option(
    "--max-cost", type=click.FloatRange(0), metavar="AMOUNT", help="Start no case after spending this."
)
@click.option(
    "--report",
    "report_path",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_check_report_path,
    help="Default: CASES.eval.html.",
)
@click.option(
    "--show", "pairs_path", type=_FILE, metavar="PAIRS", help="Report on saved pairs, and call nothing."
)
@click.option("--dry-run", is_flag=True, help="State the cost, and call nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before spending.")
@namespace_option
@output.json_option
def eval(pairs_path: Path | None, **values: Any) -> None:
    """Compare the answers of the config FILE with those of another, on a file of cases.

    Exits with 1 if FILE is worse, and with 3 if there is no evidence. An interrupted run resumes.

    Each config's first choice answers, with retries and no fallback. A case that both give the same model and
    settings is not run. The report and the pairs, in CASES.eval.jsonl, hold your prompts.

    A file holds up to 100,000 cases. Each has a `prompt` or `messages`, with an optional `system`, or a whole
    chat, Responses or Messages `request`. `intent`, `labels` and `features` select the route, `criteria`
    replaces the route's, and `name` is for the report. `expected` is text that a right answer contains as
    whole words in any letter case, a list of alternatives, or an object with any of `contains`, `equals`,
    `regex` and `tool`.

    It passes if the net loss is within `--tolerance` and no rule is clearly past it. `--strict` takes 200
    cases or more. It also exits with 1 on invalid input, after 20 failures of a model in a row, or when
    `--max-cost` is spent. There is no evidence if the judge or stable failed, no case reached a changed rule,
    or no pair had an expected answer or was judged.
    """
    options = _Options(**values)
    if options.judge_name and options.no_judge:
        raise click.UsageError("--judge cannot be used with --no-judge")
    with report_errors(options.as_json), _report_file_errors():
        if options.file and options.cases_path and not pairs_path:
            _evaluate_cases(options.file, options.cases_path, options)
        elif pairs_path and not (options.file or options.cases_path):
            _show_pairs(pairs_path, options)
        else:
            raise click.UsageError("give FILE and --cases CASES, or else --show PAIRS")


def _show_pairs(path: Path, options: _Options) -> None:
    if not (pairs := list(read_pairs(path))):
        raise RecordError(path, "the file has no pairs")
    summary = summarize_pairs(pairs, options.tolerance / 100, options.strict)
    _finish_run(path.name, summary, pairs, options.report_path or path.with_suffix(".html"), options.as_json)


def _evaluate_cases(file: BinaryIO, cases_path: Path, options: _Options) -> None:
    draft, stable = Arm(read_config(file, options.as_json).config.rules), _load_stable_arm(options)
    cases, unread_names = read_cases(cases_path)
    if unread_names:
        output.print_line(f"Fields that were not read: {format_names(unread_names)}.", err=True)
    judge = None if options.no_judge else _find_judge(options.judge_name, stable, draft)
    plan = plan_cases(cases, stable, draft, judge)
    gap = (
        f"No case tests the change of model on {format_names(plan.untested_rules)}."
        if plan.untested_rules
        else ""
    )
    if not plan.cases:
        verdict = "no evidence" if gap else "pass"
        reason = f"Both configs give all {len(cases):,} cases the same model and settings. {gap}".strip()
        if options.as_json:
            output.print_json({"verdict": verdict, "reason": reason})
        else:
            output.print_line(f"{verdict.capitalize()}. {reason}")
        raise SystemExit(EXIT_CODES[verdict])
    report_path = options.report_path or Path(f"{cases_path.name.partition('.')[0]}.eval.html")
    saved_path = report_path.with_suffix(".jsonl")
    if saved_path.resolve() == cases_path.resolve():
        raise click.UsageError(f"the pairs would overwrite {saved_path}; give --report another name")
    resume_file = ResumeFile(report_path.with_suffix(".partial"))
    remaining = [case for case in plan.cases if not resume_file.is_final(case.digest, plan.judge_name)]
    estimate = _print_cost_estimate(plan, remaining)
    if options.dry_run:
        if options.as_json:
            output.print_json(
                {"cases": len(remaining), "estimated_cost": estimate, "currency": plan.currency}
            )
        return
    with _suppress_warnings(), _open_caller(options.providers, (stable, draft), plan) as caller:
        if not options.yes and sys.stdin.isatty():
            click.confirm("Run them?", default=True, abort=True, err=True)
        _run_cases(plan, remaining, resume_file, caller, options)
    pairs = [resume_file.pairs[case.digest] for case in plan.cases]
    summary = summarize_pairs(pairs, options.tolerance / 100, options.strict)
    if gap:
        summary.notes.insert(0, gap)
    write_pairs(saved_path, pairs)
    if summary.has_failed_calls:
        resume_file.discard_verdicts()
    else:
        resume_file.path.unlink()
    title = f"{file.name} against {options.against.name if options.against else 'the live config'}"
    _finish_run(title, summary, pairs, report_path, options.as_json)


def _load_stable_arm(options: _Options) -> Arm:
    if options.against:
        return Arm(read_config(options.against, options.as_json).config.rules)
    if (live := fetch_live_config(options.namespace)) is None:
        raise GearplaneError(
            "there is no live config to compare with; give --against FILE, or set GEARPLANE_URL"
        )
    return Arm(live.rules)


@contextmanager
def _report_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GearplaneError(f"cannot use {error.filename}: {error.strerror}") from None


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Log only errors until the block exits, because the report has each failed call."""
    previous_level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(previous_level)


@contextmanager
def _open_caller(providers: Path | None, arms: tuple[Arm, Arm], plan: EvalPlan) -> Iterator[ModelCaller]:
    """Yield a caller that shares the providers' limits with the agents on this machine."""
    if providers is None:
        raise GearplaneError("give --providers FILE, or set GEARPLANE_PROVIDERS")
    endpoints: EndpointsByProvider = {}
    ProviderSource(providers, os.environ, endpoints.update, set, {}).close()
    if missing := sorted({model.provider for model in plan.list_models()} - endpoints.keys()):
        raise GearplaneError(f"{providers} does not bind the provider {format_names(missing)}")
    with (
        closing(SpendLedger(settings.get_cache_directory(os.environ), "", "")) as ledger,
        closing(AsyncTransport()) as transport,
    ):
        caller = ModelCaller(transport, ledger)
        caller.configure_deployments(endpoints, arms)
        yield caller


def _find_judge(name: str | None, stable: Arm, draft: Arm) -> JudgeModel:
    if name is None:
        model = find_strongest_model(stable.rules.models)
        assert model is not None  # a valid config has a chat model
        return JudgeModel(stable, model)
    models = {
        model.name: JudgeModel(arm, model)
        for arm in (draft, stable)
        for model in arm.rules.models.values()
        if model.kind == "chat"
    }
    if name not in models:
        hint = format_suggestion(name, models) or f"; they have {format_names(models)}"
        raise GearplaneError(f"--judge must be a chat model of either config, got {quote_value(name)}{hint}")
    return models[name]


def _print_cost_estimate(plan: EvalPlan, remaining: list[PlannedCase]) -> float:
    parts = [f"Cases to run: {len(remaining):,}"]
    if finished_count := len(plan.cases) - len(remaining):
        parts.append(f"finished earlier: {finished_count:,}")
    if plan.unchanged_count:
        parts.append(f"the same in both configs: {plan.unchanged_count:,}")
    output.print_line(
        "; ".join(parts) + (f". The judge is {plan.judge.model.name}." if plan.judge else "."), err=True
    )
    estimate = plan.estimate_cost(remaining)
    unpriced = sorted({model.name for model in plan.list_models() if model.compute_cost(0, 0) is None})
    remark = f" It leaves out {format_names(unpriced)}, with no price." if unpriced else ""
    output.print_line(
        f"Estimated cost: {format_cost(estimate, plan.currency)}, if replies are as long as their limits or "
        f"assumed_output_tokens.{remark}",
        err=True,
    )
    return estimate


def _run_cases(
    plan: EvalPlan,
    remaining: list[PlannedCase],
    resume_file: ResumeFile,
    caller: ModelCaller,
    options: _Options,
) -> None:
    resume_file.rewrite_file()
    with _show_progress(len(remaining)) as advance_progress:

        def save_pair(pair: Pair) -> None:
            resume_file.add_pair(pair)
            advance_progress(format_cost(runner.spent, plan.currency))

        runner = EvalRunner(plan, caller, options.max_cost, save_pair)
        resume_hint = f"The finished pairs are in {resume_file.path}, and the same command resumes."
        try:
            asyncio.run(runner.run_cases(remaining, dict(resume_file.pairs), options.concurrency))
        except KeyboardInterrupt:
            output.print_line(f"Interrupted. {resume_hint}", err=True)
            raise SystemExit(_INTERRUPTED_EXIT_CODE) from None
        except EvalStoppedError as error:
            raise GearplaneError(f"{error}. {resume_hint}") from None
    if runner.judge_error:
        output.print_warning(f"a call to the judge failed: {runner.judge_error}")


@contextmanager
def _show_progress(total: int) -> Iterator[Callable[[str], None]]:
    """Show a bar on a terminal, and otherwise a line for each tenth of the cases."""
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:
        task_id = progress.add_task("", total=total)

        def advance_progress(spent: str) -> None:
            progress.update(task_id, advance=1, description=spent)
            count = int(progress.tasks[0].completed)
            if progress.disable and 10 * count // total > 10 * (count - 1) // total:
                output.print_line(f"{count:,}/{total:,} cases, {spent}", err=True)

        yield advance_progress


def _finish_run(
    title: str, summary: EvalSummary, pairs: list[Pair], report_path: Path, as_json: bool
) -> NoReturn:
    write_private_file(report_path, render_report(title, summary, pairs))
    if as_json:
        output.print_json(asdict(summary) | {"report": str(report_path)})
    else:
        for line in (
            *output.render_table([list(TABLE_HEADER), *summary.format_rows()], 1),
            "",
            *summary.notes,
        ):
            output.print_line(line)
        output.print_line(f"Cost: {format_cost(summary.cost, summary.currency)}. Report: {report_path}")
        output.print_line(
            f"{summary.verdict.capitalize()}. {summary.reason}",
            "green" if summary.verdict == "pass" else "red",
        )
    raise SystemExit(EXIT_CODES[summary.verdict])
