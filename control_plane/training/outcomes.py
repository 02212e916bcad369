"""Reads how well the fast and the slow model answered each prompt."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from control_plane.analysis.replay.cell_parsers import parse_boolean, parse_number
from control_plane.common.record_files import RecordError, read_records
from control_plane.common.text_format import format_list, format_names
from control_plane.evaluation.pair_files import read_pairs
from runtime_agent.formats.tokens import estimate_text_tokens
from runtime_agent.routing.task_text import get_task_text
from runtime_agent.rules import RuleSet
from runtime_agent.rules.gear_settings import GearSettings
from runtime_agent.rules.schema import quote_value
from runtime_agent.shadow.pairs import Pair

_FIELDS = ("prompt", "fast", "slow")
_MAX_QUALITY = 1e9
_PAIR_PREFIX = b'{"pair_format"'
# The (stable, draft) qualities of a judged pair: an answer counts as good unless it lost.
_QUALITIES = {"win": (0.0, 1.0), "tie": (1.0, 1.0), "loss": (1.0, 0.0)}


class Outcome(NamedTuple):
    """The text that gears score, and each model's quality and cost on it. A cost is None with no price."""

    text: str
    fast: float
    slow: float
    fast_cost: float | None
    slow_cost: float | None


class OutcomeReader:
    """Reads the outcomes for one route. `skipped_counts` counts the rows that it left out, by reason."""

    def __init__(self, rules: RuleSet, route_name: str, gears: GearSettings) -> None:
        self._route_name = route_name
        self._fast, self._slow = rules.models[gears.fast], rules.models[gears.slow]
        self._output_tokens = rules.assumed_output_tokens
        self.skipped_counts = Counter[str]()

    def read_outcomes(self, path: Path) -> list[Outcome]:
        """Return the outcomes in a file of pairs or of rows. Raises `RecordError`."""
        with path.open("rb") as file:
            is_pair_file = _PAIR_PREFIX in b"".join(file.read(100).split())
        outcomes = list(self._read_pairs(path) if is_pair_file else self._read_rows(path))
        usable = [outcome for outcome in outcomes if outcome.text]
        self.skipped_counts["with no text"] += len(outcomes) - len(usable)
        return usable

    def _read_rows(self, path: Path) -> Iterator[Outcome]:
        for line, record in read_records(path, _FIELDS):
            if missing := [name for name in _FIELDS if name not in record]:
                cause = f"each row needs prompt, fast and slow, and this one lacks {format_list(missing)}"
                raise RecordError(path, f"{cause}; it has {format_names(record) or 'no field'}", line)
            if not isinstance(prompt := record["prompt"], str):
                raise RecordError(path, f"prompt must be text, got a {type(prompt).__name__}", line)
            try:
                qualities = _parse_quality("fast", record["fast"]), _parse_quality("slow", record["slow"])
            except ValueError as error:
                raise RecordError(path, str(error), line) from None
            tokens = estimate_text_tokens(prompt), self._output_tokens
            text = get_task_text({"messages": [{"role": "user", "content": prompt}]})
            yield Outcome(
                text, *qualities, self._fast.compute_cost(*tokens), self._slow.compute_cost(*tokens)
            )

    def _read_pairs(self, path: Path) -> Iterator[Outcome]:
        expected_names, other_names = {self._fast.name, self._slow.name}, Counter[str]()
        outcomes: list[tuple[str, Outcome | None]] = []
        for pair in read_pairs(path):
            if {pair.stable.model, pair.draft.model} == expected_names:
                outcomes.append((pair.rule, self._convert_pair(pair)))
            else:
                other_names[f"{quote_value(pair.stable.model)} with {quote_value(pair.draft.model)}"] += 1
        if not outcomes:
            raise RecordError(
                path,
                f"no pair compares the route's fast model {quote_value(self._fast.name)} with its slow model "
                f"{quote_value(self._slow.name)}; they compare {format_list(list(other_names))}",
            )
        self.skipped_counts["that compare other models"] += other_names.total()
        # An eval of two configs with one model each has no pair of this route, and then all count.
        has_own_pairs = any(rule == self._route_name for rule, _ in outcomes)
        for rule, outcome in outcomes:
            if has_own_pairs and rule != self._route_name:
                self.skipped_counts["of other routes"] += 1
            elif outcome is None:
                self.skipped_counts["with a failed call or no verdict"] += 1
            else:
                yield outcome

    def _convert_pair(self, pair: Pair) -> Outcome | None:
        if pair.result.outcome is None or pair.stable.answer.failure or pair.draft.answer.failure:
            return None
        qualities = _QUALITIES[pair.result.outcome]
        if pair.result.outcome == "tie" and pair.is_stable_right is pair.is_draft_right is False:
            qualities = 0.0, 0.0
        sides = list(zip(qualities, (pair.stable, pair.draft), strict=True))
        (fast_quality, fast), (slow_quality, slow) = (
            sides if pair.stable.model == self._fast.name else sides[::-1]
        )
        return Outcome(
            pair.prompt,
            fast_quality,
            slow_quality,
            self._fast.compute_cost(fast.input_tokens, fast.output_tokens),
            self._slow.compute_cost(slow.input_tokens, slow.output_tokens),
        )


def _parse_quality(name: str, value: Any) -> float:
    quality = value
    if isinstance(value, str):
        with suppress(ValueError):
            quality = parse_boolean(value)
        if isinstance(quality, str):
            try:
                quality = parse_number(value)
            except ValueError as error:
                cause = f"{name} must be a score, or true or false, and {quote_value(value)} {error}"
                raise ValueError(cause) from None
    if not isinstance(quality, int | float) or not 0 <= quality <= _MAX_QUALITY:
        raise ValueError(f"{name} must be a score >= 0, or true or false, got {quote_value(str(value))}")
    return float(quality)
