"""The limits and the spend of issued keys, on a real server and a gateway with four workers."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from runtime_agent.testing import Fail, FakeProvider, Say
from tests.runtime_agent.gateway.process import GATEWAY_KEY
from tests.support.gateway_keys import CHAT_REQUEST, KeyedGateway
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient, WebhookReceiver, invite_user

PRICES = {"provider": "cloud", "input_cost_per_k": 0, "output_cost_per_k": 10, "max_retries": 0}
CONFIG = {
    "currency": "EUR",
    "models": {
        **dict.fromkeys(("quick", "broken", "endless"), PRICES),
        "vectors": {"provider": "cloud", "kind": "embedding", "cost_per_k": 10},
    },
    "routes": [{"name": name, "match": {"intent": name}, "target": name} for name in ("broken", "endless")],
    "default": {"target": "quick"},
}
REQUEST = CHAT_REQUEST | {"max_tokens": 100}  # costs 1
REQUESTS_BY_PATH = {
    "/v1/chat/completions": REQUEST,
    "/v1/messages": REQUEST,
    "/v1/responses": {"model": "faq", "input": "Hello", "max_output_tokens": 100},
}


@pytest.fixture(scope="module")
def provider():
    with FakeProvider() as fake:
        fake.script("quick", Say(input_tokens=10, output_tokens=100, delay_s=0.02))
        fake.script("vectors", Say(input_tokens=100))
        fake.script("broken", Fail(400))
        fake.script("endless", Say("one two three", cut="hang", cut_after=2))
        yield fake


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    with ServeProcess(tmp_path_factory.mktemp("server")) as process:
        process.api.publish(CONFIG)
        yield process


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, own_server, provider):
    directory, providers = tmp_path_factory.mktemp("gateway"), {"cloud": provider.binding}
    with KeyedGateway(directory, own_server, own_server.api, providers, workers=4) as process:
        yield process


def send_concurrently(gateway, secrets, body=REQUEST):
    with ThreadPoolExecutor(24) as pool:
        return list(pool.map(lambda secret: gateway.send_as(secret, body), secrets))


def count_statuses(responses):
    return Counter(response.status for response in responses)


def get_costs(api, by):
    return {row["name"]: row["cost"] for row in api.get("spend", by=by)["rows"]}


def test_rate_is_exact_across_workers_and_flood_harms_no_other_key(gateway):
    flood, calm = (
        gateway.issue_key("flood", team="web", rpm=25),
        gateway.issue_key("calm", team="web", rpm=20),
    )
    responses = send_concurrently(gateway, ([flood] * 9 + [calm]) * 20)
    assert count_statuses(responses[9::10]) == {200: 20}
    assert count_statuses(responses) == {200: 45, 429: 155}
    refusal = responses[-2]
    assert 1 <= int(refusal.headers["retry-after"]) <= 60
    assert 'key "flood" has reached its limit of 25 requests per minute' in refusal.json()["error"]["message"]


def test_team_budget_is_exact_across_workers_and_alerts_once(gateway):
    api = gateway.api
    with WebhookReceiver(204) as receiver:
        api.post("/webhooks", name="budgets", url=receiver.url, topics=["alerts"])
        api.post("teams", name="search", budgets={"month": 10.5})
        secrets = [gateway.issue_key(name, team="search", labels={"app": name}) for name in ("s1", "s2")]
        assert count_statuses(send_concurrently(gateway, secrets * 4)) == {200: 8}
        assert gateway.send_as(secrets[0], REQUEST).status == 200
        wait_until(lambda: receiver.requests)
        assert count_statuses(send_concurrently(gateway, secrets * 20)) == {200: 1, 429: 39}
        wait_until(lambda: len(receiver.requests) == 2)
    near, spent = (json.loads(body) for _, body in receiver.requests)
    assert (near["type"], near["data"]["spend"]) == ("alert.budget_near", 9)
    assert "The team search has spent its monthly budget" in spent["text"]
    assert "€10.50" in spent["text"]


def test_sdks_get_refusal_in_their_format_and_do_not_retry_spent_budget(gateway):
    secret = gateway.issue_key("sdk", budgets={"month": 6})
    for path, body in REQUESTS_BY_PATH.items():
        for stream in (False, True):
            assert gateway.send_as(secret, body | {"stream": stream}, path=path).status == 200
    with (
        anthropic.Anthropic(base_url=gateway.url, api_key=secret) as client,
        pytest.raises(anthropic.RateLimitError, match="0 EUR left of its monthly budget of 6 EUR") as refusal,
    ):
        client.messages.create(**REQUEST, stream=True)
    assert refusal.value.body["type"] == "error"
    assert refusal.value.response.request.headers["x-stainless-retry-count"] == "0"
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=secret) as client:
        with pytest.raises(openai.RateLimitError, match="left of its monthly budget"):
            client.responses.create(**REQUESTS_BY_PATH["/v1/responses"])
        with pytest.raises(openai.RateLimitError, match="left of its monthly budget"):
            client.embeddings.create(model="vectors", input="Hello")


def test_tokens_are_limited_and_oversized_request_takes_nothing(gateway):
    secret = gateway.issue_key("tokens", tpm=300, rpm=3, budgets={"month": 2.5})
    for max_tokens, limit in ((400, "300 tokens per minute"), (260, "monthly budget of 2.5 EUR")):
        response = gateway.send_as(secret, REQUEST | {"max_tokens": max_tokens})
        assert (response.status, response.headers["x-should-retry"]) == (429, "false")
        assert "can never fit" in response.json()["error"]["message"]
        assert limit in response.json()["error"]["message"]
    assert gateway.send_as(secret, {"model": "vectors", "input": "Hi"}, path="/v1/embeddings").status == 200
    assert gateway.send_as(secret, REQUEST).status == 200
    assert (
        gateway.send_as(
            secret, REQUEST | {"max_tokens": 45, "messages": [{"role": "user", "content": "word " * 100}]}
        ).json()["gearplane"]["limit"]
        == "tpm"
    )


def test_failure_and_disconnect_release_reservations(gateway):
    secret = gateway.issue_key("faults", budgets={"month": 1.5})
    assert gateway.send_as(secret, REQUEST | {"model": "broken"}).status == 400
    body, headers = REQUEST | {"model": "endless", "stream": True}, {"authorization": f"Bearer {secret}"}
    stream = gateway.post_chat(body, headers, preload_content=False)
    blocked = gateway.send_as(secret, REQUEST, {"x-gearplane-deadline-ms": "100"})
    assert "Running calls have reserved" in blocked.json()["error"]["message"]
    assert "x-should-retry" not in blocked.headers
    stream.close()
    assert gateway.send_as(secret, REQUEST).status == 200


def test_request_without_output_limit_gets_one_that_fits_budget(gateway, provider):
    assert gateway.send_as(gateway.issue_key("unbounded", budgets={"month": 20})).status == 200
    body = provider.requests[-1].body
    assert (body.get("max_tokens") or body["max_completion_tokens"]) == 2000


def test_spend_counts_against_a_later_budget_and_stays_with_its_former_team(gateway):
    api, secret = gateway.api, gateway.issue_key("moved", team="former")
    assert count_statuses(send_concurrently(gateway, [secret] * 3)) == {200: 3}

    def wait_for_status(status):
        # The provider refuses this request at no cost, unless a budget refuses it first.
        body = REQUEST | {"model": "broken"}
        wait_until(lambda: count_statuses(send_concurrently(gateway, [secret] * 8, body)) == {status: 8})

    api.post("teams", name="former", budgets={"month": 3.5})
    wait_for_status(429)
    api.send_request("PATCH", "keys/moved", json={"revision": 1, "team": "new"})
    wait_for_status(400)
    api.send_request("PATCH", "keys/moved", json={"revision": 2, "budgets": {"month": 3.5}})
    wait_for_status(429)
    wait_until(lambda: get_costs(api, "team").get("former") == 3)


def test_refusals_are_counted_by_reason_in_api_cli_and_console(gateway):
    api = gateway.api
    api.post("teams", name="refused", budgets={"day": 1.5})
    secret = gateway.issue_key("refused", team="refused", rpm=1, intents=["faq"])
    assert count_statuses(send_concurrently(gateway, [secret] * 9)) == {200: 1, 429: 8}
    assert gateway.send_as(secret, REQUEST | {"model": "report"}, path="/v1/messages").status == 403
    other_secret = gateway.issue_key("refused-by-team", team="refused")
    message = gateway.send_as(other_secret, REQUEST | {"stream": True}).json()["error"]["message"]
    assert re.search(r"Retry in (\d+ h \d+ min|\d+ min|\d{1,3} s), when the next day", message)

    def get_counts():
        keys = api.get("keys", team="refused")["keys"]
        return [{refusal["reason"]: refusal["count"] for refusal in key["refusals"]} for key in keys]

    wait_until(lambda: get_counts() == [{"rpm": 8, "intent_not_allowed": 1}, {"team_daily_budget": 1}])
    assert re.search(r"refused +rpm +8 ", api.run_cli("keys", "list").stdout)
    browser = ConsoleHttpClient(api.url).accept_invitation(invite_user(api, "viewer")[1])
    assert "Refused today: 9" in browser.get("/n/default/keys").text
    assert "An intent that is not allowed" in browser.get("/n/default/keys/refused").text


@pytest.mark.parametrize("path", REQUESTS_BY_PATH)
def test_revocation_ends_running_requests_and_overlap_does_not(gateway, provider, path):
    name, body = path.rpartition("/")[2], REQUESTS_BY_PATH[path] | {"model": "endless"}
    secret = gateway.issue_key(name, budgets={"month": 100})
    headers = {"authorization": f"Bearer {secret}"}
    stream = gateway.send_request("POST", path, headers, json=body | {"stream": True}, preload_content=False)
    request_count = len(provider.requests)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.send_as, secret, body, path=path)
        wait_until(lambda: len(provider.requests) > request_count)
        gateway.api.post(f"keys/{name}/rotate", overlap_s=1)
        gateway.wait_for_status(secret, 401)
        assert not pending.done()
        gateway.api.post(f"keys/{name}/revoke")
        assert pending.result().status == 401
    assert f"the key {name} was revoked" in stream.read().decode().strip().splitlines()[-1]
    wait_until(lambda: gateway.api.get(f"keys/{name}")["spend"]["month"] > 0)


def test_spend_survives_killed_workers_and_restart_and_reaches_new_machine(
    gateway, own_server, provider, tmp_path
):
    api, secret = gateway.api, gateway.issue_key("durable", team="ops", budgets={"month": 5})
    own_server.stop()
    assert count_statuses(send_concurrently(gateway, [secret, GATEWAY_KEY] * 8)) == {200: 13, 429: 3}
    # A call is journaled before its response is sent.
    for worker in gateway.list_workers():
        worker.kill()
    own_server.start()
    wait_until(lambda: get_costs(api, "team").get("ops") == 5 and get_costs(api, "key").get(None) == 8, 60)
    insights_cost = api.get("insights", period="24h")["total"]["cost"]
    for by in ("key", "team", "model", "rule", "label:app"):
        assert sum(get_costs(api, by).values()) == pytest.approx(insights_cost)
    with KeyedGateway(tmp_path, own_server, api, {"cloud": provider.binding}, workers=1) as new_machine:
        assert new_machine.send_as(secret, REQUEST).json()["error"]["code"] == "budget_exceeded"
        shared = new_machine.issue_key("shared", rpm=2)
        gateway.wait_for_status(shared, 200)

        def is_rate_divided():
            responses = [machine.send_as(shared, REQUEST) for machine in (gateway, new_machine)]
            return all(b"which 2 machines share" in response.data for response in responses)

        wait_until(is_rate_divided)
