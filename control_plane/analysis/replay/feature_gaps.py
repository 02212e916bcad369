"""Detection of route conditions that the traffic cannot evaluate: absent features and withheld labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

import msgspec

from control_plane.common.text_format import format_names, format_percent
from runtime_agent.common.messages import Message
from runtime_agent.protocol.sample_labels import HASH_PREFIX, UNLISTED_VALUE, get_matched_labels
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.rules import RuleSet
from runtime_agent.rules.match_index import MatchIndex


class FeatureGapDetector:
    """Finds the gaps under `draft` and `live`. Pass the traffic through `scan_traffic` first."""

    def __init__(self, draft: RuleSet, live: RuleSet | None = None) -> None:
        self._rule_sets = [draft, live] if live else [draft]
        routes = [route for rules in self._rule_sets for route in rules.routes]
        self._matched_labels = {name for route in routes for name in route.match.labels}
        self._absent_labels = set(self._matched_labels)
        self._absent_features = {feature for route in routes for feature in route.match.intervals}
        live_values = get_matched_labels(live) if live else {}
        self._labels_with_new_values = {
            name
            for name, values in get_matched_labels(draft).items()
            if values - live_values.get(name, set())
        }
        self._withheld_labels: set[str] = set()
        self._request_counts = defaultdict[bool, float](float)  # by whether the route is undecidable
        self._get_relaxed_indexes = lru_cache(self._build_relaxed_indexes)

    def scan_traffic(self, traffic: Iterable[RequestSample]) -> Iterator[RequestSample]:
        """Yield each sample unchanged, and record what it has and what it withholds."""
        for sample in traffic:
            if self._absent_features:
                self._absent_features = {
                    feature for feature in self._absent_features if getattr(sample, feature) is None
                }
            if self._matched_labels and sample.weight:
                self._request_counts[self._check_labels(sample)] += sample.weight
            yield sample

    def describe_withheld_labels(self) -> list[str]:
        """Return a warning if a withheld label could change the route of any request."""
        if not self._withheld_labels:
            return []
        return [
            Message(
                "The label %(names)s cannot be evaluated for %(share)s of requests: agents do not report "
                "values that their rules did not need. These figures count those requests as not matching "
                "it, and may be far off.",
                names=format_names(sorted(self._withheld_labels)),
                share=format_percent(self._request_counts[True] / sum(self._request_counts.values())),
            )
        ]

    def describe_absent_features(self) -> list[str]:
        """Return a message if routes match on a label or a feature that no request has."""
        names = [*(f"labels.{name}" for name in sorted(self._absent_labels)), *sorted(self._absent_features)]
        if not names:
            return []
        return [
            Message(
                "Routes match on %(names)s, which no request in this traffic has.", names=format_names(names)
            )
        ]

    def _check_labels(self, sample: RequestSample) -> bool:
        """Return whether the route of `sample` depends on a label whose value is withheld."""
        if not sample.labels:
            return False
        self._absent_labels.difference_update(sample.labels)
        withheld = frozenset(
            name
            for name, value in sample.labels.items()
            if (value.startswith(HASH_PREFIX) and name in self._matched_labels)
            or (value == UNLISTED_VALUE and name in self._labels_with_new_values)
        )
        if not withheld:
            return False
        is_undecidable = False
        for rules, relaxed_index in zip(self._rule_sets, self._get_relaxed_indexes(withheld), strict=True):
            if (index := relaxed_index.find_first_match(sample)) != rules.index.find_first_match(sample):
                self._withheld_labels |= withheld & rules.routes[index].match.labels.keys()
                is_undecidable = True
        return is_undecidable

    def _build_relaxed_indexes(self, ignored_labels: frozenset[str]) -> list[MatchIndex]:
        """Return each config's index without the conditions on `ignored_labels`."""
        return [
            MatchIndex(
                [
                    msgspec.structs.replace(
                        match,
                        labels={name: match.labels[name] for name in match.labels.keys() - ignored_labels},
                    )
                    for match in (route.match for route in rules.routes)
                ],
                rules.assumed_output_tokens,
            )
            for rules in self._rule_sets
        ]
