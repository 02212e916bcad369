"""A route's gear settings."""

from typing import Literal

import msgspec

Gear = Literal["fast", "slow"]


class GearSignals(msgspec.Struct, frozen=True):
    """A value from 0 to 1 for each signal. Also used for weights, whose defaults are the field defaults."""

    complexity: float = 0.35
    tools: float = 0.25
    length: float = 0.20
    reasoning: float = 0.20
    open_ended: float = 0.0


class GearSettings(msgspec.Struct, frozen=True):
    """A route's `gears` settings, with defaults applied."""

    fast: str
    slow: str
    complexity: dict[str, float] = {}
    pin: dict[str, Gear] = {}
    weights: GearSignals = GearSignals()
    full_tools: int = 4
    full_length: int = 8000
    high: float = 0.65
    low: float = 0.45
    hold_s: float = 60
    scorer_id: str | None = None  # a key of `RuleSet.scorers`, or None if the formula always applies

    def compute_score(self, signals: GearSignals) -> float:
        """Return the weighted sum of `signals`, capped at 1."""
        weights = self.weights
        total = (
            weights.complexity * signals.complexity
            + weights.tools * signals.tools
            + weights.length * signals.length
            + weights.reasoning * signals.reasoning
            + weights.open_ended * signals.open_ended
        )
        # Round off floating-point error, so that a nominal score of 0.65 meets a threshold of 0.65.
        return min(1.0, round(total, 9))

    def get_nearest_gear(self, score: float) -> Gear:
        """Return the gear whose threshold is closer to `score`. The midpoint selects "slow"."""
        return "slow" if score >= round((self.high + self.low) / 2, 9) else "fast"
