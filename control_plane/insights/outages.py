"""Detects an outage that fallbacks and templates would otherwise hide."""

from datetime import UTC, datetime

from pydantic import computed_field

from control_plane.common.errors import Message
from control_plane.common.text_format import format_percent
from control_plane.common.views import View
from control_plane.insights.periods import TimeWindow
from runtime_agent.protocol.stats import POLICY_REASONS, CallStats

MIN_CALLS = 10
OUTAGE_SHARE = 0.5


class Outage(View):
    """Most of the period's latest calls failed, or were degraded because a model failed."""

    start: datetime
    """The start of the first step that `calls` covers."""
    calls: int
    share: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sentence(self) -> str:
        """The outage as an English sentence."""
        return str(self.to_message())

    def to_message(self) -> Message:
        """Return the outage as a translatable sentence."""
        return Message(
            "%(share)s of the latest %(count)s calls failed, or got a template or a weaker model "
            "because their first choice failed.",
            share=format_percent(self.share),
            count=f"{self.calls:,}",
        )


def detect_outage(window: TimeWindow, steps: list[CallStats]) -> Outage | None:
    """Judge the fewest trailing `steps` of `window` that hold `MIN_CALLS` calls."""
    latest = CallStats()
    for start, step in zip(reversed(window.step_starts), reversed(steps), strict=True):
        latest.merge(step)
        if latest.calls >= MIN_CALLS:
            policy_count = sum(latest.fallback_reasons.get(reason, 0) for reason in POLICY_REASONS)
            share = (latest.failed + min(latest.degraded, latest.fallbacks - policy_count)) / latest.calls
            if share <= OUTAGE_SHARE:
                return None
            return Outage(start=datetime.fromtimestamp(start, UTC), calls=latest.calls, share=min(1, share))
    return None
