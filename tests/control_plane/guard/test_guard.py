"""End-to-end tests of the guard, from an agent's calls to the release that ends or advances a canary."""

import json

import pytest

from tests.support.configs import build_support_config
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until
from tests.support.traffic import generate_steady_traffic, serve_requests

COSTLY_CONFIG = build_support_config("large")
HARMLESS_CONFIG = build_support_config()
HARMLESS_CONFIG["models"]["small"]["timeout_ms"] = 8000


@pytest.fixture
def agent(api, server):
    api.publish(build_support_config())
    with server.create_agent(api.namespace) as instance:
        yield instance


def wait_for_rollout_end(api):
    return wait_until(lambda: (rollout := api.get("rollout"))["state"] != "running" and rollout, 90)


def wait_for_verdict(api, expected):
    wait_until(lambda: api.get("rollout")["judgement"]["verdict"] == expected, 90)


def test_expensive_canary_is_flagged_by_replay_and_rolled_back_with_evidence(api, agent, tmp_path):
    (path := tmp_path / "costly.json").write_text(json.dumps(COSTLY_CONFIG))
    with generate_steady_traffic(agent):
        wait_until(lambda: api.post("review", config=COSTLY_CONFIG)["replay"], 60)
        assert json.loads(api.run_cli("replay", path, "--json").stdout)["cost_ratio"] == pytest.approx(20)
        result = api.run_cli("publish", path, "-m", "A typo", "--canary", 5, "--wait", "--timeout", 120)

    assert result.exit_code == 1, result.output
    assert "(20.00×)" in result.stdout
    assert "Version 2 was rolled back by system:guard" in result.stdout
    event = next(entry for entry in api.get("audit")["events"] if entry["action"] == "release.rollback")
    assert event["actor"] == "system:guard"
    assert "cost per request is $0.0120 against $0.000600 on stable" in event["details"]["reason"]
    assert api.get("rollouts/2")["judgement"]["verdict"] == "worse"
    wait_until(lambda: agent.status().canary_version is None)


@pytest.mark.parametrize(
    ("regression", "expected_text"),
    [({"ok": False}, "failure rate"), ({"model": "medium"}, "fallback rate"), ({"latency_ms": 900}, "slow")],
)
def test_regression_in_each_metric_triggers_rollback(api, agent, regression, expected_text):
    with generate_steady_traffic(agent, lambda decision: regression if decision.canary else {}):
        api.publish(HARMLESS_CONFIG, canary_percent=20, guard={"tolerances": {"cost": None}})
        rollout = wait_for_rollout_end(api)
    assert rollout["state"] == "rolled_back"
    assert expected_text in rollout["ended_by"]["reason"]


def test_stages_advance_only_on_safe_verdict(api, agent):
    stages = [{"percent": percent, "least_s": 0} for percent in (20, 50, 100)]
    api.publish(HARMLESS_CONFIG, canary_percent=20, guard={"stages": stages})
    assert api.run_cli("canary", "--wait", "--timeout", 2.5).exit_code == 3
    assert api.get()["release"]["action"] == "canary"

    with generate_steady_traffic(agent):
        assert api.run_cli("canary", "--wait", "--timeout", 150).exit_code == 0
    releases = api.get("releases")["releases"][:2]
    assert [(release["action"], release["canary_percent"], release["author"]) for release in releases] == [
        ("promote", None, "system:guard"),
        ("ramp", 50, "system:guard"),
    ]


@pytest.mark.parametrize(
    ("config", "guard", "expected"),
    [
        (HARMLESS_CONFIG, {}, "safe"),
        (HARMLESS_CONFIG, {"stages": [{"percent": 30, "least_s": 3600}, {"percent": 100}]}, "safe"),
        (COSTLY_CONFIG, {"tolerances": {"cost": 40}}, "safe"),
        (COSTLY_CONFIG, {"enabled": False}, "worse"),
    ],
    ids=["no stages", "minimum duration", "tolerated", "guard off"],
)
def test_guard_takes_no_action_when_settings_do_not_require_one(api, agent, config, guard, expected):
    canary_release = api.publish(config, canary_percent=30, guard=guard)["release"]
    with generate_steady_traffic(agent):
        wait_for_verdict(api, expected)
        request_count = api.get("rollout")["judgement"]["scopes"][0]["canary_requests"]
        wait_until(lambda: api.get("rollout")["judgement"]["scopes"][0]["canary_requests"] > request_count)
    assert 25 < api.get("rollout")["observed_percent"] < 35
    assert api.get()["release"] == canary_release


