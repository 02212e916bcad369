import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
import sqlalchemy as sa

from control_plane import audit, namespaces
from control_plane.common.errors import TooManyRequestsError
from control_plane.db.engine import Database, get_utc_now
from control_plane.telemetry import fleet
from control_plane.telemetry.fleet import Instance
from control_plane.telemetry.pipeline import TelemetryPipeline
from runtime_agent.protocol.reports import AgentReport, AgentStatus
from tests.control_plane.telemetry.reports import build_report, build_row


@pytest.mark.parametrize(("size", "interval_s", "silent"), [(100, 1, 99), (1000, 10, 0), (7000, 60, 0)])
def test_report_interval_and_silence_cutoff_scale_with_fleet_size(tmp_path, size, interval_s, silent):
    database = Database(f"sqlite:///{tmp_path / 'gearplane.db'}")
    database.migrate()
    values = {"namespace": "default", "service": "s", "host": "h", "pid": 1}
    values |= {"status": '{"release":1,"version":1}'}
    with database.begin_write() as session:
        namespaces.create_namespace(session, "default", audit.SYSTEM_ACTOR)
        values["last_seen"] = get_utc_now() - timedelta(seconds=21)
        session.execute(sa.insert(Instance), [values | {"id": str(number)} for number in range(size)])

    receipt = TelemetryPipeline(database).ingest_report(
        "default", AgentReport("0", "s", "h", 1, AgentStatus(1, 1))
    )

    assert receipt.least_interval_s == interval_s
    with database.begin_read() as session:
        assert fleet.get_fleet(session, "default").counts["silent"] == silent
    database.close()


def test_concurrent_reports_count_once_and_rejections_are_isolated(database_url, monkeypatch):
    monkeypatch.setattr(fleet, "MAX_INSTANCES", 20)
    database = Database(database_url)
    database.migrate()
    with database.begin_write() as session:
        namespaces.create_namespace(session, "default", audit.SYSTEM_ACTOR)
    pipeline = TelemetryPipeline(database)

    def try_ingest_report(instance, number=1):
        with suppress(TooManyRequestsError):
            return pipeline.ingest_report(
                "default", build_report(build_row(cost=1), instance=f"agent-{instance}", number=number)
            )

    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(try_ingest_report, sorted([*range(20)] * 2)))
        mixed = [instance for known in range(20) for instance in (known, known + 20, known)]
        receipts = pool.map(try_ingest_report, mixed, itertools.repeat(2))
        assert list(map(bool, receipts)) == [instance < 20 for instance in mixed]
    receipt = pipeline.ingest_report(
        "default", build_report(instance="agent-0", number=3, budgets=("questions",))
    )
    assert receipt.spend["questions"].stable == 40
    database.close()
