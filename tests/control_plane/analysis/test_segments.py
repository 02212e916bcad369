import itertools

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from control_plane.analysis.stats.affected_rules import find_affected_rules
from runtime_agent.protocol.reply_ids import compute_shard
from runtime_agent.protocol.shards import (
    UNAFFECTED_SEGMENT,
    CanaryCounts,
    SegmentClassifier,
    ShardCounters,
    ShardKey,
)
from runtime_agent.routing import Arm, ArmRole, Features, decide_route
from tests.control_plane.analysis.configs import MODELS, build_config, build_route


def test_rerouted_request_has_same_segment_in_both_arms():
    stable = build_config(build_route("short", "tiny", {"est_input_tokens_lt": 100}))
    canary = build_config(build_route("short", "tiny", {"est_input_tokens_lt": 500}))
    segments = SegmentClassifier(stable.rules, canary.rules)
    moved = Features(est_input_tokens=300, key="ann")
    assert segments.get_shard_key(decide_route(Arm(stable.rules), moved)) == ShardKey(
        False, "short", compute_shard("ann")
    )
    assert segments.get_shard_key(decide_route(Arm(canary.rules, role=ArmRole.CANARY), moved)) == ShardKey(
        True, "short", compute_shard("ann")
    )
    assert {segments.classify_request(Features(est_input_tokens=size)) for size in (50, 900)} == {
        UNAFFECTED_SEGMENT
    }


def test_changed_model_affects_rules_that_reference_it():
    routes = build_route("a", "mid", fallback="tiny"), build_route("b", "mid"), build_route("c", "tiny")
    changed = MODELS | {"tiny": MODELS["tiny"] | {"timeout_ms": 5}}
    assert find_affected_rules(build_config(*routes), build_config(*routes, models=changed)) == ("a", "c")


def test_renaming_reordering_and_notes_affect_nothing():
    stable = build_config(build_route("a", "mid"), build_route("b", "tiny"))
    canary = build_config(
        build_route("b", "tiny", note="why"), build_route("renamed", "mid", {"intent": "a"})
    )
    assert find_affected_rules(stable, canary) == ()


_matches = st.fixed_dictionaries(
    {},
    optional={
        "intent": st.lists(st.sampled_from("ab"), min_size=1, unique=True),
        "tools_count_gte": st.integers(0, 2),
        "est_output_tokens_lte": st.integers(0, 2),
    },
)
_routes = st.lists(st.tuples(st.sampled_from(["big", "mid"]), _matches), max_size=3)


@settings(max_examples=200)
@given(_routes, _routes, _routes, _routes, st.integers(0, 3), st.integers(0, 3))
def test_affected_rules_match_brute_force_routing(prefix, old, new, suffix, old_assumed, new_assumed):
    stable, canary = (
        build_config(
            *(build_route(f"r{index}", *route_spec) for index, route_spec in enumerate(routes)),
            assumed_output_tokens=assumed,
        )
        for routes, assumed in ((prefix + old + suffix, old_assumed), (prefix + new + suffix, new_assumed))
    )
    expected = set()
    for intent, tools, output in itertools.product([None, "a", "b"], [None, 0, 1, 2], [None, 0, 1, 2, 3]):
        features = Features(intent=intent, tools_count=tools, est_output_tokens=output)
        before, after = (decide_route(Arm(config.rules), features) for config in (stable, canary))
        if before.chain != after.chain:
            expected.add(after.rule)
    assert set(find_affected_rules(stable, canary)) == expected


def test_counts_round_trip_through_json_and_merge():
    counts, slot = CanaryCounts(7), ShardKey(True, "faq", 3)
    counts.get_counters(slot).merge(
        ShardCounters(requests=1, fallbacks=1, timed=1, slow=1, cost=0.5, latencies={9: 1})
    )
    counts.get_counters(slot).merge(
        ShardCounters(requests=1, failures=1, unpriced=1, blocked=ShardCounters(1, 1))
    )
    counts.add_rating(slot, good=False)
    total = CanaryCounts(7)
    for _ in range(2):
        total.merge(msgspec.json.decode(msgspec.json.encode(counts), type=CanaryCounts))
    expected = ShardCounters(
        requests=4,
        failures=2,
        fallbacks=2,
        timed=2,
        slow=2,
        unpriced=2,
        cost=1,
        bad=2,
        latencies={9: 2},
        blocked=ShardCounters(2, 2),
    )
    assert total == CanaryCounts(7, canary={"faq": {3: expected}})
    with pytest.raises(ValueError, match="release 8"):
        total.merge(CanaryCounts(8))


@pytest.mark.parametrize(
    "shards", ['{"64": [1]}', '{"0": [-1]}', '{"0": [1, 2]}', '{"0": [1, 0, 0, 0, 0, 0, 0, 0, 0, {"9": 2}]}']
)
def test_invalid_counts_fail_validation(shards):
    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode(f'{{"release": 1, "stable": {{"": {shards}}}}}', type=CanaryCounts)
