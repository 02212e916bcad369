"""Measures `gearplane train`: it trains on random rows, and the written config routes the rest.

Usage: python -m benchmarks.scorer.trained OUTCOMES.jsonl.gz [--source mmlu] [--rows 1500] [--splits 10]

OUTCOMES has `prompt`, `source`, and whether the `fast` and the `slow` model answered correctly. The figures
in the docs use RouteLLM's results (Ong et al. 2024, Apache-2.0) on MMLU and GSM8K (both MIT).
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scorer.evaluate import ARM, CONFIG, build_request
from benchmarks.scorer.prompts import read_rows
from control_plane.training.curves import Ranking
from runtime_agent.routing import Arm, Features, decide_route
from runtime_agent.rules import load_config

SLOW_PERCENT = 30
FIRST_SEED = 100  # lower seeds chose the hyperparameters


def run_training(rows: list[dict[str, Any]]) -> tuple[Arm, float]:
    """Return the config that the command writes for `rows`, and the APGR that it reports."""
    with tempfile.TemporaryDirectory() as directory:
        config_path, data_path = Path(directory, "config.json"), Path(directory, "rows.jsonl")
        config_path.write_text(json.dumps(CONFIG))
        data_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [
            sys.executable,
            "-m",
            "control_plane",
            "train",
            str(config_path),
            "--route=default",
            "--json",
        ]
        command += [f"--data={data_path}", f"--output={config_path}", f"--slow-share={SLOW_PERCENT}"]
        summary = json.loads(subprocess.check_output(command))
        return Arm(load_config(config_path.read_text()).rules), summary["apgr"]


def measure_arm(arm: Arm, rows: list[dict[str, Any]]) -> tuple[float, float]:
    """Return the APGR of `arm` on `rows`, and the share that it sends slow."""
    decisions = [decide_route(arm, Features(), build_request(row["prompt"])) for row in rows]
    gains = np.array([row["slow"] - row["fast"] for row in rows], dtype=float)
    apgr = Ranking(np.array([decision.score for decision in decisions])).compute_apgr(
        np.ones(len(rows)), gains
    )
    return apgr, sum(decision.gear == "slow" for decision in decisions) / len(rows)


def main() -> None:
    """Print the mean and the range of each figure."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("outcomes", type=Path)
    parser.add_argument("--source", default="mmlu")
    parser.add_argument("--rows", type=int, default=1500)
    parser.add_argument("--splits", type=int, default=10)
    arguments = parser.parse_args()
    rows, results = [row for row in read_rows(arguments.outcomes) if row["source"] == arguments.source], []
    for seed in range(FIRST_SEED, FIRST_SEED + arguments.splits):
        random.Random(seed).shuffle(rows)
        arm, reported_apgr = run_training(rows[: arguments.rows])
        rest = rows[arguments.rows :]
        results.append((*measure_arm(arm, rest), reported_apgr, measure_arm(ARM, rest)[0]))
    names = ("APGR on the rest", f"Slow share, for {SLOW_PERCENT}%", "Reported APGR", "Shipped scorer's APGR")
    for name, values in zip(names, np.transpose(results), strict=True):
        print(f"{name}: mean {values.mean():.3f} of {np.sort(values).round(3)}")


if __name__ == "__main__":
    main()
