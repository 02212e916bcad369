"""A compared pair with its texts, as a line of a local file. `eval` shows it, and `train` reads it."""

from typing import Any

import msgspec

from runtime_agent.formats.json_body import encode_request_body
from runtime_agent.formats.neutral import Prompt
from runtime_agent.protocol.shadow import PairCounts, PairResult
from runtime_agent.shadow.judge import format_turn
from runtime_agent.shadow.model_calls import ModelResult

PAIR_FORMAT = 1


class Pair(msgspec.Struct, omit_defaults=True, kw_only=True):
    """`rule` is the draft's. `prompt` is the text that gears score, and `messages` the whole conversation."""

    pair_format: int
    time: float
    rule: str
    intent: str | None = None
    prompt: str
    messages: list[dict[str, str]]
    stable: ModelResult
    draft: ModelResult
    result: PairResult
    judge: str | None = None
    judge_cost: float = 0.0
    currency: str
    # The rest is set by `eval`.
    case: str | None = None
    digest: str | None = None  # of all that the result depends on, besides the judge
    expected: Any = None
    is_stable_right: bool | None = None
    is_draft_right: bool | None = None


def encode_pair(pair: Pair) -> bytes:
    """Return `pair` as a line of a file."""
    return encode_request_body(msgspec.to_builtins(pair)) + b"\n"


def list_messages(task: Prompt) -> list[dict[str, str]]:
    """Return the conversation of `task` as text."""
    return [{"role": turn.role, "text": text} for turn in task.turns if (text := format_turn(turn))]


def count_pair(
    counts: PairCounts, stable: ModelResult, draft: ModelResult, result: PairResult, judge_cost: float
) -> None:
    """Add one pair to the counts of its rule."""
    counts.add_result(result)
    counts.draft_cost += draft.cost or 0
    counts.judge_cost += judge_cost
    if not (stable.answer.failure or draft.answer.failure):
        for totals, side in ((counts.stable, stable), (counts.draft, draft)):
            totals.add_call(side.cost, side.input_tokens, side.output_tokens, side.latency_ms)
