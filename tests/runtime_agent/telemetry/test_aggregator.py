"""Agent-side counting: bounded memory, exact totals and unbiased samples."""

import json
import statistics
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from control_plane.telemetry.ingestion import parse_report
from runtime_agent import CallRecord
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.batches import MAX_RATINGS_SIZE, MAX_ROWS, MAX_SAMPLES, PendingCounts, ReportBatch
from runtime_agent.protocol.records import Attempt
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.report_schedule import ReportScheduler
from runtime_agent.protocol.reports import FleetSpend, ReportAck
from runtime_agent.protocol.reservoir import downsample_by_rule
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.protocol.stats import CallStats, SeriesKey, get_latency_step
from runtime_agent.routing import Arm, ArmRole, decide_route, extract_features
from runtime_agent.rules import load_config
from runtime_agent.telemetry.aggregator import Aggregator
from tests.control_plane.telemetry.reports import build_report
from tests.support.configs import build_support_config

ARM = Arm(load_config(json.dumps(build_support_config())).rules)


@pytest.fixture
def aggregator():
    return Aggregator(reporting=True)


def make_decision(**features):
    return decide_route(ARM, extract_features(features))


def build_answered_record(decision, **fields):
    usage = {name: value for name, value in fields.items() if name.endswith(("_tokens", "cost"))}
    attempts = (Attempt(decision.model, None, 10, **usage),)
    return CallRecord(
        "id", 1e9, decision, decision.model, "answered", attempts, **{"latency_ms": 10} | fields
    )


def sum_stats(counts):
    return CallStats.from_parts(stats for rows in counts.slots.values() for stats in rows.values())


def sum_weights(counts, rule):
    return sum(sample.weight for sample in counts.samples.get(rule, ()))


def test_high_cardinality_features_use_bounded_memory_and_keep_totals(aggregator):
    def count_unique_requests(numbers):
        for number in numbers:
            text = f"{number:01000}"[::-1]
            aggregator.count_routed_request(
                make_decision(intent=text, key=text, labels={text: text + "!"}), None
            )

    count_unique_requests(range(1000))
    tracemalloc.start()
    count_unique_requests(range(1000, 6000))
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    aggregator.count_routed_request(make_decision(intent="faq"), None)
    counts = aggregator.drain_counts()
    assert allocated_bytes < 400_000
    assert (sum_stats(counts).requests, sum_weights(counts, "default")) == (6001, pytest.approx(6000))
    assert "faq" in {series.intent for rows in counts.slots.values() for series in rows}


_TEXT = st.text(st.characters(categories=["Cs", "Cc", "Lo", "Ll"]), max_size=4) | st.just("𝒳" * 300)
_AMOUNT = st.integers(0, 10**12)  # the range of a caller's estimates, which is the widest


@given(
    _TEXT,
    st.dictionaries(_TEXT, _TEXT, max_size=30),
    st.tuples(_AMOUNT, _AMOUNT, _AMOUNT),
    st.floats(0, 1e9),
)
def test_server_accepts_report_for_any_features_and_usage(intent, labels, tokens, latency_ms):
    aggregator, decision = Aggregator(reporting=True), make_decision(intent=intent, key=intent, labels=labels)
    aggregator.set_release(CompiledRelease(1, "publish", 1, ARM))
    tokens = tokens[0], min(tokens[:2]), tokens[2]
    usage = dict(zip(("input_tokens", "cached_tokens", "output_tokens"), tokens, strict=True))
    cost = ARM.rules.models["medium"].compute_cost(tokens[0], tokens[2], tokens[1])
    aggregator.count_call(
        build_answered_record(decision, latency_ms=latency_ms, cost=cost, **usage), {"messages": 5}
    )
    sent = msgspec.structs.replace(
        build_report(), batches=(ReportBatch.from_counts(aggregator.drain_counts(), 1, 1e9),)
    )
    assert [stats.calls for _, _, stats in parse_report(msgspec.json.encode(sent)).batches[0].rows] == [1]


def test_concurrent_drain_loses_no_counts(aggregator):
    record, drained = build_answered_record(make_decision(intent="faq")), PendingCounts()
    with ThreadPoolExecutor() as pool:
        workers = [
            pool.submit(lambda: [aggregator.count_call(record) for _ in range(5000)]) for _ in range(4)
        ]
        while not all(worker.done() for worker in workers):
            drained.merge_counts(aggregator.drain_counts())
    drained.merge_counts(aggregator.drain_counts())
    assert sum_stats(drained).calls == aggregator.get_totals().rows[0][1].calls == 20_000
    assert sum_weights(drained, "questions") == pytest.approx(20_000)


def test_routed_then_recorded_request_is_counted_once(aggregator):
    decision, drained = make_decision(intent="faq"), PendingCounts()
    for routed, recorded in [(100, 60), (0, 40), (300, 100)]:
        for _ in range(routed):
            aggregator.count_routed_request(decision, None)
        for _ in range(recorded):
            aggregator.count_call(build_answered_record(decision, routed_before=True))
        drained.merge_counts(aggregator.drain_counts())
    assert (sum_stats(drained).requests, sum_stats(drained).calls) == (400, 200)
    assert sum_weights(drained, "questions") == pytest.approx(400)


def test_sample_is_uniform_over_arrival_order(aggregator):
    decisions, sizes = [make_decision(est_input_tokens=size) for size in range(1000)], []
    for _ in range(160):
        for decision in decisions:
            aggregator.count_routed_request(decision, None)
        sizes += [sample.est_input_tokens for sample in aggregator.drain_counts().samples["default"]]
    assert statistics.mean(sizes) == pytest.approx(500, abs=40)  # seven standard errors


