"""Simulates shadow runs through the shipped checks, judge and verdict, with a judge model that errs.

Usage: python -m benchmarks.quality_simulation [--runs N] [--outcomes FILE.jsonl.gz]

The file has one JSON object a line, whose `fast` and `slow` say whether each model answered correctly.
"""

import argparse
import asyncio
import gzip
import json
import random
from dataclasses import dataclass
from functools import partial
from statistics import median

from control_plane.analysis.stats.metrics import DEFAULT_QUALITY_TOLERANCE
from control_plane.analysis.stats.quality import judge_quality
from runtime_agent.formats.neutral import Prompt, Text, Turn
from runtime_agent.protocol.shadow import PairCounts, ShadowCounts
from runtime_agent.shadow.answers import Answer
from runtime_agent.shadow.comparison import check_pair
from runtime_agent.shadow.judge import Judge

TASK = Prompt([Turn("user", [Text("A question")])])
ERROR_RATE = 0.2
FIRST_POSITION_SHARE = 0.75  # of the errors that could go either way
USER_COUNT = 20
MAX_PAIRS = 10_000
PAIRS_PER_REPORT = 10


@dataclass(frozen=True)
class Summary:
    rejected: float
    passed: float
    median_pairs: float


def build_population(net_loss, decisive_share=0.3):
    """Return a function that draws whether stable and the draft are right, for one of 20 unequal users."""
    weights = [1 / rank for rank in range(1, USER_COUNT + 1)]
    # The draft suits some users better than others. The offsets cancel in the traffic as a whole.
    offsets = [0.05 * (-1) ** index for index in range(USER_COUNT)]
    mean_offset = sum(weight * offset for weight, offset in zip(weights, offsets, strict=True)) / sum(weights)

    def draw_pair(rng):
        user_loss = net_loss + rng.choices(offsets, weights)[0] - mean_offset
        loss_share, value = (decisive_share + user_loss) / 2, rng.random()
        return (value < loss_share, value >= loss_share) if value < decisive_share else (True, True)

    return draw_pair


def resample_outcomes(rows, net_loss):
    """Return a function that draws real rows, adjusted to `net_loss` unless that is None.

    For a loss below the recorded one, the models are sometimes swapped. For one above it, ties are rarer.
    """
    gap = sum(row["slow"] - row["fast"] for row in rows) / len(rows)
    net_loss = gap if net_loss is None else net_loss
    decisive, ties = ([row for row in rows if (row["slow"] == row["fast"]) == is_tie] for is_tie in (0, 1))
    decisive_share = len(decisive) / len(rows) * max(1, net_loss / gap)
    swap_share = max(0, 1 - net_loss / gap) / 2

    def draw_pair(rng):
        row = rng.choice(decisive if rng.random() < decisive_share else ties)
        return (row["fast"], row["slow"]) if rng.random() < swap_share else (row["slow"], row["fast"])

    return draw_pair


def answer_with_errors(rng, data):
    """Return the verdict of a judge that is wrong one time in five, mostly toward the first position."""
    first, second = (data[f"answer_{name}"] for name in "AB")
    first_rank, second_rank = (text.startswith("right") - text.startswith("asdf") for text in (first, second))
    verdict = "A" if first_rank > second_rank else "B" if second_rank > first_rank else "tie"
    if rng.random() < ERROR_RATE:
        likely, unlikely = (other for other in ("A", "B", "tie") if other != verdict)
        verdict = likely if rng.random() < FIRST_POSITION_SHARE else unlikely
    return f"Verdict: {verdict}"


async def simulate_run(seed, draw_pair, answer_as_judge=answer_with_errors, max_pairs=MAX_PAIRS):
    """Return the judgement at which the guard would act, or the last one."""
    rng, judge, counts = random.Random(seed), Judge(None), PairCounts()

    async def send_request(body):
        return answer_as_judge(rng, json.loads(body["messages"][1]["content"]))

    for index in range(1, max_pairs + 1):
        stable, draft = (
            Answer(f"{'right' if is_right else 'wrong'}, in the words of {name}")
            for is_right, name in zip(draw_pair(rng), ("stable", "draft"), strict=True)
        )
        result = check_pair(TASK, stable, draft) or await judge.compare_answers(
            send_request, TASK, stable, draft
        )
        counts.add_result(result)
        if index % PAIRS_PER_REPORT == 0:
            judgement = judge_quality(ShadowCounts(2, {"faq": counts}))
            if judgement.verdict != "not enough evidence":
                break
    return judgement


def summarize_runs(draw_pair, run_count, **options):
    judgements = [asyncio.run(simulate_run(seed, draw_pair, **options)) for seed in range(run_count)]
    verdicts = [judgement.verdict for judgement in judgements]
    return Summary(
        verdicts.count("worse") / run_count,
        verdicts.count("safe") / run_count,
        median(judgement.scopes[0].pair_count for judgement in judgements),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--outcomes")
    arguments = parser.parse_args()
    losses = {
        "Equal": 0,
        "Just past the tolerance": DEFAULT_QUALITY_TOLERANCE + 0.001,
        "Loses 20 points": 0.2,
    }
    create_population = build_population
    if arguments.outcomes:
        with gzip.open(arguments.outcomes, "rt") as file:
            rows = list(map(json.loads, file))
        create_population = partial(resample_outcomes, rows)
        losses["As recorded"] = None
    print("| Draft | Rejected | Passed | Median pairs |\n|---|---|---|---|")
    for name, net_loss in losses.items():
        summary = summarize_runs(create_population(net_loss), arguments.runs)
        print(
            f"| {name} | {summary.rejected:.1%} | {summary.passed:.1%} | {summary.median_pairs:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
