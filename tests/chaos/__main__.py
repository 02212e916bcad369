"""`make chaos`: seeded fault-injection runs, then one short run for each injected defect."""

import random
import signal
import sys
import tempfile
from itertools import batched
from pathlib import Path

import click

from tests.chaos import checker
from tests.chaos.faults import generate_schedule
from tests.chaos.infrastructure import can_isolate
from tests.chaos.launcher import run_clusters
from tests.chaos.runner import RunOptions
from tests.chaos.sabotage import DEFECTS
from tests.chaos.summary import summarize_runs


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Determines the faults, their order and their duration.")
@click.option(
    "--faults",
    "fault_count",
    default=1000,
    type=click.IntRange(0, 10_000),
    help="The total over all clusters.",
)
@click.option(
    "--clusters",
    "cluster_count",
    default=4,
    type=click.IntRange(1, 32),
    help="How many independent clusters run at once, with consecutive seeds.",
)
@click.option(
    "--break",
    "defect_names",
    multiple=True,
    default=list(DEFECTS),
    type=click.Choice([*DEFECTS, "none"]),
    help="The defects to inject, to verify that the checker detects them.",
)
def main(seed, fault_count, cluster_count, defect_names):
    if not can_isolate():
        raise click.ClickException("cannot create Linux namespaces and veth pairs with `unshare` and `ip`")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    directory = Path(tempfile.mkdtemp(prefix="gearplane-chaos-"))
    click.echo(f"Writing histories and logs to {directory}")
    results = [_check_invariants(directory, seed, fault_count, cluster_count)] if fault_count else []
    for names in batched((name for name in DEFECTS if name in defect_names), cluster_count, strict=False):
        results += _check_defects_detected(directory, seed, names)
    sys.exit(not all(results))


def _check_invariants(directory, first_seed, fault_count, cluster_count):
    runs = []
    for index in range(cluster_count):
        seed = first_seed + index
        rounds = list(generate_schedule(random.Random(seed), len(range(index, fault_count, cluster_count))))
        runs.append(RunOptions(str(directory / f"seed-{seed}"), rounds, seed))
    results = run_clusters(runs)
    summary = summarize_runs([events for _, events in results])
    for name, value in summary.items():
        click.echo(f"{name}: {value}")
    failures = ["FAILED: a replica responded with status 500"] if 500 in summary["refused"] else []
    for options, (exit_code, events) in zip(runs, results, strict=True):
        if exit_code:
            failures.append(f"FAILED: the runner of seed {options.seed} exited with code {exit_code}")
            continue
        for invariant, cases in checker.find_violations(events).items():
            heading = f"VIOLATED with seed {options.seed}: {invariant}, {len(cases)} times"
            failures.append("\n  ".join([heading, *cases[:10]]))
    click.echo("\n".join(failures) or "All invariants held.")
    return not failures


def _check_defects_detected(directory, seed, names):
    timeout_s = checker.CONVERGENCE_LIMIT_S + 1
    runs = [
        RunOptions(str(directory / name), [DEFECTS[name].faults] * 3, seed, name, [2], timeout_s)
        for name in names
    ]
    for name, (exit_code, events) in zip(names, run_clusters(runs), strict=True):
        defect, violations = DEFECTS[name], {} if exit_code else checker.find_violations(events)
        is_detected = defect.invariant in violations
        click.echo(f"{'Detected' if is_detected else 'NOT DETECTED'}: {defect.inject.__doc__}")
        for invariant, cases in violations.items():
            click.echo(f"  {invariant}, {len(cases)} times; first: {cases[0]}")
        yield is_detected


main()
