"""Trains the shipped scorer, and writes runtime_agent/rules/shipped_scorer.txt.

Usage: python -m benchmarks.scorer.train DIFFICULTY.jsonl.gz WHEEL_DIRECTORY [--cross-validate]

DIFFICULTY has `prompt` and `difficulty`: the 500 prompts of Arena-Hard v0.1 as "hard" (Li et al. 2024,
Apache-2.0), and 500 of BANKING77 as "easy" (Casanueva et al. 2020, CC BY 4.0). WHEEL_DIRECTORY has the wheel
of bfcl-eval (Berkeley Function Calling Leaderboard, Patil et al., Apache-2.0). The other prompts, in
training_prompts.txt, are model-labelled.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from scipy.special import logit

from benchmarks.scorer.prompts import (
    has_placeholder,
    paste_text,
    read_rows,
    read_sections,
    read_tool_requests,
)
from control_plane.training.fitting import FitSettings, build_feature_table, fit_scorer
from runtime_agent.rules.gear_settings import GearSettings
from runtime_agent.rules.scorer import KNOT_COUNT, SHIPPED_PATH, Scorer, encode_scorer
from runtime_agent.rules.text_features import extract_text_features

SETTINGS = FitSettings(
    penalty=0.2,
    min_prompt_count=2,
    max_prompt_share=1,
    max_term_count=12_000,
    edge_scale=1.5,
    shape_scale=1,
    interaction_scale=1,
    is_classifier=True,
)
FOLD_COUNT = 5
PASTES_PER_TEMPLATE = 30
FRAMES_PER_TOPIC = 4
DEFINITION_STARTS = ("What is", "Who invented", "What is meant by", "Have you studied")
PREFIXES = ("Please ", "Can you help? ", "Hi! ", "Question: ", "I need this today. ")
CHINESE_PREFIXES = ("请问", "帮我看看，", "你好，", "麻烦你，")


class Example(NamedTuple):
    """A training prompt. Variants have the same `origin`, so that they stay in one fold."""

    text: str
    is_hard: bool
    weight: float
    group: str
    origin: str


def iter_examples(difficulty_path: Path, wheel_directory: Path) -> Iterator[Example]:
    """Yield the public prompts, and the model-labelled ones with their variants."""
    rng, rows, sections = random.Random(0), read_rows(difficulty_path), read_sections("training_prompts.txt")
    for row in rows:
        is_hard = row["difficulty"] == "hard"
        yield Example(row["prompt"], is_hard, 1.5 if is_hard else 0.4, "public", row["prompt"])
    for text in read_tool_requests(wheel_directory):
        yield Example(text, False, 0.2, "tool requests", text)
    # The same texts follow hard and easy instructions, so that only the instruction tells them apart.
    hard_texts = [row["prompt"] for row in rows if row["difficulty"] == "hard"]
    chinese_texts = [text for text in sections["hard"] if not text.isascii() and not has_placeholder(text)]
    short_texts = [text for text in sections["hard"] + sections["easy"] if not has_placeholder(text)]
    text_pools = (
        hard_texts,
        hard_texts,
        short_texts,
        sections["text"],
        chinese_texts + sections["text"][-3:],
    )
    for label in ("hard", "easy"):
        topics = sections[f"{label} topics"]
        for topic in topics:
            for frame in rng.sample(sections[f"{label} frames"], FRAMES_PER_TOPIC):
                text = frame.replace("{topic}", topic, 1).replace("{topic}", rng.choice(topics))
                yield Example(text, label == "hard", 0.3, "topics", topic)
            yield Example(f"{rng.choice(DEFINITION_STARTS)} {topic}?", False, 0.2, "topics", topic)
        for prompt in sections[label]:
            is_hard, is_chinese = label == "hard", "一" <= max(prompt) <= "￯"
            if has_placeholder(prompt):
                for _ in range(PASTES_PER_TEMPLATE):
                    text = paste_text(prompt, rng.choice(text_pools), rng.choice((1, 2, 4, 10)), rng)
                    yield Example(text, is_hard, 0.15, "pasted", prompt)
                continue
            prefix = rng.choice(CHINESE_PREFIXES if is_chinese else PREFIXES)
            bare = prompt.rstrip(".?!。？！")
            for text in (prompt, prefix + prompt, bare + ("。" if is_chinese else ".") * (bare == prompt)):
                yield Example(
                    text, is_hard, 0.8 if is_hard else 0.5, "chinese" if is_chinese else "written", prompt
                )


def fit_examples(examples: list[Example]) -> Scorer:
    """Return a scorer that puts even odds at the midpoint of the default thresholds."""
    table = build_feature_table([extract_text_features(example.text) for example in examples])
    targets = np.array([example.is_hard for example in examples], dtype=float)
    scorer = fit_scorer(table, targets, np.array([example.weight for example in examples]), SETTINGS)
    defaults = GearSettings("", "")
    scores = np.linspace(0, 1, KNOT_COUNT).clip(0.001, 0.999)
    knots = logit(scores) - logit((defaults.low + defaults.high) / 2)
    return msgspec.structs.replace(scorer, knots=knots.tolist())


def cross_validate(examples: list[Example]) -> None:
    """Print each group's accuracy on folds that were left out. Tune on this, never on `evaluate`."""
    results, gears = defaultdict(list), GearSettings("", "")
    folds = [crc32(example.origin.encode()) % FOLD_COUNT for example in examples]
    for fold in range(FOLD_COUNT):
        scorer = fit_examples([example for example, own in zip(examples, folds, strict=True) if own != fold])
        for example in (example for example, own in zip(examples, folds, strict=True) if own == fold):
            is_slow = gears.get_nearest_gear(scorer.score_text(example.text)) == "slow"
            results[example.group, "hard" if example.is_hard else "easy"].append(is_slow == example.is_hard)
    print(
        ", ".join(f"{group} {label} {np.mean(hits):.0%}" for (group, label), hits in sorted(results.items()))
    )


def main() -> None:
    """Train the scorer, or cross-validate its settings."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("difficulty", type=Path)
    parser.add_argument("wheel_directory", type=Path)
    parser.add_argument("--cross-validate", action="store_true")
    arguments = parser.parse_args()
    examples = list(iter_examples(arguments.difficulty, arguments.wheel_directory))
    if arguments.cross_validate:
        cross_validate(examples)
    else:
        SHIPPED_PATH.write_text(encode_scorer(fit_examples(examples)) + "\n", "ascii")


if __name__ == "__main__":
    main()
