"""The labels of a sampled request, without the values that must not leave the service."""

import secrets
from hashlib import blake2b
from weakref import WeakKeyDictionary

from runtime_agent.protocol.stats import OVERFLOW_NAME, truncate_name
from runtime_agent.routing import Decision
from runtime_agent.rules import RuleSet
from runtime_agent.rules.match_index import MatchIndex

MAX_LABELS = 16
HASH_PREFIX = "keyed-hash:"
UNLISTED_VALUE = OVERFLOW_NAME  # replaces a value that equals the request's key and that no route accepts

# Never stored or sent, so the server cannot test a guessed value against a hash.
_HASH_KEY = secrets.token_bytes(32)
_matched_labels: WeakKeyDictionary[MatchIndex, dict[str, set[str]]] = WeakKeyDictionary()


def get_matched_labels(rules: RuleSet) -> dict[str, set[str]]:
    """Return the values that any route accepts, by label name. The result is cached, and must not change."""
    if (matched := _matched_labels.get(rules.index)) is None:
        matched = {}
        for route in rules.routes:
            for name, values in route.match.labels.items():
                matched.setdefault(name, set()).update(values)
        _matched_labels[rules.index] = matched
    return matched


def build_sample_labels(decision: Decision, *, hash_unmatched: bool) -> dict[str, str]:
    """Return at most `MAX_LABELS` labels of the request: the route's first, then those of other routes.

    With `hash_unmatched`, a label that no route matches on has a keyed hash as its value. A value that equals
    the request's key is always replaced, unless the config contains it.
    """
    labels, matched = decision.features.labels or {}, get_matched_labels(decision.arm.rules)
    names = list(labels)
    if len(names) > MAX_LABELS:
        names.sort(key=lambda name: (name not in decision.route.match.labels, name not in matched))
    result = {}
    for name in names[:MAX_LABELS]:
        value = labels[name]
        is_key = value == decision.features.key
        if name in matched:
            value = UNLISTED_VALUE if is_key and value not in matched[name] else value
        elif hash_unmatched or is_key:
            digest = blake2b(value.encode(errors="replace"), key=_HASH_KEY, digest_size=8)
            value = HASH_PREFIX + digest.hexdigest()
        result[truncate_name(name)] = truncate_name(value)
    return result
