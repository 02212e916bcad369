"""Measures the shipped scorer through the router, on sources that it was not trained on.

Usage: python -m benchmarks.scorer.evaluate WHEEL_DIRECTORY [--outcomes OUTCOMES.jsonl.gz]

WHEEL_DIRECTORY has the wheels of human-eval (Chen et al. 2021, MIT), champ-dataset (Mao et al. 2024, MIT) and
chatterbot-corpus (Gunther Cox and contributors, BSD). OUTCOMES adds its rows whose `source` is "gsm8k".
"""

import argparse
import gzip
import json
import random
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from benchmarks.scorer.prompts import open_wheel, paste_text, read_rows, read_sections
from runtime_agent.routing import Arm, decide_route, extract_features
from runtime_agent.routing.gears import GearStateCache
from runtime_agent.routing.request_bodies import build_routing_view
from runtime_agent.rules import validate_config
from tests.support.agent_loops import LOOP_BUILDERS

MAX_SHORT_LENGTH = 100
# These files hold programming tasks and one template's repeats, not small talk or trivia.
SKIPPED_TOPICS = ("coding.yml", "tech_support.yml")
MODELS = {name: {"provider": "p"} for name in ("small", "large")}
CONFIG = {"models": MODELS, "default": {"gears": {"fast": "small", "slow": "large"}}}
ARM = Arm(validate_config(CONFIG).rules)

type Group = tuple[str, str, list[str]]  # a name, the right gear, and prompts


def read_small_talk(directory: Path, language: str) -> list[str]:
    """Return the distinct opening lines of ChatterBot's conversations."""
    files = (open_wheel(directory, "chatterbot_corpus") / "chatterbot_corpus/data" / language).iterdir()
    topics = [yaml.safe_load(file.read_text("utf-8")) for file in files if file.name not in SKIPPED_TOPICS]
    return sorted(
        {str(lines[0]) for topic in topics for lines in topic["conversations"] if isinstance(lines, list)}
    )


def iter_groups(directory: Path, outcomes_path: Path | None) -> Iterator[Group]:
    """Yield each group of prompts."""
    packed = (open_wheel(directory, "human_eval") / "human_eval/data/HumanEval.jsonl.gz").read_bytes()
    code = [json.loads(line)["prompt"] for line in gzip.decompress(packed).splitlines()]
    champ = (open_wheel(directory, "champ_dataset") / "champ_dataset/dataset_files/v0.json").read_bytes()
    problems = [problem["_text"] for problem in json.loads(champ)["problems"].values()]
    small_talk, held_out = read_small_talk(directory, "english"), read_sections("held_out_prompts.txt")
    yield "Easy: ChatterBot, English", "fast", small_talk
    yield "Hard: HumanEval", "slow", code
    yield "Hard: CHAMP", "slow", problems
    if outcomes_path:
        rows = read_rows(outcomes_path)
        yield "Hard: GSM8K", "slow", [row["prompt"] for row in rows if row["source"] == "gsm8k"]
    yield "Short hard: CHAMP", "slow", [text for text in problems if len(text) <= MAX_SHORT_LENGTH]
    yield "Short hard: held out", "slow", held_out["hard short"]
    rng = random.Random(0)
    pasted = [
        paste_text(template, paragraphs, count, rng)
        for template in held_out["easy long"]
        for paragraphs, count in ((small_talk, 40), (problems, 10)) * 5
    ]
    yield "Long easy: held out, around ChatterBot and CHAMP", "fast", pasted
    yield "Chinese easy: ChatterBot", "fast", read_small_talk(directory, "chinese")
    yield "Chinese easy: held out", "fast", held_out["easy chinese"]
    yield "Chinese hard: held out", "slow", held_out["hard chinese"]


def build_request(prompt: str) -> dict[str, Any]:
    """Return a chat request of one turn."""
    return {"messages": [{"role": "user", "content": prompt}]}


def measure_accuracy(prompts: list[str], gear: str, build_body: Callable[[str], dict[str, Any]]) -> float:
    """Return the share of `prompts` that get `gear`."""
    views, states = [build_routing_view(build_body(prompt)) for prompt in prompts], GearStateCache()
    return sum(
        decide_route(ARM, extract_features({}, view), view, states).gear == gear for view in views
    ) / len(views)


def measure_decision_us(prompt: str) -> float:
    """Return the CPU time of one decision."""
    request, features = build_request(prompt), partial(extract_features, {})
    timer = timeit.Timer(lambda: decide_route(ARM, features(), request), timer=time.process_time)
    return min(timer.repeat(15, 200)) / 200 * 1e6


def main() -> None:
    """Print each group's accuracy, alone and inside an agent loop, and the time of a decision."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheel_directory", type=Path)
    parser.add_argument("--outcomes", type=Path)
    arguments = parser.parse_args()
    for name, gear, prompts in iter_groups(arguments.wheel_directory, arguments.outcomes):
        alone = measure_accuracy(prompts, gear, build_request)
        in_loop = min(measure_accuracy(prompts, gear, build_body) for build_body in LOOP_BUILDERS.values())
        print(f"{name:<50} {len(prompts):>4} prompts {alone:>7.1%}, in a loop {in_loop:>7.1%}")
    sections = read_sections("training_prompts.txt")
    english, chinese = " ".join(sections["text"][:5]), "".join(sections["text"][-3:])
    for name, text, length in (
        ("40 bytes", english, 40),
        ("1 KB", english, 1000),
        ("400 KB", english, 400_000),
        ("1 KB of Chinese", chinese, 333),
        ("400 KB of Chinese", chinese, 133_000),
    ):
        print(f"A decision on {name}: {measure_decision_us((text * 2000)[:length]):.0f} µs")


if __name__ == "__main__":
    main()
