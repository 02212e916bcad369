"""Callers choose intents, labels and keys, so high cardinality must not cause unbounded growth."""

import gc
import itertools
import sys

from runtime_agent import Agent
from tests.support.configs import build_support_config
from tests.support.ports import find_free_port
from tests.support.synchronization import wait_until

CONFIG = build_support_config(default={"gears": {"fast": "small", "slow": "large"}})


def send_unique_requests(agent, numbers, count, padding=""):
    for number in itertools.islice(numbers, count):
        text = f"{number}{padding}"
        decision = agent.route(intent=text, key=text, labels={text: text}, est_input_tokens=10)
        agent.record(decision, ok=True, latency_ms=5, input_tokens=10, output_tokens=10)


def count_allocated_blocks():
    gc.collect()
    return sys.getallocatedblocks()


def test_agent_memory_is_bounded_when_server_is_unreachable(api, server, tmp_path):
    api.publish(CONFIG)
    api.publish(CONFIG | {"escape_message": "Later."}, canary_percent=50, guard={"enabled": False})
    unreachable_env = {
        "GEARPLANE_URL": f"http://127.0.0.1:{find_free_port()}",
        "GEARPLANE_CACHE_DIR": str(tmp_path),
    }
    numbers = itertools.count()
    with Agent.from_env(server.read_env("agent") | unreachable_env, namespace=api.namespace) as agent:
        send_unique_requests(agent, numbers, 55_000)  # fills the per-key gear cache
        before, metrics = count_allocated_blocks(), agent.metrics().text().count(b"\n")
        send_unique_requests(agent, numbers, 60_000)
        # A leak would allocate at least one block per call. The backlog may still be growing to 5,000 rows.
        assert count_allocated_blocks() - before < 45_000
        assert agent.metrics().text().count(b"\n") == metrics


def test_server_bounds_name_count_and_length_without_losing_counts(api, server):
    api.publish(CONFIG)
    numbers = itertools.count()
    for calls in range(400, 2001, 400):
        with server.create_agent(api.namespace) as agent:
            send_unique_requests(agent, numbers, 400, padding="x" * 10_000)
        wait_until(lambda calls=calls: api.get("insights")["total"]["calls"] == calls, 60)
    rows = api.get("insights", by="unmatched", limit=2000)["rows"]
    assert 100 < len(rows) <= 2 * 201  # the period may span two buckets
    assert max(len(row["name"]) for row in rows) <= 128
    assert "(other)" in {row["name"] for row in rows}
