import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import msgspec
import pytest

from control_plane.common.errors import InvalidInputError
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry import ingestion, ratings, rollups, stage_counters, traffic
from control_plane.telemetry.fleet import Instance
from control_plane.telemetry.rollups import DAY, HOUR, MINUTE
from control_plane.telemetry.tables import BreakerEvent, Rating
from runtime_agent import BreakerChange
from runtime_agent.protocol.reply_ids import encode_reply_id
from runtime_agent.protocol.reports import AgentStatus, FleetSpend
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.protocol.shards import CanaryCounts, ShardCounters
from runtime_agent.routing import Arm, decide_route, extract_features
from runtime_agent.rules import load_config
from tests.control_plane.telemetry.reports import build_report, build_row
from tests.support.configs import build_support_config


def get_request_counts(store, dimension="rule", period=timedelta(hours=1)):
    return {
        name: stats.requests
        for name, stats in store.run_query(rollups.get_recent_totals, dimension, period).items()
    }


def start_canary(store, sequence=5):
    with store.database.begin_write() as session:
        fields = {"action": "canary", "author": "a", "reason": "", "digest": "", "last_version": 2}
        session.add(
            ReleaseRow(namespace="default", sequence=sequence, stable_version=1, canary_version=2, **fields)
        )
    return AgentStatus(release=sequence, version=1, canary_version=2)


def build_failure_counts(release):
    return CanaryCounts(release, canary={"questions": {3: ShardCounters(requests=1, failures=1, cost=0.5)}})


def test_duplicate_report_is_counted_once_after_instance_is_deleted(store, replica_factory):
    first = build_report(build_row(calls=3, cost=1.0), instance="a", budgets=("questions",))
    store.ingest_reports(first, first, build_report(build_row(calls=4), instance="a", number=2), first)
    with store.database.begin_write() as session:
        session.query(Instance).delete()
    store.pipeline.delete_expired()
    assert replica_factory().ingest_reports(first).spend["questions"].stable == 1.0
    assert get_request_counts(store) == {"questions": 7}


def test_batch_older_than_deduplication_window_is_dropped(store):
    store.ingest_reports(build_report(build_row(), sealed_at=time.time() - 8 * DAY))
    assert get_request_counts(store) == {}


def test_concurrent_replicas_count_each_batch_once(store, replica_factory):
    reports = [build_report(build_row(cost=1.0), budgets=("questions",)) for _ in range(30)]
    with ThreadPoolExecutor() as pool:
        acks = list(
            pool.map(
                lambda replica_store: replica_store.ingest_reports(*reports),
                [replica_factory() for _ in range(3)],
            )
        )
    assert [ack.spend["questions"].stable for ack in acks] == [30] * 3
    assert get_request_counts(store) == {"questions": 30}


def test_agent_clock_skew_is_corrected(store):
    store.ingest_reports(build_report(build_row(age_s=3 * DAY), sent_at=time.time() - 3 * DAY))
    assert get_request_counts(store) == {"questions": 1}


def test_totals_are_exact_across_rollup_widths(store):
    rows = [build_row(age_s=ago_s) for ago_s in range(0, DAY, 1700)]
    store.ingest_reports(build_report(*rows))
    end = int(time.time()) // MINUTE * MINUTE
    for minutes in (1, 59, 61, 600, 1439):
        start = end - minutes * MINUTE
        result = store.run_query(rollups.get_totals, "arm", start, end).get("stable")
        assert (result.requests if result else 0) == sum(start <= timestamp < end for timestamp, _, _ in rows)


def test_fine_rollups_expire_and_daily_rollups_are_kept_over_a_year(store):
    store.ingest_reports(
        build_report(
            build_row(age_s=400 * DAY),
            build_row(age_s=20 * DAY),
            build_row(age_s=2 * DAY),
            build_row(age_s=5 * HOUR),
            build_row(),
        )
    )
    store.pipeline.delete_expired()
    retained_counts = {
        width: len(store.run_query(rollups.get_time_series, "arm", width, 0, 2**40, ["stable"]))
        for width in (10, MINUTE, HOUR)
    }
    assert retained_counts == {10: 1, MINUTE: 2, HOUR: 3}
    assert get_request_counts(store, period=timedelta(days=401)) == {"questions": 5}


def test_intent_cardinality_limit_keeps_frequent_intents_and_total(store):
    for batch_index in range(3):
        store.ingest_reports(
            build_report(*[build_row("default", f"junk-{batch_index}-{n}") for n in range(600)])
        )
    store.ingest_reports(build_report(build_row("default", "refund", calls=50)))
    result = get_request_counts(store, "unmatched")
    assert result["refund"] == 50
    assert sum(result.values()) == 1850
    assert len(result) < 600


