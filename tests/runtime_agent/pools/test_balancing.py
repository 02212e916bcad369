"""Which endpoint of a pool gets a request."""

from collections import Counter
from contextlib import ExitStack

import pytest

from runtime_agent import StartupError
from runtime_agent.testing import FakeProvider, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST
from tests.runtime_agent.pools.builders import build_config, build_conversation, build_pool, get_endpoint

ENDLESS_STREAM = Say("one two", cut="hang", cut_after=1)


def test_requests_follow_weights_and_weight_0_gets_none(agent_factory, replicas):
    pool = build_pool(replicas, a={"weight": 3}, c={"weight": 0})
    agent = agent_factory(build_config(), providers={"pool": pool})
    counts = Counter(get_endpoint(agent.complete(CHAT_REQUEST)) for _ in range(100))
    assert counts == pytest.approx({"a": 75, "b": 25}, abs=5)
    assert replicas["a"].calls["strong"] == counts["a"]


def test_new_requests_avoid_the_endpoint_whose_calls_are_still_running(agent_factory, replicas):
    replicas["a"].default = ENDLESS_STREAM
    agent = agent_factory(build_config(), providers={"pool": build_pool(replicas)})
    with ExitStack() as stack:
        for number in range(30):
            slow_count = len(replicas["a"].requests)
            request = {"messages": [{"role": "user", "content": f"Question {number}"}]}
            stream = stack.enter_context(agent.stream(request))
            if len(replicas["a"].requests) == slow_count:
                list(stream)
        assert len(replicas["a"].requests) == 1


def test_conversations_keep_their_endpoint_in_any_agent_and_still_balance(agent_factory, replicas):
    agents = [
        agent_factory(build_config(), providers={"pool": build_pool(replicas, names)})
        for names in ("abc", "cab")
    ]
    homes = Counter()
    for number in range(60):
        requests = (build_conversation(f"Topic {number}", turn_count) for turn_count in (1, 2, 3))
        replies = [
            agents[turn % 2].complete(request, task_id=f"trace-{turn}")
            for turn, request in enumerate(requests)
        ]
        (home,) = set(map(get_endpoint, replies))
        homes[home] += 1
    assert homes == pytest.approx(dict.fromkeys("abc", 20), abs=9)


@pytest.mark.parametrize("field", ["prompt_cache_key", "user"])
def test_key_keeps_different_prompts_together_until_their_endpoint_is_overloaded(
    agent_factory, replicas, field
):
    agent = agent_factory(build_config(), providers={"pool": build_pool(replicas)})
    requests = [build_conversation(f"Topic {number}") | {field: "tenant-7"} for number in range(30)]
    (home,) = {get_endpoint(agent.complete(request)) for request in requests}
    for replica in replicas.values():
        replica.reset()
        replica.default = ENDLESS_STREAM
    with ExitStack() as stack:
        for request in requests:
            stack.enter_context(agent.stream(request))
    assert 10 < len(replicas[home].requests) <= 15


def test_few_shot_prompts_with_one_prefix_are_balanced(agent_factory, replicas):
    agent = agent_factory(build_config(), providers={"pool": build_pool(replicas)})
    examples = build_conversation("An example", 2)["messages"][:-1]
    requests = ({"messages": [*examples, {"role": "user", "content": f"Item {n}"}]} for n in range(60))
    counts = Counter(get_endpoint(agent.complete(request)) for request in requests)
    assert counts == pytest.approx(dict.fromkeys("abc", 20), abs=5)


def test_each_endpoint_of_a_large_pool_keeps_its_connection(agent_factory):
    with ExitStack() as stack:
        servers = [stack.enter_context(FakeProvider()) for _ in range(10)]
        pool = {"endpoints": [server.binding for server in servers]}
        agent = agent_factory(build_config(), providers={"pool": pool})
        for _ in range(60):
            agent.complete(CHAT_REQUEST)
        assert [len({request.connection for request in server.requests}) for server in servers] == [1] * 10


def test_endpoints_inherit_fields_and_ids_hold_no_address_or_key(agent_factory, replicas, monkeypatch):
    monkeypatch.setenv("POOL_KEY", "inherited-key")
    own_fields = {"api_key": "its-own-key", "headers": {"X-Zone": "west"}}

    def list_ids(names):
        entries = {"a": replicas["a"].binding, "b": replicas["b"].binding | own_fields}
        pool = {"api_key_env": "POOL_KEY", "headers": {"x-team": "ml", "x-zone": "east"}}
        agent = agent_factory(
            build_config(), providers={"pool": pool | {"endpoints": [entries[n] for n in names]}}
        )
        return [get_endpoint(agent.complete(CHAT_REQUEST, key=f"user-{number}")) for number in range(12)]

    ids = list_ids("ab")
    sent = [replicas[name].requests[0].headers for name in "ab"]
    assert [(headers["authorization"], headers["x-team"], headers["x-zone"]) for headers in sent] == [
        ("Bearer inherited-key", "ml", "east"),
        ("Bearer its-own-key", "ml", "west"),
    ]
    monkeypatch.setenv("POOL_KEY", "rotated-key")
    assert list_ids("ba") == ids
    assert [len(endpoint_id) for endpoint_id in set(ids)] == [len("pool-01234567")] * 2


ADDRESS = {"base_url": "http://127.0.0.1:1/v1"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"endpoints": []}, "endpoints must be a list of 1 to 256"),
        ({"endpoints": ADDRESS}, "endpoints must be a list"),
        ({"endpoints": [ADDRESS, ADDRESS["base_url"]]}, r"endpoints\[1\]: must be a mapping"),
        ({"endpoints": [{"weight": 2}]}, r"endpoints\[0\]: base_url is required"),
        ({"endpoints": [ADDRESS | {"wieght": 2}]}, "unknown field 'wieght'.*weight"),
        ({"endpoints": [ADDRESS | {"weight": -1}]}, ">= 0.*weight"),
        ({"endpoints": [ADDRESS | {"weight": float("nan")}]}, "weight"),
        ({"endpoints": [ADDRESS | {"weight": 0}]}, "a weight above 0"),
        ({"endpoints": [ADDRESS | {"name": "a"}] * 2}, "another endpoint is named 'a'"),
        ({"endpoints": [ADDRESS | {"name": "a:b"}]}, "name must be up to 64"),
        ({"endpoints": [ADDRESS, ADDRESS | {"api": "messages"}]}, "an api in common"),
        ({"endpoints": [{"endpoints": [ADDRESS]}]}, "cannot be nested"),
        (ADDRESS | {"rpm": 0}, ">= 1.*rpm"),
        (ADDRESS | {"weight": 2}, "belong to an entry of endpoints"),
    ],
)
def test_invalid_pool_is_refused_with_its_cause(agent_factory, settings, message):
    with pytest.raises(StartupError, match=message):
        agent_factory(build_config(), providers={"pool": settings})
