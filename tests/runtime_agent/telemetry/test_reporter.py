"""End-to-end reporting from agents to a server process."""

import re
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from control_plane.analysis.stats.verdict import judge_canary
from control_plane.db.engine import Database
from control_plane.telemetry import stage_counters, traffic
from runtime_agent import RequestRefused, Unavailable
from runtime_agent.testing import Fail, FakeProvider, Say
from tests.control_plane.telemetry.conftest import CHAT_REQUEST
from tests.control_plane.telemetry.reports import build_report, send_report
from tests.runtime_agent.telemetry.conftest import wait_for_request_count
from tests.support.configs import build_support_config
from tests.support.proxy import TcpProxy
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until

TOKENS = {"input_tokens": 900, "output_tokens": 100}


@pytest.fixture
def namespace_query(server, api):
    database = Database(server.database_url)

    def run_query(function, *arguments):
        with database.begin_read() as session:
            return function(session, api.namespace, *arguments)

    yield run_query
    database.close()


def record_call(agent, **features):
    return agent.record(agent.route(**features), ok=True, latency_ms=50, **TOKENS)


def test_insights_include_faults_cost_and_breaker_changes(api, machine_factory, namespace_query):
    config = build_support_config()
    config["models"]["large"]["max_retries"] = 0
    api.publish(config)
    with FakeProvider(Say(**TOKENS)) as provider, machine_factory({"cloud": provider.binding}) as agent:
        provider.script("large", Fail(503))
        for intent in ["faq"] * 5 + ["report"] * 4:
            agent.complete(CHAT_REQUEST, intent=intent, key="ann@example.com")
        list(agent.stream(CHAT_REQUEST, intent="refund"))

    insights = wait_for_request_count(api, 10, by="model")
    rows = {row["name"]: (row["requests"], row["attempts"], row["faults"]) for row in insights["rows"]}
    assert rows == {"small": (5, 5, 0), "medium": (5, 5, 0), "large": (0, 3, 3)}
    assert (insights["total"]["cost"], insights["total"]["degraded_rate"]) == pytest.approx((0.03, 0.4))
    assert insights["savings"]["on_strongest_model"] == pytest.approx(0.12)  # without the 4 degraded calls
    (change,) = api.get("insights/breakers")["changes"]
    assert [change[name] for name in ("model", "state", "fault", "status")] == [
        "large",
        "open",
        "server",
        503,
    ]
    assert "closed -> open  server 503" in api.run_cli("insights", "breakers").output
    recent = namespace_query(traffic.get_recent_traffic)
    assert (recent.requests, {sample.input_tokens for sample in recent.samples}) == (10, {900})
    assert {sample.reasoning for sample in recent.samples} == {1}


def test_resent_batch_is_counted_once_and_contains_no_private_data(api, machine_factory, server):
    api.publish(build_support_config())
    captured = []

    def submit_and_disconnect(data):
        captured.append(data)
        if b'"rows"' in data and b"".join(captured).count(b'"rows"') == 1:
            assert api.send_request("POST", "reports", body=data[data.index(b'{"instance"') :]).status == 200
            return True
        return False

    with (
        TcpProxy(server.url, submit_and_disconnect) as proxy,
        machine_factory(GEARPLANE_URL=proxy.url) as agent,
    ):
        agent.route(
            CHAT_REQUEST,
            intent="faq",
            key="ann@example.com",
            labels={"who": "ann@example.com", "plan": "pro"},
        )
        api.publish(build_support_config("medium"), base=1)  # triggers an immediate report
        wait_for_request_count(api, 1)
        agent.route(intent="report")
    wait_for_request_count(api, 2)
    sent = b"".join(captured)
    first_number, second_number, *_ = re.findall(rb'"number":(\d+),', sent)
    assert first_number == second_number
    assert [text in sent for text in (b'"plan":', b'"pro"', b"ann@", b"secret")] == [
        True,
        False,
        False,
        False,
    ]


FORKING_PROGRAM = """
import multiprocessing, os, sys
from runtime_agent import Agent

agent = Agent.from_env()
def route_requests(intent, count):
    for _ in range(count):
        agent.route(intent=intent)

route_requests("before", 1000)
if (child := os.fork()) == 0:
    route_requests("forked", 100)
    sys.exit()
os.waitpid(child, 0)
worker = multiprocessing.get_context("fork").Process(target=route_requests, args=("worker", 10))
worker.start()
worker.join()
route_requests("after", 1)
"""


def test_forked_processes_report_each_request_once_without_close(api, server, tmp_path):
    api.publish(build_support_config())
    env = server.read_env("agent") | {
        "GEARPLANE_NAMESPACE": api.namespace,
        "GEARPLANE_CACHE_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", FORKING_PROGRAM], env=env, check=True)
    rows = {row["name"]: row["requests"] for row in wait_for_request_count(api, 1111, by="intent")["rows"]}
    assert rows == {"before": 1000, "forked": 100, "worker": 10, "after": 1}


