"""The request log's bounds in the database, and its backpressure."""

import json
import time

import pytest

from control_plane.db.engine import Database
from control_plane.request_log.admission import BATCHES_PER_S, ENTRIES_PER_S, AdmissionController
from control_plane.request_log.queries import RequestFilters, list_requests
from control_plane.request_log.store import RequestStore
from control_plane.services import ControlPlane
from runtime_agent.protocol.request_entries import compute_sample_position


@pytest.fixture
def database(database_url):
    database = Database(database_url)
    ControlPlane(database, None)
    yield database
    database.close()


def build_entry(request_id, **fields):
    return {"id": request_id, "time": time.time(), "outcome": "answered", "version": 1, "rule": "r"} | fields


def store_entries(database, entries, gap=None):
    store = RequestStore(database, max_routine_rows=10, max_priority_rows=10)
    batch = {"service": "s", "host": "h", "sent_at": time.time(), "entries": entries, "gap": gap}
    store.ingest_batch("default", json.dumps(batch).encode())
    store.delete_expired()


def query_requests(database, **filters):
    with database.begin_read() as session:
        return list_requests(session, "default", RequestFilters(**filters))


def test_eviction_keeps_failures_and_other_callers_and_marks_tasks(database):
    entries = [build_entry("step", task_id="t"), build_entry("rare", outcome="failed", key="a", task_id="t")]
    entries += [build_entry(f"flood-{index}", outcome="failed", key="b") for index in range(100)]
    entries += [build_entry(f"routine-{index}") for index in range(100)]
    store_entries(database, entries)
    assert len(query_requests(database).requests) == 20
    listing = query_requests(database, task_id="t")
    assert [request.id for request in listing.requests] == ["rare"]
    assert listing.task.may_be_incomplete


def test_duplicate_invalid_and_expired_entries_are_dropped(database):
    entry = build_entry("valid", outcome="from_a_newer_agent", intent="a\0b", new_field=1)
    for _ in range(2):
        store_entries(database, [entry, {"id": 1}, build_entry("expired", time=time.time() - 15 * 86_400)])
    assert [request.id for request in query_requests(database).requests] == ["valid"]


def test_gap_marks_only_tasks_outside_the_sample(database):
    task_ids = sorted("ab", key=compute_sample_position)
    gap = {"start": time.time(), "end": time.time(), "sample_rate": compute_sample_position(task_ids[1])}
    store_entries(database, [build_entry(name, task_id=name) for name in task_ids], gap)
    assert [query_requests(database, task_id=name).task.may_be_incomplete for name in task_ids] == [
        False,
        True,
    ]


def test_large_fleet_converges_to_the_rate_limits():
    now, agent_count = 0.0, 2000
    controller = AdmissionController(lambda: now)
    acks = [controller.record_batch("default", 0) for _ in range(agent_count)]
    schedule = [(ack.delay_s, ack) for ack in acks]
    entry_counts = []
    for now, ack in schedule:
        if now > 2000:
            break
        entry_count = min(ack.max_entries, int(1000 * ack.sample_rate))
        next_ack = controller.record_batch("default", entry_count)
        schedule.append((now + next_ack.delay_s, next_ack))
        if now > 1000:
            entry_counts.append(entry_count)
    assert len(entry_counts) <= 1010 * BATCHES_PER_S
    assert 300 * ENTRIES_PER_S <= sum(entry_counts) <= 1200 * ENTRIES_PER_S
