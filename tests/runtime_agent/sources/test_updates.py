"""How an agent handles valid and invalid values of the release key."""

import time

import pytest

from tests.runtime_agent.sources.traffic import generate_traffic, wait_for_version
from tests.support.releases import RELEASE_KEY, build_canary, build_config, encode_release, get_sequence
from tests.support.synchronization import wait_until

DAY_MS = 86_400_000


@pytest.fixture
def agent(etcd, etcd_agent_factory):
    etcd.put(RELEASE_KEY, encode_release(1))
    return etcd_agent_factory()


def test_canary_is_ramped_promoted_and_rolled_back(etcd, agent):
    def publish_and_get_version_2_keys(step, version, **fields):
        etcd.put(RELEASE_KEY, encode_release(version, sequence=get_sequence(step), **fields))
        wait_until(lambda: agent.status().release == get_sequence(step))
        return {key for key in range(1000) if agent.route(key=key).version == 2}

    initial_keys = publish_and_get_version_2_keys(2, 1, canary=build_canary(2, 5))
    assert agent.status().canary_version == 2
    assert (
        set()
        < initial_keys
        < publish_and_get_version_2_keys(3, 1, canary=build_canary(2, 25))
        < publish_and_get_version_2_keys(4, 2)
    )
    assert publish_and_get_version_2_keys(5, 1, action="rollback") == set()


def test_etcdctl_can_write_and_read_the_key(etcd, agent):
    etcd.run_etcdctl("put", RELEASE_KEY, stdin=encode_release(2))
    wait_for_version(agent, 2)
    assert etcd.run_etcdctl("get", RELEASE_KEY, "--print-value-only") == encode_release(2) + b"\n"


def test_namespace_uses_only_its_own_key_and_cache(etcd, agent, etcd_agent_factory):
    etcd.put("/gearplane/default-2/release", encode_release(7, namespace="default-2"))
    assert etcd_agent_factory(GEARPLANE_NAMESPACE="default-2").route().version == 7
    etcd.put(RELEASE_KEY, encode_release(2))
    wait_for_version(agent, 2)
    assert etcd_agent_factory().route().version == 2


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        (None, "deleted"),
        (b"", "not a JSON object"),
        (b"\xff oops", "not a JSON object"),
        (encode_release(2, build_config(2) | {"default": {"target": "gone"}}), 'no model "gone"'),
        (encode_release(2, sequence=10 * get_sequence(2)), "sequence: must be at most"),
    ],
    ids=["deleted", "empty", "garbage", "invalid config", "mistyped sequence"],
)
def test_invalid_value_is_logged_once_and_cleared_on_recovery(
    etcd, agent, logged_warnings, value, expected_message
):
    with generate_traffic(agent) as versions:
        for _ in range(3):
            etcd.delete(RELEASE_KEY) if value is None else etcd.put(RELEASE_KEY, value)
        assert expected_message in wait_until(lambda: agent.status().rejection)
        etcd.put(RELEASE_KEY, encode_release(3))
        wait_for_version(agent, 3)
    wait_until(lambda: agent.status().rejection is None)
    assert versions <= {1, 3}
    assert [expected_message in warning for warning in logged_warnings()] == [True]


def test_release_is_applied_whatever_the_local_clock_says(etcd, agent):
    etcd.put(RELEASE_KEY, encode_release(2, sequence=int(time.time() * 1000) + 30 * DAY_MS))
    wait_for_version(agent, 2)


def test_stable_serves_all_traffic_when_canary_is_invalid(etcd, agent):
    etcd.put(RELEASE_KEY, encode_release(2, canary=build_canary(3, 99, {"models": {}})))
    assert "the canary is unusable" in wait_until(lambda: agent.status().rejection)
    assert {agent.route(key=key).version for key in range(100)} == {2}
    assert agent.status().canary_version is None
    etcd.put(RELEASE_KEY, encode_release(4))
    wait_until(lambda: agent.status().rejection is None)


def test_decision_retains_models_after_config_update(etcd, agent):
    before = agent.route()
    edited = {"models": {"first-1": {"provider": "elsewhere", "priority": 1}}}
    etcd.put(RELEASE_KEY, encode_release(2, edited))
    wait_for_version(agent, 2)
    assert [before.arm.rules.models[name].provider for name in before.chain] == ["cloud", "cloud"]
    after = agent.route()
    assert [after.arm.rules.models[name].provider for name in after.chain] == ["elsewhere"]


def test_1000_swaps_under_8_threads_fail_no_request_and_mix_no_versions(etcd, agent, logged_warnings):
    with generate_traffic(agent, thread_count=8) as versions:
        for version in range(2, 1002):
            canary_fields = {"canary": build_canary(version + 1, 50)} if version % 2 else {}
            etcd.put(RELEASE_KEY, encode_release(version, **canary_fields))
            # Wait for each version, because a burst of writes would be coalesced into one swap.
            deadline = time.monotonic() + 20
            while agent.status().version != version:
                assert time.monotonic() < deadline
                time.sleep(0.001)
    assert len(versions) > 100
    assert logged_warnings() == []