def test_canary_rejected_by_half_of_instances_is_rolled_back(api, agent, server):
    config = build_support_config()
    config["models"]["small"]["provider"] = "unbound"
    with server.create_agent(api.namespace, providers={"cloud": {"base_url": "http://127.0.0.1:9/v1"}}):
        wait_until(lambda: api.get("fleet")["reporting"] == 2)
        assert "unbound-provider" in {
            finding["code"] for finding in api.post("review", config=config)["lint"]
        }
        api.publish(config, canary_percent=5)
        assert "1 of 2 instances rejected it" in wait_for_rollout_end(api)["ended_by"]["reason"]


def test_guard_waits_for_the_fleet_after_a_restart(tmp_path):
    def send_report(instance, **status):
        status = {"release": sequence, "version": 1} | status
        server.api.post("reports", instance=instance, service="checkout", host="web", pid=1, status=status)

    with ServeProcess(tmp_path) as server:
        server.api.publish(build_support_config())
        sequence = server.api.publish(HARMLESS_CONFIG, canary_percent=5)["release"]["sequence"]
        server.kill()
        server.start()
        send_report("rejecting", rejection="no binding", rejected_release=sequence)
        assert server.api.run_cli("canary", "--wait", "--timeout", 2.5).exit_code == 3
        for instance in ("second", "third"):
            send_report(instance, canary_version=2)
        uptake = server.api.get("rollout")["uptake"]
        assert (uptake["rejecting"], uptake["applied"], uptake["reporting"]) == (1, 2, 3)


def test_guard_resumes_after_server_crash(tmp_path):
    with ServeProcess(tmp_path) as server:
        server.api.publish(build_support_config())
        server.api.publish(COSTLY_CONFIG, canary_percent=10)
        with server.create_agent() as agent:
            server.kill()
            serve_requests(agent, range(5000))
            server.start()
            assert wait_for_rollout_end(server.api)["ended_by"]["author"] == "system:guard"


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"guard": {"tolerances": {"costs": 1}}}, "costs"),
        ({"guard": {"tolerances": {"failures": 5}}}, "at most 1"),
        ({"guard": {"stages": [{"percent": 50}, {"percent": 25}]}}, "strictly increasing, got [50.0, 25.0]"),
        (
            {"guard": {"enabled": False, "stages": [{"percent": 100}]}},
            "stages must be empty when the guard is disabled",
        ),
        ({"guard": {"enabled": False}, "canary_percent": None}, "need a canary"),
    ],
)
def test_invalid_guard_settings_are_rejected(api, options, expected_text):
    api.publish(build_support_config())
    error = api.post_expecting_error(
        "publish", config=COSTLY_CONFIG, reason="x", **{"canary_percent": 5} | options
    )
    assert expected_text in error["message"]


def test_manual_rollback_just_after_guard_rollback_keeps_stable_version(api):
    api.publish(build_support_config())
    api.publish(HARMLESS_CONFIG)
    canary = api.publish(COSTLY_CONFIG, canary_percent=5)["release"]
    status = {"release": 1, "version": 2, "rejection": "no binding", "rejected_release": canary["sequence"]}
    api.post("reports", instance="one", service="checkout", host="web", pid=1, status=status)
    wait_for_rollout_end(api)

    result = api.run_cli("rollback")
    assert (result.exit_code, api.get()["stable"]["number"]) == (1, 2)
    assert "The guard ended the canary of version 3" in result.stderr
    assert 'rejected it ("checkout@web"): no binding' in api.run_cli("status").stdout
    assert "--to 1" in result.stderr
    assert "Version 1 takes all traffic" in api.run_cli("rollback", "--to", 1).stdout
