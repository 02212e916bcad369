import re
from contextlib import closing

import pytest
import sqlalchemy as sa

from control_plane.db.engine import CHANGES_LOCK, Database, list_revisions, upgrade_schema
from control_plane.operations.etcd_checks import check_version
from runtime_agent.protocol.reports import AgentStatus
from runtime_agent.transport.etcd import EtcdError
from tests.control_plane.operations.commands import get_server_options, run_doctor, run_successfully
from tests.control_plane.telemetry.reports import build_report, send_report
from tests.support import postgres
from tests.support.configs import build_support_config
from tests.support.etcd import EtcdServer
from tests.support.ports import find_free_port
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient, invite_user


def test_doctor_reports_new_healthy_and_broken_installation(tmp_path):
    with ServeProcess(tmp_path, database="sqlite") as server:
        api, options = server.api, get_server_options(server)
        initial_findings = run_doctor(*options)
        assert "warning delivery: default: nothing is published" in initial_findings
        assert "No admin can sign in" in initial_findings

        ConsoleHttpClient(server.url).accept_invitation(invite_user(api, "admin", "*")[1])
        sequence = api.publish(build_support_config())["release"]["sequence"]
        assert run_doctor(*options).startswith("warning agents: default: no agent reports")
        send_report(api, build_report(instance="a", status=AgentStatus(sequence, 1, providers=("cloud",))))
        assert run_doctor(*options) == ""
        report = run_successfully("doctor", *options)
        version = re.search(r"\(etcd ([\d.]+)\)", report)[1]
        warnings = list(check_version(version, is_managed=True))
        assert all(warning.text in report for warning in warnings)
        assert report.endswith(f"Problems: 0. Warnings: {len(warnings)}.\n")

        send_report(api, build_report(instance="a", status=AgentStatus(sequence, 1, providers=("local",))))
        send_report(
            api,
            build_report(instance="b", status=AgentStatus(sequence, 1, source_fault="the request timed out")),
        )
        for name in "cd":
            send_report(api, build_report(instance=name, status=AgentStatus(1, 1, rejection="a wrong hash")))
        (server.data_dir / "admin.env").chmod(0o644)
        (token,) = (token for token in api.get("/tokens")["tokens"] if token["name"] == "agent")
        api.send_request("DELETE", f"/tokens/{token['id']}")
        for child in server.list_children():
            child.kill()
        server.kill()
        failure_findings = run_doctor(*options)
    for expected_message in [
        f"problem server: {server.url} is unreachable",
        "Start `gearplane serve`, which runs it",
        f"chmod 600 {server.data_dir}/admin.env",
        "agent.env: The token is unknown or was revoked",
        "shop has not bound the provider cloud, so it cannot call large, medium, small",
        "cannot watch etcd, and serves its last release: the request timed out",
        "and 1 more: rejected the release: a wrong hash",
    ]:
        assert expected_message in failure_findings


def test_doctor_reports_wrong_directory_and_creates_nothing(tmp_path):
    findings = run_doctor("--data-dir", tmp_path / "typo")
    assert "no database in" in findings
    assert "no server has run in" in findings
    assert list(tmp_path.iterdir()) == []


def test_doctor_reports_missing_outdated_or_incomplete_schema_without_migrating(database_url, tmp_path):
    def check_database():
        return run_doctor("--data-dir", tmp_path, "--database-url", database_url)

    assert "has no tables" in check_database()
    with closing(Database(database_url)) as database:
        with database.begin_transaction(CHANGES_LOCK, disable_timeout=True) as connection:
            upgrade_schema(connection, list_revisions()[0])
        assert f"The schema is {list_revisions()[0]}" in check_database()
        database.migrate()
        with database.begin_write() as session:
            session.execute(sa.text("DROP TABLE tickets"))
    assert "is missing tickets" in check_database()


def test_doctor_checks_postgres_privileges_and_settings(tmp_path):
    url = postgres.get_shared_server().create_database()
    with closing(Database(url)) as database:
        database.migrate()
    name = sa.make_url(url).database
    postgres.get_shared_server().execute_sql(f"REVOKE INSERT ON releases FROM {name}", name)
    findings = run_doctor("--data-dir", tmp_path, "--database-url", url)
    assert "The user cannot change releases" in findings
    assert "fsync is off" in findings


def test_doctor_reports_etcd_without_auth_over_quota_or_in_mixed_clusters(etcd, tmp_path):
    full = EtcdServer(tmp_path / "full", "--quota-backend-bytes=1").start()
    try:
        with pytest.raises(EtcdError, match="space exceeded"):
            full.put("key", b"value")
        unreachable_url = f"http://127.0.0.1:{find_free_port()}"
        options = ("--data-dir", tmp_path, "--etcd", f"{etcd.url},{full.url},{unreachable_url}")
        findings = wait_until(lambda: "NOSPACE" in (text := run_doctor(*options)) and text)
    finally:
        full.stop()
    assert "belong to different clusters" in findings
    assert "authentication is disabled" in findings
    assert f"warning etcd: {unreachable_url}" in findings


@pytest.mark.parametrize(
    ("version", "expected_texts"),
    [
        ("3.4.40", ["etcd 3.4.40 is past its end of life."]),
        ("3.5.9", ["etcd 3.5.9 lacks authentication fixes."]),
        ("3.5.37", []),
        ("3.6.1", []),
    ],
)
def test_doctor_warns_about_old_etcd(version, expected_texts):
    assert [finding.text for finding in check_version(version, is_managed=False)] == expected_texts
