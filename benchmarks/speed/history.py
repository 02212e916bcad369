"""Populates a server with versions, metrics, a traffic sample, a fleet, keys and requests."""

import itertools
import json
import time
from contextlib import closing
from datetime import timedelta
from hashlib import sha256

import sqlalchemy as sa

from benchmarks.gateway_keys import create_keys
from benchmarks.speed import inputs
from control_plane.audit import AuditEvent
from control_plane.db.engine import Database
from control_plane.namespaces import Namespace
from control_plane.releases.tables import ReleaseRow
from control_plane.request_log.store import RequestStore
from control_plane.versions.tables import Version
from runtime_agent.protocol.request_entries import MAX_BATCH_ENTRIES
from tests.control_plane.telemetry.reports import build_report, build_row, send_report, store_rows

ACTIVE_ROUTE_COUNT = 20
_HOUR_S = 3600


def populate_server(server, route_count, version_count, day_count):
    """Populate `server`, with a key and ten requests for each version. Return the live version's number."""
    api = server.api
    for revision in (1, 2):
        api.publish(
            inputs.render_yaml(inputs.build_config(route_count, last_route=inputs.GEARS, revision=revision))
        )
    _copy_version(server, version_count - 2)
    for revision in (3, 4):
        api.publish(
            inputs.render_yaml(inputs.build_config(route_count, last_route=inputs.GEARS, revision=revision)),
            force=True,  # the live version has another author
        )
    ages_s = [*range(0, _HOUR_S, 60), *range(_HOUR_S, day_count * 24 * _HOUR_S, _HOUR_S)]
    store_rows(api, *(row for age_s in ages_s for row in build_rows(age_s)))
    for _ in range(50):
        assert send_report(api, build_report(*build_rows(0))).status == 200
    with server.create_agent() as agent:
        record_traffic(agent)
    create_keys(server, "default", version_count)
    _store_requests(server, 10 * version_count)
    return api.get()["release"]["stable_version"]


def record_traffic(agent):
    for intent, key, input_tokens, output_tokens in inputs.generate_traffic(5000):
        decision = agent.route(intent=intent, key=key, est_input_tokens=input_tokens)
        agent.record(
            decision,
            ok=True,
            latency_ms=output_tokens,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
        )


def build_rows(age_s):
    tokens = {"input_tokens": 90_000, "output_tokens": 20_000, "cost": 0.4}
    return [
        build_row(
            f"route-{index}",
            f"intent-{index}",
            "medium",
            calls=100,
            age_s=age_s,
            latency_ms=300 + 50 * index,
            **tokens,
        )
        for index in range(ACTIVE_ROUTE_COUNT - 1)
    ] + [build_row("last", "support", "small", calls=100, age_s=age_s, gear="fast", **tokens)]


def _store_requests(server, count):
    """Store `count` requests in tasks of ten steps. One in 30 failed. The API would admit only a sample."""
    now = time.time()

    def build_entry(number):
        attempt = {
            "model": "small",
            "request_id": f"req_{number}",
            "fault": None if number % 30 else "timeout",
        }
        entry = {"id": f"request-{number}", "time": now - count + number, "task_id": f"task-{number // 10}"}
        entry |= {"outcome": "answered" if number % 30 else "failed", "model": "small", "version": 1}
        return entry | {
            "rule": "last",
            "intent": "support",
            "key": f"key-{number % 50}",
            "attempts": [attempt],
        }

    with closing(Database(server.database_url)) as database:
        store = RequestStore(database)
        for numbers in itertools.batched(range(count), MAX_BATCH_ENTRIES, strict=False):
            batch = {"service": "shop", "host": "host-1", "sent_at": time.time()}
            store.ingest_batch(
                "default", json.dumps(batch | {"entries": [*map(build_entry, numbers)]}).encode()
            )


def _copy_version(server, last_number):
    """Duplicate the rows of one publish up to `last_number`: 10,000 real publishes would take minutes."""
    database = Database(server.database_url)
    with database.begin_write() as session:

        def read_newest_row(table, order):
            return dict(session.execute(sa.select(table.__table__).order_by(order.desc())).mappings().first())

        version, release = (
            read_newest_row(Version, Version.number),
            read_newest_row(ReleaseRow, ReleaseRow.sequence),
        )
        event = read_newest_row(AuditEvent, AuditEvent.id)
        del event["id"]
        sequence_offset = int(time.time() * 1000) - 10**9
        versions, releases = [], []
        for number in range(version["number"] + 1, last_number + 1):
            created_at = version["created_at"] - timedelta(minutes=last_number - number)
            authorship = {"author": f"author-{number % 12}", "created_at": created_at}
            identity = {"number": number, "base": number - 1, "hash": sha256(b"%d" % number).hexdigest()}
            versions.append(version | authorship | identity)
            releases.append(
                release | authorship | {"sequence": sequence_offset + number, "stable_version": number}
            )
        for table, copies in (
            (Version, versions),
            (ReleaseRow, releases),
            (AuditEvent, [event] * len(versions)),
        ):
            session.execute(sa.insert(table), copies)
        session.execute(sa.update(Namespace).values(last_version=last_number))
    database.close()