def test_canary_verdict_uses_fleet_counts_and_ratings(api, machine_factory, namespace_query):
    api.publish(build_support_config())
    api.publish(build_support_config("large"), base=1, canary_percent=50, guard={"enabled": False})
    release = api.get()["release"]["sequence"]
    first, second = machine_factory(), machine_factory()
    ids = [
        record_call(agent, intent="faq", key=f"{id(agent)}-{n}")
        for agent in (first, second)
        for n in range(400)
    ]
    for reply_id in ids[:30]:
        second.feedback(reply_id, good=False)

    def sum_counter(name):
        counts = namespace_query(stage_counters.get_canary_counts, release)
        arms = (counts.stable, counts.canary)
        return sum(getattr(counters, name) for arm in arms for counters in arm.get("questions", {}).values())

    wait_until(lambda: (sum_counter("requests"), sum_counter("bad")) == (800, 30))
    verdict = judge_canary(namespace_query(stage_counters.get_canary_counts, release), ["questions"])
    assert (verdict.verdict, "cost per request is $0.0200 against $0.00100" in verdict.reason) == (
        "worse",
        True,
    )

    for reply_id in ids[:10] + ids[:10]:
        first.feedback(reply_id, good=True)
    first.feedback(ids[20], good=False)
    wait_until(lambda: record_call(first, intent="faq") and sum_counter("timed") and sum_counter("good"))
    assert (sum_counter("good"), sum_counter("bad")) == (10, 20)
    assert namespace_query(stage_counters.get_slow_ms, release) == pytest.approx(50, rel=0.19)


def test_canary_verdict_is_worse_when_it_refuses_requests(api, machine_factory, namespace_query):
    config = build_support_config()
    api.publish(config)
    config["routes"][0]["max_input_tokens"] = 1
    api.publish(config, base=1, canary_percent=50, guard={"enabled": False})
    release = api.get()["release"]["sequence"]
    with machine_factory() as agent:
        for user in range(200):
            with suppress(RequestRefused):
                record_call(agent, intent="faq", key=user, est_input_tokens=900)
    wait_for_request_count(api, 200)
    assert (
        judge_canary(namespace_query(stage_counters.get_canary_counts, release), ["questions"]).verdict
        == "worse"
    )


def test_daily_budget_is_shared_across_machines_and_releases(api, machine_factory):
    config = build_support_config()
    config["routes"][0]["budget"] = {"per_day": 0.0105}
    api.publish(config)
    with machine_factory() as first:
        for _ in range(7):
            record_call(first, intent="faq")
    api.publish(config | {"escape_message": "Spent."}, base=1)

    second = machine_factory()
    assert second.ledger.get_account("questions").get_spend(False) == pytest.approx(0.007)
    for _ in range(3):
        record_call(second, intent="faq")
    with pytest.raises(Unavailable, match="Spent"):
        second.route(intent="faq")


def test_short_lived_agents_on_new_machines_share_one_budget(api, machine_factory):
    config = build_support_config()
    config["routes"][0]["budget"] = {"per_day": 0.0055}
    api.publish(config)
    for _ in range(20):
        with machine_factory() as agent, suppress(Unavailable):
            record_call(agent, intent="faq")
    assert wait_for_request_count(api, 20)["total"]["cost"] == pytest.approx(0.005)


def test_agent_with_a_budget_starts_while_the_server_hangs(api, machine_factory):
    config = build_support_config()
    config["routes"][0]["budget"] = {"per_day": 1}
    api.publish(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        agent = machine_factory(GEARPLANE_URL=f"http://127.0.0.1:{listener.getsockname()[1]}")
        assert agent.route(intent="faq").model == "small"


def test_suspected_misroutes_are_reported_with_signals(api, machine_factory):
    config = build_support_config()
    config["routes"][0] = {
        "name": "help",
        "match": {"intent": "help"},
        "gears": {"fast": "small", "slow": "large"},
    }
    api.publish(config)
    with machine_factory() as agent:
        agent.feedback(record_call(agent, intent="help", key="a", complexity=0.2, reasoning=1), good=False)
        agent.feedback(record_call(agent, intent="help", key="b", complexity=0.2), good=True)
        record_call(agent, intent="help", key="c", complexity=1, reasoning=1, tools_count=4)
        for _ in range(2):
            record_call(agent, intent="help", key="c", complexity=0.4)
    wait_for_request_count(api, 5)
    low_score, rated_bad = api.get("insights/gears")["doubts"]
    assert (low_score["kind"], low_score["requests"]) == ("slow_with_low_score", 3)
    assert (low_score["doubted"]["count"], low_score["doubted"]["score"]) == (2, 0.14)
    assert (rated_bad["kind"], rated_bad["rule"], rated_bad["intent"]) == ("fast_rated_bad", "help", "help")
    assert (rated_bad["doubted"]["reasoning"], rated_bad["rated_good"]["reasoning"]) == (1, 0)
    assert "fast, rated bad" in api.run_cli("insights", "gears").output


def test_counts_and_spend_survive_server_crash(tmp_path):
    config = build_support_config()
    config["routes"][0]["budget"] = {"per_day": 1}
    with ServeProcess(tmp_path) as server:
        server.api.publish(config)
        with server.create_agent() as agent:
            record_call(agent, intent="faq")
            wait_for_request_count(server.api, 1)
            server.kill()
            for _ in range(9):
                record_call(agent, intent="faq")
            server.start()
        wait_for_request_count(server.api, 10)
        ack = send_report(server.api, build_report(budgets=("questions",))).json()
        assert ack["spend"]["questions"]["stable"] == pytest.approx(0.01)
