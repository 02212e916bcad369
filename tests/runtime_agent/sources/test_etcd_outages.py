"""Agent behaviour during etcd outages, restores and data loss."""

import time

import pytest

from tests.runtime_agent.sources.traffic import generate_traffic, wait_for_version
from tests.support.ports import find_free_port
from tests.support.proxy import TcpProxy
from tests.support.releases import RELEASE_KEY, encode_release, get_sequence
from tests.support.synchronization import wait_until

RECOVERY_TIMEOUT_S = 10


@pytest.fixture(autouse=True)
def first_release(etcd):
    etcd.put(RELEASE_KEY, encode_release(1))


def test_etcd_suspended_for_30_seconds_fails_no_request(etcd, etcd_agent_factory, logged_warnings):
    agent = etcd_agent_factory(**etcd.enable_auth())
    with generate_traffic(agent):
        etcd.suspend()
        time.sleep(30)
        assert "the request timed out" in agent.status().source_fault
        etcd.resume()
        wait_until(etcd.is_ready)
        etcd.put(RELEASE_KEY, encode_release(2))
        wait_for_version(agent, 2, RECOVERY_TIMEOUT_S)
    wait_until(lambda: agent.status().source_fault is None)
    assert len(logged_warnings()) == 1


@pytest.mark.parametrize("compacted", [False, True], ids=["kept", "compacted past the watch"])
def test_publish_between_read_and_watch_is_applied(etcd, etcd_agent_factory, logged_warnings, compacted):
    watches = []

    def publish_before_first_watch(data):
        if b"/v3/watch" in data:
            watches.append(data)
            if len(watches) == 1:
                etcd.put(RELEASE_KEY, encode_release(2))
                if compacted:
                    etcd.put("other", b"")
                    etcd.compact()

    with (
        TcpProxy(etcd.url, publish_before_first_watch) as proxy,
        etcd_agent_factory(GEARPLANE_ETCD=proxy.url) as agent,
    ):
        wait_for_version(agent, 2, RECOVERY_TIMEOUT_S)
        # Without a compaction, the first watch must deliver the release.
        assert compacted or len(watches) == 1
        assert logged_warnings() == []


def test_etcd_restart_fails_no_request_and_is_logged_once(etcd, etcd_agent_factory, logged_warnings):
    agent = etcd_agent_factory()
    with generate_traffic(agent):
        etcd.stop()
        wait_until(lambda: "refused" in (agent.status().source_fault or ""))
        etcd.start()
        etcd.put(RELEASE_KEY, encode_release(2))
        wait_for_version(agent, 2, RECOVERY_TIMEOUT_S)
    wait_until(lambda: agent.status().source_fault is None)
    assert len(logged_warnings()) == 1


@pytest.mark.parametrize("login", [False, True], ids=["open", "with login"])
def test_etcd_restore_does_not_downgrade_running_or_restarted_agent(etcd, etcd_agent_factory, login):
    credentials = etcd.enable_auth() if login else {}
    etcd.save_snapshot()
    for version in range(2, 31):
        etcd.put(RELEASE_KEY, encode_release(version))
    agent = etcd_agent_factory(**credentials)
    with generate_traffic(agent) as versions:
        etcd.restore_snapshot()
        wait_until(lambda: agent.status().rejected_release == get_sequence(1))
        assert "older" in agent.status().rejection
        restarted = etcd_agent_factory(**credentials)
        assert restarted.route().version == 30
        etcd.put(RELEASE_KEY, encode_release(31))
        wait_for_version(agent, 31, RECOVERY_TIMEOUT_S)
        wait_for_version(restarted, 31, RECOVERY_TIMEOUT_S)
    assert versions == {30, 31}
    wait_until(lambda: agent.status().rejection is None)


def test_release_is_served_after_data_loss_until_key_is_repaired(etcd, etcd_agent_factory):
    agent = etcd_agent_factory()
    with generate_traffic(agent):
        etcd.wipe_data()
        wait_until(lambda: "no key" in (agent.status().rejection or ""))
        assert etcd_agent_factory().route().version == 1
        etcd.put(RELEASE_KEY, encode_release(1))
        wait_until(lambda: agent.status().rejection is None)
        etcd.put(RELEASE_KEY, encode_release(2))
        wait_for_version(agent, 2, RECOVERY_TIMEOUT_S)


def test_new_value_at_reused_revision_is_applied_after_data_loss(etcd, etcd_agent_factory):
    revision, partitioned = etcd.client.get_entry(RELEASE_KEY).mod_revision, []
    with TcpProxy(etcd.url, lambda data: bool(partitioned)) as proxy:
        agent = etcd_agent_factory(GEARPLANE_ETCD=proxy.url)
        partitioned.append(True)
        etcd.wipe_data()
        etcd.put(RELEASE_KEY, encode_release(2))
        assert etcd.client.get_entry(RELEASE_KEY).mod_revision == revision
        wait_until(lambda: agent.status().source_fault)
        partitioned.clear()
        wait_for_version(agent, 2, RECOVERY_TIMEOUT_S)


def test_unreachable_endpoints_are_skipped(etcd, etcd_agent_factory, logged_warnings):
    endpoints = f"127.0.0.1:{find_free_port()},{etcd.url},127.0.0.1:{find_free_port()}"
    # Each agent starts at a random endpoint.
    agents = [etcd_agent_factory(GEARPLANE_ETCD=endpoints) for _ in range(8)]
    etcd.put(RELEASE_KEY, encode_release(2))
    for agent in agents:
        wait_for_version(agent, 2)
    assert logged_warnings() == []


def test_watch_fails_over_to_another_endpoint(etcd, etcd_agent_factory):
    watched = []

    def create_failing_proxy(name):
        def should_disconnect(data):
            if b"/v3/watch" in data:
                watched.append(name)
            return watched[:1] == [name]

        return TcpProxy(etcd.url, should_disconnect)

    with create_failing_proxy("a") as proxy_a, create_failing_proxy("b") as proxy_b:
        agent = etcd_agent_factory(GEARPLANE_ETCD=f"{proxy_a.url},{proxy_b.url}")
        wait_until(lambda: set(watched) == {"a", "b"})
        etcd.put(RELEASE_KEY, encode_release(2))
        wait_for_version(agent, 2)


def test_reads_deliver_updates_with_one_warning_when_watches_fail(etcd, etcd_agent_factory, logged_warnings):
    with TcpProxy(etcd.url, lambda data: b"/v3/watch" in data) as proxy:
        agent = etcd_agent_factory(GEARPLANE_ETCD=proxy.url)
        for version in (2, 3, 4):
            etcd.put(RELEASE_KEY, encode_release(version))
            wait_for_version(agent, version)
        assert len(logged_warnings()) == 1