def test_busy_rule_is_sampled_less_and_keeps_its_weight(aggregator):
    sample_counts = []
    for request_count in (2000, 2000, 2000, 2000, 8, 12):
        for _ in range(request_count):
            aggregator.count_routed_request(make_decision(), None)
        counts = aggregator.drain_counts()
        assert sum_weights(counts, "default") == pytest.approx(request_count)
        sample_counts.append(len(counts.samples["default"]))
    assert (sample_counts[:1], sample_counts[-2:]) == ([64], [8, 12])
    assert statistics.mean(sample_counts[2:4]) < 48


@given(
    st.dictionaries(st.text(max_size=2), st.lists(st.floats(0.01, 1e6), min_size=1, max_size=40)),
    st.integers(1, 50),
)
def test_downsampling_preserves_weight_of_each_rule(weights, size):
    downsampled = downsample_by_rule(
        {
            rule: [RequestSample(weight=item) for item in rule_weights]
            for rule, rule_weights in weights.items()
        },
        size,
    )
    assert sum(map(len, downsampled.values())) <= size + len(weights)
    assert {rule: sum(item.weight for item in downsampled[rule]) for rule in downsampled} == pytest.approx(
        {rule: sum(rule_weights) for rule, rule_weights in weights.items()}
    )


def test_backlog_is_downsampled_and_keeps_totals_during_long_outage():
    backlog = PendingCounts()
    for hour in range(72):
        rows = {SeriesKey("default", f"{hour}-{n}", "m", "", 0): CallStats(requests=1) for n in range(100)}
        samples = {"default": [RequestSample(weight=2) for _ in range(50)]}
        ratings = {f"{hour}-{n}".ljust(2000): True for n in range(10)}
        backlog.merge_counts(PendingCounts({hour * 3600: rows}, samples=samples, ratings=ratings))
    assert sum(map(len, backlog.slots.values())) <= MAX_ROWS
    assert len(backlog.samples["default"]) <= MAX_SAMPLES
    assert sum(map(len, backlog.ratings)) <= MAX_RATINGS_SIZE
    assert (sum_stats(backlog).requests, sum_weights(backlog, "default")) == (7200, pytest.approx(7200))


def test_quantile_error_is_within_two_percent():
    stats = CallStats()
    for latency_ms in range(1, 5001):
        step = get_latency_step(latency_ms)
        stats.latencies[step] = stats.latencies.get(step, 0) + 1
    assert (stats.compute_quantile_ms(0.5), stats.compute_quantile_ms(0.95)) == pytest.approx(
        (2500, 4750), rel=0.02
    )


def test_report_interval_shortens_for_canary_and_budget_down_to_server_minimum():
    stable, canary = CompiledRelease(1, "publish", 1, ARM), CompiledRelease(1, "canary", 2, ARM, ARM)
    assert 4 <= ReportScheduler().schedule_next_report(stable, {}, ReportAck()) <= 5
    assert 1 <= ReportScheduler().schedule_next_report(canary, {}, ReportAck()) <= 1.25
    assert 4 <= ReportScheduler().schedule_next_report(canary, {}, None) <= 5
    assert 2.4 <= ReportScheduler().schedule_next_report(canary, {}, ReportAck(least_interval_s=3)) <= 3
    rate_limited = ReportScheduler()
    assert 8 <= rate_limited.schedule_next_report(stable, {}, ReportAck(least_interval_s=10)) <= 10
    retry_delays = sorted(rate_limited.schedule_next_report(stable, {}, None) for _ in range(500))
    assert 5 <= retry_delays[0] < 6 < 9 < retry_delays[-1] <= 10
    assert 48 <= rate_limited.schedule_next_report(stable, {}, ReportAck(least_interval_s=1e9)) <= 60
    scheduler = ReportScheduler()
    delays = [
        scheduler.schedule_next_report(stable, {"a": 100}, ReportAck(spend={"a": FleetSpend(spent)}))
        for spent in (0, 99.9, 101)
    ]
    assert [delay_s <= 0.1 for delay_s in delays] == [False, True, False]


def test_expedited_report_respects_server_minimum_interval():
    def get_delays(min_interval_s):
        scheduler = ReportScheduler()
        scheduled_s = scheduler.schedule_next_report(
            CompiledRelease(1, "publish", 1, ARM), {}, ReportAck(least_interval_s=min_interval_s)
        )
        return scheduled_s, scheduler.expedite_report()

    assert ReportScheduler().expedite_report() <= 0
    assert get_delays(0.02)[1] <= 0.021
    assert get_delays(1)[1] <= 1.001
    scheduled_s, expedited_s = get_delays(60)
    assert scheduled_s - 5 < expedited_s <= scheduled_s


@pytest.mark.parametrize("called_first", [False, True])
def test_new_machine_is_limited_to_remaining_canary_budget(tmp_path, called_first):
    spend_counters, canary = (
        SpendLedger(tmp_path, "source", "default"),
        Arm(ARM.rules, 3, role=ArmRole.CANARY, share=0.1),
    )
    account = spend_counters.get_account("rule")
    if called_first:
        account.settle_amount(canary, 0, 1)
    spend_counters.merge_fleet_spend(spend_counters.today, "rule", FleetSpend(50, 14, 3, 8, 0.1, 0.1))
    spend = account.read_state()
    headrooms = [spend.compute_headroom(arm, 100, with_reservations=True) for arm in (canary, ARM)]
    assert headrooms == pytest.approx([4, 36])
