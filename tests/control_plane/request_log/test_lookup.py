"""Request lookup, from a real agent or gateway to the API and the CLI."""

import json
import subprocess
import sys

import pytest
import sqlalchemy as sa

from control_plane.db.engine import Database
from runtime_agent import Agent, CallFailed
from runtime_agent.protocol.reply_ids import encode_reply_id
from runtime_agent.testing import Fail, FakeProvider, Say
from tests.runtime_agent.gateway.process import GatewayProcess
from tests.support.configs import build_support_config
from tests.support.server import ApiTestClient, ServeProcess
from tests.support.synchronization import wait_until

REQUEST = {"messages": [{"role": "user", "content": "Summarize the Zanzibar contract."}]}


@pytest.fixture
def provider():
    with FakeProvider(Say("Quokka", input_tokens=900, output_tokens=100)) as fake_provider:
        yield fake_provider


def build_config():
    config = build_support_config(currency="EUR")
    for model in config["models"].values():
        model["max_retries"] = 0
    return config


@pytest.fixture
def agent_env(server, api, tmp_path):
    api.publish(build_config())
    return server.read_env("agent") | {
        "GEARPLANE_NAMESPACE": api.namespace,
        "GEARPLANE_CACHE_DIR": str(tmp_path / "cache"),
    }


@pytest.fixture
def agent(agent_env, provider):
    with Agent.from_env(agent_env, providers={"cloud": provider.binding}) as running_agent:
        yield running_agent


def test_fallback_is_found_by_each_id_and_explained_by_its_own_version(agent, api, provider):
    provider.script("large", Fail(503, "The server is overloaded.", headers={"x-request-id": "req/1"}))
    reply = agent.complete(REQUEST, intent="report")
    agent.close()
    api.publish(build_config() | {"routes": []})

    detail = api.get("requests/lookup", id=reply.id)
    failed_attempt, answered_attempt = detail["request"]["attempts"]
    assert (failed_attempt["status"], failed_attempt["message"]) == (503, "The server is overloaded.")
    assert failed_attempt["endpoint"]
    assert answered_attempt["cost"] == reply.cost
    assert detail["explanation"]["conditions"] == [
        {"feature": "intent", "expected": "report", "actual": "report"}
    ]
    assert [rule["name"] for rule in detail["explanation"]["earlier_rules"]] == ["questions"]
    for public_id in ("req/1", answered_attempt["response_id"], f" chatcmpl-{reply.id}\n"):
        assert api.get("requests/lookup", id=public_id) == detail
    text = api.run_cli("requests", "show", "req/1").output
    assert all(part in text for part in ("not questions", "The server is overloaded.", "€0.00500"))


def test_task_steps_are_totaled_filtered_and_paginated(agent, api, provider):
    step_ids = [agent.complete(REQUEST, intent=name, task_id="t1").id for name in ("faq", "report", "faq")]
    provider.script("large", Fail(503))
    fallback_id = agent.complete(REQUEST, intent="report").id
    provider.script("small", Fail(503))
    with pytest.raises(CallFailed) as failure:
        agent.complete(REQUEST, intent="faq")
    agent.close()

    def list_ids(**filters):
        return [request["id"] for request in api.get("requests", **filters)["requests"]]

    page = api.get("requests", task_id="t1", limit=2)
    assert page["task"]["costs"] == {"EUR": pytest.approx(0.022)}
    assert not page["task"]["may_be_incomplete"]
    assert list_ids(task_id="t1", limit=2) + list_ids(task_id="t1", cursor=page["next_cursor"]) == step_ids
    assert list_ids(failed=True) == [failure.value.id]
    assert list_ids(failed=True, model="large") == [fallback_id]
    assert list_ids(rule="reports", since="2020-01-01") == [fallback_id, step_ids[1]]
    assert list_ids(until="2020-01-01") == []
    assert "steps 3, total cost €0.0220" in api.run_cli("requests", "list", "--task-id", "t1").output


@pytest.mark.parametrize("message", ["", "The server is overloaded."])
def test_error_code_that_quotes_the_prompt_is_withheld(agent, api, provider, message):
    provider.script("large", Fail(500, message, code="zanzibar_rejected"), Fail(500, message, code="gpu_oom"))
    reply_ids = [agent.complete(REQUEST, intent="report").id for _ in range(2)]
    agent.close()
    requests = [api.get("requests/lookup", id=reply_id)["request"] for reply_id in reply_ids]
    assert [request["attempts"][0]["detail"] for request in requests] == [None, "server (HTTP 500, gpu_oom)"]


