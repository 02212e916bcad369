"""Measures the CPU cost of telemetry in the agent and the server. Run: python -m benchmarks.telemetry_costs

Each result is the minimum CPU time of several repetitions.
"""

import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from control_plane import namespaces
from control_plane.db.engine import Database
from control_plane.insights.breakdown import compute_breakdown
from control_plane.insights.periods import TimeWindow
from control_plane.telemetry import aggregation, ingestion, rollups
from control_plane.telemetry.pipeline import TelemetryPipeline
from runtime_agent import CallRecord
from runtime_agent.protocol.batches import ReportBatch
from runtime_agent.protocol.records import Attempt
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.reports import AgentReport, AgentStatus
from runtime_agent.protocol.stats import CallStats, SeriesKey
from runtime_agent.routing import Arm, decide_route, extract_features
from runtime_agent.rules import load_config
from runtime_agent.telemetry.aggregator import Aggregator
from runtime_agent.telemetry.journal import Journal


def measure_min_cpu_s(function: Callable[[], object], repetitions: int = 7) -> float:
    durations = []
    for _ in range(repetitions):
        started_at = time.process_time()
        function()
        durations.append(time.process_time() - started_at)
    return min(durations)


def build_arm(rule_count: int) -> Arm:
    routes = [
        {"name": f"r{index}", "match": {"intent": f"i{index}"}, "target": "m"} for index in range(rule_count)
    ]
    models = {"m": {"provider": "p", "priority": 1, "cost_per_k": 1}}
    return Arm(load_config(json.dumps({"models": models, "routes": routes})).rules)


def build_traffic(rule_count: int, request_count: int) -> tuple[Aggregator, list[CallRecord]]:
    arm, aggregator = build_arm(rule_count), Aggregator(reporting=True)
    aggregator.set_release(CompiledRelease(1, "publish", 1, arm))
    decisions = [
        decide_route(arm, extract_features({"intent": f"i{index % rule_count}", "key": index}))
        for index in range(request_count)
    ]
    attempts = (Attempt("m", None, 1, input_tokens=900, output_tokens=100, cost=1),)
    return aggregator, [
        CallRecord(
            "", time.time(), decision, "m", "answered", attempts, random.lognormvariate(6, 1), 900, 0, 100, 1
        )
        for decision in decisions
    ]


def time_agent(rule_count: int, request_count: int = 100_000) -> None:
    aggregator, records = build_traffic(rule_count, rule_count)
    # Reuse the records: in production, a decision is still in the CPU cache when it is counted.
    records *= request_count // rule_count
    routing_s = measure_min_cpu_s(
        lambda: (
            [aggregator.count_routed_request(record.decision, None) for record in records],
            aggregator.drain_counts(),
        )
    )

    def count_calls(journal_directory: Path | None = None) -> None:
        aggregator.journal = journal = journal_directory and Journal(journal_directory, "benchmark")
        for record in records:
            aggregator.count_call(record)
        aggregator.drain_counts()
        if journal:
            journal.close(delete=True)

    calling_s = measure_min_cpu_s(count_calls)
    with tempfile.TemporaryDirectory() as directory:
        journaling_s = measure_min_cpu_s(lambda: count_calls(Path(directory)))
    route_us, call_us, journal_us = (
        cpu_s / request_count * 1e6 for cpu_s in (routing_s, calling_s, journaling_s)
    )
    print(
        f"{rule_count} rules: route {route_us:.2f} µs, call {call_us:.2f} µs, journaled {journal_us:.2f} µs"
    )


def create_database(path: Path) -> Database:
    database = Database(f"sqlite:///{path}")
    database.migrate()
    with database.begin_write() as session:
        namespaces.create_namespace(session, "default", "benchmark")
    return database


def time_ingestion(directory: Path, report_count: int = 300) -> None:
    database, (aggregator, records) = create_database(directory / "ingestion"), build_traffic(20, 50)
    for record in records:
        aggregator.count_call(record)
    batch = ReportBatch.from_counts(aggregator.drain_counts(), 1, time.time())
    pipeline = TelemetryPipeline(database)
    bodies = [
        msgspec.json.encode(AgentReport(str(index), "s", "h", 1, AgentStatus(1, 1), batches=(batch,)))
        for index in range(report_count)
    ]
    ingestion_s = measure_min_cpu_s(
        lambda: [pipeline.ingest_report("default", ingestion.parse_report(body)) for body in bodies], 1
    )
    aggregation_s = measure_min_cpu_s(lambda: aggregation.aggregate_batches(database), 1)
    ingest_ms, aggregate_ms = ingestion_s / report_count * 1000, aggregation_s / report_count * 1000
    print(f"50-call report: {ingest_ms:.2f} ms to ingest, {aggregate_ms:.2f} ms to aggregate")


def time_reads(directory: Path, rule_count: int) -> None:
    stats = CallStats(requests=90, calls=90, cost=1.0, latencies=dict.fromkeys(range(25, 55), 3))
    rows = {SeriesKey(f"r{index}", f"i{index}", "m", "", 0): stats for index in range(rule_count)}
    now, durations = int(time.time()), {}
    for days in (3, 30):
        database = create_database(directory / f"reads-{rule_count}-{days}")
        recent_timestamps = [*range(now - 1800, now, 10), *range(now - 7200, now - 1800, 60)]
        with database.begin_write() as session:
            for hour in range(now - days * rollups.DAY, now - 7200, rollups.HOUR):
                rollups.apply_increments(session, "default", rollups.compute_increments({hour: rows}))
            rollups.apply_increments(
                session, "default", rollups.compute_increments(dict.fromkeys(recent_timestamps, rows))
            )
        TelemetryPipeline(database).delete_expired()
        with database.begin_read() as session:
            for period in ("15m", "24h", "7d", "30d", "1y"):
                window = TimeWindow.from_period(session, "default", period)
                durations[period, days] = measure_min_cpu_s(
                    lambda window=window: compute_breakdown(window, "rule").model_dump_json()
                )
    for period in ("15m", "24h", "7d", "30d", "1y"):
        duration_ms = durations[period, 30] * 1000
        ratio = durations[period, 30] / durations[period, 3]
        print(f"{rule_count} rules, {period}: {duration_ms:.0f} ms with 30 days, {ratio:.1f}× that with 3")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for rule_count in (10, 1000):
            time_agent(rule_count)
        time_ingestion(Path(directory))
        for rule_count in (20, 200):
            time_reads(Path(directory), rule_count)


if __name__ == "__main__":
    main()
