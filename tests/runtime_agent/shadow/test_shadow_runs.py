"""Shadow runs in real agents that report to a real server."""

import asyncio
import os
import random
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from runtime_agent import Agent
from runtime_agent.shadow.executor import MAX_RUNNING_PAIRS
from runtime_agent.testing import Fail, FakeProvider, Hang, Say
from tests.support.configs import build_support_config
from tests.support.gateway_keys import KeyedGateway
from tests.support.judges import prefer_real_answer
from tests.support.synchronization import wait_until

SECRET = "tangerine"


def build_request(**fields):
    return {"model": "faq", "messages": [{"role": "user", "content": f"The word is {SECRET}."}], **fields}


class ShadowSetup:
    """Stable answers with "medium", the draft with "small", and "large" is the judge."""

    def __init__(self, server, api, provider, directory, stack):
        self.server, self.api, self.provider, self.directory, self._stack = (
            server,
            api,
            provider,
            directory,
            stack,
        )
        self.records = []
        provider.script("large", prefer_real_answer)
        api.publish(build_support_config("medium"))

    def publish_shadow(self, config=None, **shadow):
        config = config or build_support_config("small")
        self.api.publish(
            config, base=1, shadow={"percent": 100, "cap": 1000} | shadow, guard={"enabled": False}
        )

    def start_agent(self, name="one", binding=None, **variables):
        env = self.server.read_env("agent") | {"GEARPLANE_CACHE_DIR": str(self.directory / name)} | variables
        providers = {"cloud": self.provider.binding | (binding or {})}
        agent = Agent.from_env(
            env, namespace=self.api.namespace, providers=providers, on_record=self.records.append
        )
        return self._stack.enter_context(agent)

    def get_shadow(self):
        return self.api.get("rollout")["shadow"]

    def get_outcomes(self):
        scope = self.get_shadow()["quality"]["scopes"][0]
        return scope["wins"], scope["ties"], scope["losses"]

    def get_skips(self):
        return {skip["reason"]: skip["count"] for skip in self.get_shadow()["skipped"]}


@pytest.fixture
def setup(server, api, tmp_path):
    with FakeProvider() as provider, ExitStack() as stack:
        yield ShadowSetup(server, api, provider, tmp_path, stack)


def test_every_call_style_gets_stable_and_is_compared_with_no_text_reaching_the_server(setup):
    setup.provider.script("medium", Say("A mandarin reply"))
    setup.provider.script("small", Say("asdf kumquat"))
    setup.publish_shadow()
    log_path = setup.directory / "pairs.jsonl"
    agent = setup.start_agent(GEARPLANE_SHADOW_LOG=str(log_path))
    request = build_request()
    replies = [agent.complete(request), asyncio.run(agent.acomplete(build_request()))]
    request["messages"].append({"role": "assistant", "content": "added by the caller afterwards"})
    with agent.stream(build_request(stream_options={"include_usage": True})) as stream:
        list(stream)
    agent.complete(build_request(model="other"))
    wait_until(lambda: setup.get_outcomes() == (0, 0, 3))
    assert {(reply.text, reply.version) for reply in replies} == {("A mandarin reply", 1)}
    assert [record.model for record in setup.records] == ["medium"] * 4
    assert [sent.body for sent in setup.provider.requests if sent.model == "small"] == [
        build_request(model="small")
    ] * 3
    assert setup.get_shadow()["draft"]["calls"] == 3
    wait_until(lambda: setup.api.get("insights")["total"]["calls"] == 4)
    assert setup.api.get("insights")["total"]["cost"] == pytest.approx(
        sum(record.cost for record in setup.records)
    )
    stored = b"".join(path.read_bytes() for path in setup.server.data_dir.glob("gearplane.db*"))
    stored += b"".join(path.read_bytes() for path in (setup.directory / "one").rglob("*") if path.is_file())
    assert not any(word in stored for word in (SECRET.encode(), b"mandarin", b"kumquat"))
    result = setup.api.run_cli("eval", "--show", log_path)
    assert (result.exit_code, log_path.with_suffix(".html").read_text().count("asdf kumquat")) == (1, 3)


