"""Detection of intents that miss a route only by spelling, since intent matching is exact."""

import unicodedata
from collections.abc import Iterable, Iterator

import msgspec

from runtime_agent.common.messages import Message
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.rules import RuleSet
from runtime_agent.rules.schema import quote_value

_MAX_WARNINGS = 3
_MAX_CACHED_INTENTS = 500
_MAX_CACHED_INTENT_LENGTH = 200


class NearMissDetector:
    """Collects near-miss warnings. Pass the traffic through `scan_traffic`, then read `warnings`."""

    def __init__(self, rules: RuleSet) -> None:
        self._index = rules.index
        route_intents = {intent for route in rules.routes for intent in route.match.intents or ()}
        self._candidates: dict[str, list[str]] = {}
        for intent in sorted(route_intents):
            self._candidates.setdefault(normalize_intent(intent), []).append(intent)
        self._ignored_intents: set[str | None] = {None, *route_intents}
        self._remaining_capacity = _MAX_CACHED_INTENTS
        self.warnings: list[str] = []

    def scan_traffic(self, traffic: Iterable[RequestSample]) -> Iterator[RequestSample]:
        """Yield each sample unchanged, and record a warning if its intent is a near miss."""
        ignored_intents = self._ignored_intents
        for sample in traffic:
            if self._candidates and sample.intent not in ignored_intents:
                self._check_sample(sample, sample.intent or "")
            yield sample

    def _check_sample(self, sample: RequestSample, intent: str) -> None:
        if (normalized := normalize_intent(intent)) not in self._candidates:
            if self._remaining_capacity and len(intent) <= _MAX_CACHED_INTENT_LENGTH:
                self._remaining_capacity -= 1
                self._ignored_intents.add(intent)
            return
        for route_intent in self._candidates[normalized] if sample.weight else ():
            # Warn only if the spelling changes the match: other conditions may exclude the request anyway.
            if self._index.find_first_match(
                msgspec.structs.replace(sample, intent=route_intent)
            ) != self._index.find_first_match(sample):
                self.warnings.append(
                    Message(
                        "Requests with the intent %(intent)s miss a route for %(meant)s: "
                        "letter case, spaces, periods and Unicode forms must match exactly.",
                        intent=quote_value(intent),
                        meant=quote_value(route_intent),
                    )
                )
                del self._candidates[normalized]
                if len(self.warnings) == _MAX_WARNINGS:
                    self._candidates.clear()
                return


def normalize_intent(intent: str) -> str:
    """Return a form that is equal for intents that differ only in spelling."""
    return unicodedata.normalize("NFKC", intent).strip().rstrip(". 。").casefold()
