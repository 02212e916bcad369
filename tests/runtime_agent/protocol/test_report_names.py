"""Names that release 0.1.0 lacks reach a server that knows them."""

import msgspec
import pytest

from control_plane.common.errors import InvalidInputError
from control_plane.telemetry.ingestion import parse_report
from runtime_agent.protocol import report_names
from runtime_agent.protocol.records import BreakerChange
from runtime_agent.protocol.reports import NewName
from tests.control_plane.telemetry.reports import build_report, build_row


def test_server_restores_the_names_that_it_knows(monkeypatch):
    # No fault is newer than release 0.1.0 yet, so treat one as new.
    monkeypatch.setattr(report_names, "_BASE_FAULTS", report_names._BASE_FAULTS - {"quota"})
    report = build_report(
        build_row(calls=9, faults={"quota": 2, "reported": 1}, fallback_reasons={"disabled": 3, "budget": 1}),
        build_row(faults={"quota": 1}),
        breakers=[BreakerChange(1, "small", "cloud", 1, False, "closed", "open", "quota")],
    )
    sent = report_names.extract_new_names(report)
    assert b"quota" not in msgspec.json.encode(sent.batches)
    assert parse_report(msgspec.json.encode(sent)).batches == report.batches


@pytest.mark.parametrize(
    "entry",
    [
        NewName(2, "faults", 0, "quota"),
        NewName(1, "breakers", 0, "quota"),
        NewName(1, "faults", 0, "quota", 2),
    ],
)
def test_name_that_matches_nothing_is_refused(entry):
    report = msgspec.structs.replace(build_report(build_row(faults={"reported": 1})), new_names=[entry])
    with pytest.raises(InvalidInputError, match="matches nothing"):
        parse_report(msgspec.json.encode(report))