def test_gateway_shadows_other_formats_and_never_repeats_what_has_effects(setup):
    draft = build_support_config("small")
    draft["routes"].insert(
        0,
        {"name": "refunds", "match": {"labels": {"kind": "refund"}}, "target": "small", "irreversible": True},
    )
    setup.publish_shadow(draft)
    tool = {"name": "locate", "input_schema": {"type": "object"}}
    setup.provider.script("medium", Say(tool_calls=[("locate", {"city": "Paris"})]))
    setup.provider.script("small", Say(tool_calls=[("delete", {})]))
    providers = {"cloud": setup.provider.binding | {"api": ["chat", "responses", "messages"]}}
    with KeyedGateway(setup.directory / "gateway", setup.server, setup.api, providers, workers=1) as gateway:

        def post_request(path, body, **headers):
            response = gateway.send_request("POST", f"/v1/{path}", headers, json=body)
            assert response.status == 200, response.data
            return response

        post_request("chat/completions", build_request(), **{"x-gearplane-irreversible": "true"})
        post_request("chat/completions", build_request(), **{"x-gearplane-labels": "kind=refund"})
        stored_id = post_request(
            "responses", {"model": "faq", "input": "a", "tools": [{"type": "web_search"}]}
        ).json()["id"]
        post_request("responses", {"model": "faq", "input": "b", "previous_response_id": stored_id})
        post_request("messages", build_request(max_tokens=50, tools=[tool], stream=True))
        function = {"type": "function", "name": "locate", "parameters": {"type": "object"}}
        post_request("responses", {"model": "faq", "input": "c", "tools": [function], "stream": True})
        wait_until(
            lambda: (
                setup.get_outcomes() == (0, 0, 2)
                and setup.get_skips() == {"irreversible": 2, "unsupported": 2}
            )
        )
    assert [(loss["reason"], loss["count"]) for loss in setup.get_shadow()["losses"]] == [("unknown_tool", 2)]
    shadowed = [sent.body for sent in setup.provider.requests if sent.model == "small"]
    assert sorted(str(body.get("store")) for body in shadowed) == ["False", "None"]


def test_hanging_draft_holds_a_bounded_number_of_calls_and_none_of_the_live_capacity(setup):
    setup.provider.script("small", Hang())
    draft = build_support_config("small")
    del draft["models"]["small"]["timeout_ms"]
    setup.publish_shadow(draft)
    unlimited, limited = setup.start_agent(), setup.start_agent("two", {"max_concurrent": 4})
    for agent, call_count in ((unlimited, MAX_RUNNING_PAIRS), (limited, MAX_RUNNING_PAIRS + 1)):
        wait_until(
            lambda agent=agent, count=call_count: (
                agent.complete(build_request()) and setup.provider.calls["small"] >= count
            )
        )
    for _ in range(200):
        unlimited.complete(build_request())
    barrier = threading.Barrier(4, timeout=30)
    setup.provider.script("medium", lambda _: Say(str(barrier.wait())))

    async def call_concurrently():
        return await asyncio.gather(*(limited.acomplete(build_request()) for _ in range(4)))

    assert sorted(reply.text for reply in asyncio.run(call_concurrently())) == ["0", "1", "2", "3"]
    assert all(record.ok and len(record.attempts) == 1 for record in setup.records)
    assert setup.provider.calls["small"] == MAX_RUNNING_PAIRS + 1
    wait_until(lambda: setup.get_skips().get("busy", 0) >= 200)


def test_failing_draft_opens_no_live_breaker(setup):
    setup.provider.script("small", Fail(401))
    setup.publish_shadow()
    agent = setup.start_agent()
    for _ in range(10):
        agent.complete(build_request())
    wait_until(lambda: setup.get_outcomes() == (0, 0, 10))
    setup.provider.script("medium", Fail(401))
    setup.provider.script("small", Say())
    assert agent.complete(build_request(model="other")).model == "small"


def test_spending_cap_holds_across_machines(setup):
    rng, billed = random.Random(1), []

    def answer_and_bill(model, price):
        def answer(request):
            text = prefer_real_answer(request).text if model == "large" else None
            billed.append(price * (300 + (output_tokens := rng.randrange(100, 500))) / 1000)
            return Say(text, input_tokens=300, output_tokens=output_tokens, delay_s=rng.random() / 20)

        return answer

    setup.provider.script("large", answer_and_bill("large", 0.02))
    setup.provider.script("small", answer_and_bill("small", 0.001))
    setup.publish_shadow(cap=1.5)
    agents = [setup.start_agent(name) for name in ("one", "two", "three")]

    def send_until_spent():
        for agent in agents:
            agent.complete(build_request())
        return "is all but spent" in (setup.get_shadow()["obstacle"] or "")

    wait_until(send_until_spent, timeout_s=90)
    for agent in agents:
        agent.close()
    assert 0.5 < sum(billed) <= 1.5


def test_forked_worker_takes_part_with_a_grant_of_its_own(setup):
    setup.publish_shadow()
    program = """
import os, sys, time, warnings
from runtime_agent import Agent
warnings.simplefilter("ignore", DeprecationWarning)
request = {"model": "faq", "messages": [{"role": "user", "content": "Hello"}]}
with Agent.from_env(providers={"cloud": {"base_url": sys.argv[1]}}) as agent:
    agent.complete(request)
    sys.stdin.readline()
    child_id = os.fork()
    agent.complete(request)
    sys.stdin.read()
sys.exit(child_id and os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1]))
"""
    env = (
        os.environ
        | setup.server.read_env("agent")
        | {"GEARPLANE_NAMESPACE": setup.api.namespace, "GEARPLANE_CACHE_DIR": str(setup.directory)}
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, setup.provider.url], env=env, stdin=subprocess.PIPE, text=True
    ) as process:
        wait_until(lambda: setup.get_outcomes() == (0, 1, 0), timeout_s=60)
        print(file=process.stdin, flush=True)
        wait_until(lambda: setup.get_outcomes() == (0, 3, 0))
    assert process.returncode == 0