def test_stored_sample_is_bounded_and_preserves_rule_weights(store):
    assert store.run_query(traffic.get_recent_traffic) is None
    frequent_samples = [RequestSample(intent="faq", key=str(n), weight=10) for n in range(250)]
    for _ in range(25):
        store.ingest_reports(
            build_report(
                samples={"questions": frequent_samples, "rare": [RequestSample(intent="rare", key="1")]}
            )
        )
    recent = store.run_query(traffic.get_recent_traffic)
    assert recent.requests == 25 * 2501
    assert sum(sample.weight for sample in recent.samples if sample.intent == "rare") == pytest.approx(25)
    assert len(recent.samples) < 4500
    assert recent.start <= recent.end


def test_canary_counts_accumulate_and_slow_threshold_is_fixed_from_stable(store):
    store.ingest_reports(
        build_report(
            build_row(calls=90, latency_ms=100),
            build_row(calls=10, latency_ms=1000),
            build_row(calls=500, latency_ms=9000, canary=2),
        )
    )
    status = start_canary(store)
    store.ingest_reports(
        build_report(canary=build_failure_counts(5), status=status),
        build_report(canary=build_failure_counts(4)),
    )
    store.ingest_reports(
        build_report(build_row(calls=900, latency_ms=5000), canary=build_failure_counts(5), status=status)
    )
    counters = store.run_query(stage_counters.get_canary_counts, 5).canary["questions"][3]
    assert (counters.requests, counters.failures, counters.cost) == (2, 2, 1.0)
    assert store.run_query(stage_counters.get_canary_counts, 4) == CanaryCounts(4)
    assert store.ingest_reports(build_report(status=status)).slow_ms == pytest.approx(1000, rel=0.1)


def test_ratings_and_breaker_changes_are_stored_and_capped(store, monkeypatch):
    decision = decide_route(
        Arm(load_config(json.dumps(build_support_config())).rules), extract_features({"intent": "faq"})
    )
    ids = [encode_reply_id(decision, "small") for _ in range(3)]
    opened = BreakerChange(time.time(), "small", "cloud", 1, False, "closed", "open", "server", 503)
    for reply_id in ids:
        store.ingest_reports(build_report(ratings={reply_id: False}, breakers=[opened]))
    store.ingest_reports(build_report(ratings={ids[0]: True, ids[1]: False}))
    rated = store.run_query(rollups.get_recent_totals, "rule", timedelta(hours=1))["questions"]
    assert (rated.good, rated.bad) == (1, 2)
    monkeypatch.setattr(ratings, "MAX_RATINGS", 2)
    store.pipeline.delete_expired()
    with store.database.begin_read() as session:
        assert (session.query(Rating).count(), session.query(BreakerEvent).count()) == (2, 3)


def test_ack_has_current_day_spend_by_canary(store):
    store.ingest_reports(
        build_report(
            build_row(cost=5.0),
            build_row(cost=100.0, age_s=DAY),
            build_row(cost=1.0, canary=2),
            shares={2: 0.05},
        )
    )
    ack = store.ingest_reports(
        build_report(build_row(cost=2.0, canary=3), shares={3: 0.25}, budgets=("questions", "new"))
    )
    assert ack.spend == {"questions": FleetSpend(5.0, 3.0, 3, 1.0, 0.25, 0.05), "new": FleetSpend()}


@pytest.mark.parametrize(
    ("invalid_report", "expected_message"),
    [
        (build_report(build_row(cost=-1.0)), "Expected `float` >= 0"),
        (build_report(build_row(calls=10**11)), "too large"),
        (
            build_report(build_row(fallbacks=2)),
            "answered must be >= 0, and fallbacks, degraded and unpriced <= calls",
        ),
        (build_report(build_row(intent="x" * 129)), "length <= 128"),
        (build_report(build_row(faults={"novel": 1})), "Invalid enum value"),
        (build_report(samples={"a": [RequestSample(key={"a": 1})]}), "key must be a string of at most"),
        (build_report(samples={"a": [RequestSample(key="1", labels={"a": "x" * 200})]}), "longer than 128"),
        (build_report(ratings={"chatcmpl-1": True}), "not the id of a Gearplane reply"),
        (msgspec.structs.replace(build_report(), sent_at=1e30), "sent_at"),
    ],
)
def test_invalid_report_is_rejected_with_cause(invalid_report, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        ingestion.parse_report(msgspec.json.encode(invalid_report))
