"""Release delivery to an external etcd, through outages, crashes and restores."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
import urllib3

from control_plane.db.engine import Database
from tests.control_plane.operations.commands import get_server_options, run_successfully
from tests.support.configs import build_support_config
from tests.support.proxy import TcpProxy
from tests.support.releases import RELEASE_KEY
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until


@pytest.fixture
def running_server(tmp_path, etcd):
    with ServeProcess(tmp_path / "server", "--etcd", etcd.url) as server:
        server.api.publish(build_support_config())
        yield server


def read_release_value(etcd):
    return etcd.client.get_entry(RELEASE_KEY).value


def test_etcdctl_reads_whole_release_from_one_key(running_server, etcd):
    release = running_server.api.publish(build_support_config("large"), canary_percent=0.25)["release"]
    value = json.loads(etcd.run_etcdctl("get", RELEASE_KEY, "--print-value-only"))
    assert (value["format"], value["sequence"]) == (1, release["sequence"])
    assert value["stable"]["config"] == build_support_config()
    assert (value["canary"]["percent"], value["canary"]["config"]) == (0.25, build_support_config("large"))


def test_restart_without_previous_etcd_option_is_rejected(running_server, etcd):
    running_server.stop()
    before = running_server.read_env("agent")
    env = os.environ | running_server.database_env
    result = subprocess.run(running_server.command[:-2], env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert f"agents watch the etcd at {etcd.url}" in result.stderr
    assert running_server.read_env("agent") == before


def test_change_during_etcd_outage_is_committed_and_delivered_later(running_server, etcd):
    with running_server.create_agent() as agent:
        etcd.stop()
        outcome = running_server.api.publish(build_support_config("large"))
        assert not outcome["delivered"]
        assert outcome["warnings"][0].startswith("Saved, not yet delivered")
        assert "Connection refused" in outcome["warnings"][0]
        assert "saved, not yet delivered" in running_server.api.run_cli("status").stdout
        assert urllib3.request("GET", f"{running_server.url}/readyz").status == 200

        etcd.start()
        wait_until(lambda: agent.route(intent="faq").model == "large")
        wait_until(
            lambda: running_server.api.get()["delivered"] and not running_server.api.get()["delivery_fault"]
        )


def test_crash_between_sql_commit_and_etcd_write_loses_no_release(tmp_path, etcd):
    write_started = threading.Event()

    def drop_writes(data):
        if b"/v3/kv/txn" in data:
            server.process.kill()
            write_started.set()
        return write_started.is_set()

    with TcpProxy(etcd.url) as proxy, ServeProcess(tmp_path / "server", "--etcd", proxy.url) as server:
        server.api.publish(build_support_config())
        before = read_release_value(etcd)
        proxy.on_request = drop_writes
        with ThreadPoolExecutor(1) as pool:
            pool.submit(server.api.publish, build_support_config("large"), "Survives a crash")
            assert write_started.wait(30)
        assert server.process.wait() == -9
        assert read_release_value(etcd) == before

        proxy.on_request = lambda data: False
        with server.create_agent() as agent:
            server.start()
            wait_until(lambda: agent.route(intent="faq").model == "large")
        assert server.api.get()["stable"]["reason"] == "Survives a crash"
        assert server.api.get("audit")["events"][0]["details"]["stable_version"] == 2


def test_wiped_restored_deleted_or_modified_key_is_repaired(running_server, etcd):
    etcd.save_snapshot()
    running_server.api.publish(build_support_config("large"), canary_percent=5)
    expected_value = read_release_value(etcd)
    edited = json.loads(expected_value)
    corruptions = [
        etcd.restore_snapshot,
        etcd.wipe_data,
        lambda: etcd.run_etcdctl("del", RELEASE_KEY),
        lambda: etcd.run_etcdctl("put", RELEASE_KEY, "not a release"),
        lambda: etcd.run_etcdctl("put", RELEASE_KEY, expected_value.replace(b'"percent":5', b'"percent":50')),
        lambda: etcd.run_etcdctl(
            "put", RELEASE_KEY, json.dumps(edited | {"sequence": edited["sequence"] * 10})
        ),
    ]
    with running_server.create_agent() as agent:
        for corrupt in corruptions:
            corrupt()
            assert agent.status().canary_version == 2
            wait_until(lambda: read_release_value(etcd) == expected_value)
        wait_until(lambda: agent.status().rejection is None and agent.release.canary_buckets == 500)
        running_server.api.post_release_action("promote")
        wait_until(lambda: agent.status().version == 2)
    assert "delivery.repair" in {event["action"] for event in running_server.api.get("audit")["events"]}


def restore_database_behind_etcd(running_server, tmp_path, before_start=lambda: None):
    """Restore a backup, leaving version 1 in SQL while etcd has stable version 2 and canary version 4."""
    run_successfully("backup", tmp_path / "backup", *get_server_options(running_server))
    running_server.api.publish(build_support_config("medium"))
    running_server.api.publish(build_support_config(escape_message="three"))
    running_server.api.post_release_action("rollback")
    running_server.api.publish(build_support_config("large"), canary_percent=10)
    running_server.stop()
    run_successfully("restore", tmp_path / "backup", "--replace", *get_server_options(running_server))
    before_start()
    running_server.start()


def test_shadow_survives_a_restore_and_is_adopted_with_its_settings(running_server, tmp_path):
    running_server.api.publish(build_support_config("medium"), shadow={"cap": 3})
    run_successfully("backup", tmp_path / "backup", *get_server_options(running_server))
    settings = {"percent": 40, "judge": "medium", "cap": 7}
    running_server.api.publish(build_support_config("large"), shadow=settings, end_canary=True)
    running_server.stop()
    run_successfully("restore", tmp_path / "backup", "--replace", *get_server_options(running_server))
    running_server.start()
    api = running_server.api
    foreign = wait_until(lambda: api.get()["foreign"])
    assert (api.get()["release"]["shadow"]["cap"], foreign["shadow_version"]) == (3, 3)
    release = api.post("conflict", choice="adopt", expect=foreign["sequence"])["release"]
    assert (release["canary_version"], release["canary_percent"], release["shadow"]) == (3, 0, settings)


@pytest.mark.parametrize(("choice", "arms"), [("adopt", (2, 4)), ("replace", (1, None))])
def test_etcd_is_unchanged_after_database_restore_until_conflict_is_resolved(
    running_server, etcd, tmp_path, choice, arms
):
    restore_database_behind_etcd(running_server, tmp_path)
    api, newer_value = running_server.api, read_release_value(etcd)
    assert (
        api.post_expecting_error("publish", config=build_support_config("large"), reason="x")["code"]
        == "etcd_is_newer"
    )
    foreign = api.get()["foreign"]
    assert [change["after"] for change in foreign["changes"]] == ["medium"]
    assert read_release_value(etcd) == newer_value

    with running_server.create_agent() as agent:
        salt = agent.release.salt
        release = api.post("conflict", choice=choice, expect=foreign["sequence"])["release"]
        wait_until(lambda: agent.status().release == release["sequence"])
        assert (agent.status().version, agent.status().canary_version) == arms
        if choice == "adopt":
            assert agent.release.salt == salt
            assert api.post_release_action("rollback")["release"]["stable_version"] == 2
            assert api.get()["rollback_to"] == 1
    assert (
        api.publish(build_support_config(escape_message="next"), force=True)["release"]["stable_version"] == 5
    )


def test_database_failover_to_older_state_does_not_overwrite_newer_release(running_server, etcd):
    first_sequence = running_server.api.get()["release"]["sequence"]
    with closing(Database(running_server.database_url)) as database:
        running_server.api.publish(build_support_config("medium"))
        newer_value = read_release_value(etcd)
        with database.begin_write() as session:  # simulate failover to a lagging standby
            session.execute(sa.text(f"DELETE FROM releases WHERE sequence > {first_sequence}"))
            session.execute(sa.text("DELETE FROM versions WHERE number > 1"))
            session.execute(
                sa.text(f"UPDATE namespaces SET last_version = 1, settled_sequence = {first_sequence}")
            )
    error = running_server.api.post_expecting_error("rollback", expect=first_sequence)
    assert (error["code"], read_release_value(etcd)) == ("etcd_is_newer", newer_value)


def test_publish_detects_foreign_release_despite_cached_sync_state(running_server, etcd):
    newer_value = json.loads(read_release_value(etcd))
    etcd.put(
        RELEASE_KEY, json.dumps(newer_value | {"sequence": newer_value["sequence"] + 1, "last_version": 2})
    )
    assert (
        running_server.api.post_expecting_error("publish", config=build_support_config("large"), reason="x")[
            "code"
        ]
        == "etcd_is_newer"
    )


def test_publish_during_etcd_outage_does_not_overwrite_newer_release(running_server, etcd, tmp_path):
    restore_database_behind_etcd(running_server, tmp_path, before_start=etcd.stop)
    assert not running_server.api.publish(build_support_config(escape_message="during outage"))["delivered"]
    etcd.start()
    foreign = wait_until(lambda: running_server.api.get()["foreign"])
    assert json.loads(read_release_value(etcd))["sequence"] == foreign["sequence"]

    running_server.api.post("conflict", choice="adopt", expect=foreign["sequence"])
    assert json.loads(read_release_value(etcd))["stable"]["config"] == build_support_config("medium")
    assert running_server.api.get("versions/2")["config"]["escape_message"] == "during outage"
