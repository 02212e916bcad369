"""The decision log, and Prometheus metrics and feedback on the agent and the gateway."""

import json
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from control_plane.cli import main
from runtime_agent import Agent, DecisionLog, RequestRefused, StartupError
from runtime_agent.testing import Fail, FakeProvider, Say
from tests.control_plane.telemetry.conftest import CHAT_REQUEST
from tests.runtime_agent.gateway.process import GatewayProcess, write_json
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until


@pytest.fixture
def provider():
    with FakeProvider(Say(input_tokens=900, output_tokens=100)) as fake_provider:
        yield fake_provider


@pytest.fixture
def config_path(tmp_path):
    data = build_support_config()
    data["models"]["large"]["max_retries"] = 0
    return write_json(tmp_path / "routing.json", data)


def test_replay_reads_the_decision_log(provider, config_path, tmp_path, monkeypatch):
    log = tmp_path / "calls.jsonl"
    monkeypatch.setenv("GEARPLANE_DECISION_LOG", str(log))
    provider.script("large", Fail(503))
    with Agent.from_file(config_path, providers={"cloud": provider.binding}) as agent:
        replies = [
            agent.complete(CHAT_REQUEST, intent=intent, key="ann@example.com", labels={"plan": "pro"})
            for intent in ("faq", "report")
        ]
    last = json.loads(log.read_text().splitlines()[1])
    expected = {"id": replies[1].id, "first_choice": "large", "model": "medium", "faults": ["server"]}
    assert (
        last.items()
        >= (expected | {"labels": {"plan": "pro"}, "attempts": 2, "degraded": True, "cost": 0.005}).items()
    )
    assert [word in log.read_text() for word in ("ann@", "secret")] == [False, False]
    replayed = CliRunner().invoke(main, ["replay", str(config_path), "--traffic", str(log), "--json"])
    assert json.loads(replayed.stdout)["after"]["total"]["cost"] == pytest.approx(0.021)


def test_decision_log_supports_rotation_and_write_errors_fail_no_call(config_path, tmp_path, caplog):
    path = tmp_path / "logs" / "calls.jsonl"
    with pytest.raises(StartupError, match=r"cannot write the decision log .* No such file"):
        DecisionLog(path)
    path.parent.mkdir()
    log = DecisionLog(path)
    with Agent.from_file(config_path, on_record=log) as agent:
        path.parent.rename(tmp_path / "rotated")
        agent.record(agent.route(intent="lost"), ok=True, latency_ms=1)
        assert "lines are being dropped" in caplog.text
        path.parent.mkdir()
        agent.record(agent.route(intent="kept"), ok=True, latency_ms=1)
    log.close()
    assert json.loads(path.read_text())["intent"] == "kept"


FULL_DISK_PROGRAM = """
import os, resource, sys
from runtime_agent import Agent, DecisionLog

agent = Agent.from_file(sys.argv[1], on_record=DecisionLog(sys.argv[2]))
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
for intent in ("before", "torn", "after"):
    size_limit = os.path.getsize(sys.argv[2]) + 20 if intent == "torn" else limits[0]
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    agent.record(agent.route(intent=intent), ok=True, latency_ms=1)
"""


def test_short_write_leaves_no_torn_line_in_the_decision_log(config_path, tmp_path):
    log = tmp_path / "calls.jsonl"
    subprocess.run(
        [sys.executable, "-c", FULL_DISK_PROGRAM, config_path, log], check=True, capture_output=True
    )
    assert [json.loads(line)["intent"] for line in log.read_text().splitlines()] == ["before", "after"]


def test_agent_metrics_register_with_prometheus_registry(provider, config_path):
    registry = CollectorRegistry()
    provider.script("large", Fail(503))
    with Agent.from_file(config_path, providers={"cloud": provider.binding}) as agent:
        registry.register(agent.metrics())
        agent.feedback(agent.complete(CHAT_REQUEST, intent="report").id, good=False)
        agent.route(intent="report")

    def get_metric_value(name, model, **labels):
        labels |= {"rule": "reports", "model": model, "arm": "stable"}
        return registry.get_sample_value(f"gearplane_{name}", labels)

    assert (
        get_metric_value("calls_total", "medium", outcome="answered")
        == get_metric_value("requests_total", "large")
        == 1
    )
    assert (
        get_metric_value("faults_total", "large", kind="server")
        == get_metric_value("latency_seconds_count", "medium")
        == 1
    )
    assert get_metric_value("cost_total", "medium") == 0.005
    assert registry.get_sample_value("gearplane_feedback_total", {"rating": "bad"}) == 1


def test_feedback_requires_valid_reply_id_and_boolean(config_path):
    with Agent.from_file(config_path) as agent:
        reply_id = agent.record(agent.route(), ok=True, latency_ms=1)
        with pytest.raises(RequestRefused, match="true or false"):
            agent.feedback(reply_id, good="false")
        with pytest.raises(RequestRefused, match="not the id of a Gearplane reply"):
            agent.feedback("chatcmpl-1", good=True)


def test_gateway_sums_worker_metrics_and_forwards_feedback(provider, api, server, tmp_path):
    api.publish(build_support_config())
    env = server.read_env("agent") | {"GEARPLANE_NAMESPACE": api.namespace}
    close_headers = {"connection": "close"}  # new connections distribute requests across workers

    def scrape_call_count():
        families = text_string_to_metric_families(
            gateway.send_request("GET", "/metrics", close_headers).data.decode()
        )
        return sum(
            sample.value
            for family in families
            if family.name == "gearplane_calls"
            for sample in family.samples
        )

    with GatewayProcess(tmp_path, {"cloud": provider.binding}, None, "--workers=2", **env) as gateway:
        wait_until(lambda: api.get("fleet")["reporting"] == 2)
        replies = [gateway.post_chat(CHAT_REQUEST | {"model": "faq"}, close_headers) for _ in range(30)]
        rating = {"id": replies[0].headers["x-gearplane-request-id"], "good": False}
        assert gateway.send_request("POST", "/v1/feedback", json=rating).status == 200
        for invalid_body in ({"id": rating["id"]}, rating | {"good": "no"}, rating | {"id": 7}):
            assert gateway.send_request("POST", "/v1/feedback", json=invalid_body).status == 400
        assert gateway.http.request("GET", f"{gateway.url}/metrics").status == 401

        wait_until(lambda: scrape_call_count() == 30)
        wait_until(lambda: api.get("insights")["total"]["bad_ratings"] == 1)
        worker_pids = [instance["pid"] for instance in api.get("fleet")["instances"]]
        psutil.Process(worker_pids[0]).kill()
        wait_until(
            lambda: any(instance["pid"] not in worker_pids for instance in api.get("fleet")["instances"])
        )
        assert [scrape_call_count() for _ in range(6)] == [30] * 6