def test_text_of_caller_adds_no_line_to_the_output(agent, api):
    reply = agent.complete(REQUEST, intent="a\nForged", task_id="b\nForged")
    agent.close()
    lines = api.run_cli("requests", "show", reply.id).output.splitlines()
    assert not any(line.strip().startswith("Forged") for line in lines)


def test_missing_request_shows_the_content_of_its_id(agent, api):
    result = api.run_cli("requests", "show", encode_reply_id(agent.route(intent="faq"), "small"))
    assert result.exit_code == 1
    assert "questions" in result.output
    assert "No stored request has this id" in result.output


def test_gateway_request_is_found_by_its_body_id(agent_env, api, provider, tmp_path):
    providers = {"cloud": provider.binding | {"api": ["chat", "responses"]}}
    with GatewayProcess(tmp_path, providers, None, "--workers=1", **agent_env) as gateway:
        body = {"model": "faq", "input": "Hello"}
        public_ids = [
            gateway.post_chat(REQUEST | {"model": "faq"}).json()["id"],
            gateway.send_request("POST", "/v1/responses", json=body | {"store": False}).json()["id"],
            gateway.send_request("POST", "/v1/responses", json=body).json()["id"],
        ]
        wait_until(lambda: len(api.get("requests")["requests"]) == 3)
    assert [".gps1" in public_id for public_id in public_ids] == [False, False, True]
    for public_id in public_ids:
        assert api.get("requests/lookup", id=public_id)["request"]["rule"] == "questions"


def test_parent_and_forked_child_flush_at_exit(agent_env, api):
    program = (
        "import os; from runtime_agent import Agent\n"
        "agent = Agent.from_env()\n"
        "agent.record(agent.route(intent='parent'), ok=True, latency_ms=1)\n"
        "if os.fork(): os.wait()\n"
        "else: agent.record(agent.route(intent='child'), ok=True, latency_ms=1)\n"
    )
    subprocess.run([sys.executable, "-c", program], env=agent_env, check=True, timeout=60)
    assert [request["intent"] for request in api.get("requests")["requests"]] == ["child", "parent"]


def test_labels_amounts_and_gear_are_explained(agent_env, api, provider):
    match = {"labels": {"tier": "gold"}, "est_input_tokens_gte": 2}
    api.publish(
        build_config()
        | {"routes": [{"name": "gold", "match": match, "gears": {"fast": "small", "slow": "large"}}]}
    )
    with Agent.from_env(agent_env, providers={"cloud": provider.binding}) as agent:
        reply = agent.complete(REQUEST, labels={"tier": "gold", "customer": "Acme"}, est_input_tokens=1200)
    detail = api.get("requests/lookup", id=reply.id)
    assert [condition["actual"] for condition in detail["explanation"]["conditions"]] == ["gold", "1,200"]
    assert detail["request"]["labels"] == {"tier": "gold"}
    assert (
        f"{reply.decision.gear}, score {reply.decision.score:.2f} (complexity"
        in api.run_cli("requests", "show", reply.id).output
    )


def test_database_holds_no_prompt_reply_or_routing_key(database_url, provider, tmp_path, caplog):
    provider.script("large", Fail(500, "Cannot process the Zanzib..."))
    with ServeProcess(tmp_path, database=str(database_url)) as server:
        api = ApiTestClient(server.url, server.read_env("admin")["GEARPLANE_TOKEN"])
        api.publish(build_config())
        with server.create_agent(providers={"cloud": provider.binding}) as agent:
            key = "wombat@example.com"
            reply = agent.complete(REQUEST, intent="report", key=key, task_id=key, labels={"user": key})
        attempt = api.get("requests", task_id=key)["requests"][0]["attempts"][0]
    assert (attempt["message"], attempt["message_withheld"]) == (None, True)
    assert any(reply.id in message and "Zanzib" in message for message in caplog.messages)

    database, metadata = Database(database_url), sa.MetaData()
    with database.begin_transaction(None) as connection:
        metadata.reflect(connection)
        rows = [tuple(row) for table in metadata.sorted_tables for row in connection.execute(table.select())]
    database.close()
    content = json.dumps(rows, default=repr)
    assert reply.id in content
    assert not any(marker in content for marker in ("Zanzib", "Quokka", "wombat"))
