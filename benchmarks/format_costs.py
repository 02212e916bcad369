"""Measures the CPU time of one call for each caller's format and each endpoint's format.

Calls go through `agent.create_http_client()`. The fake provider has other threads, whose time is left out.
"""

import itertools
import json
import tempfile
import time
import tracemalloc
from pathlib import Path

import click

from runtime_agent import Agent
from runtime_agent.testing import FakeProvider, Raw, Say
from tests.runtime_agent.api_formats import FORMAT_NAMES, PATHS, build_request
from tests.runtime_agent.gateway.process import write_json

CONFIG = {
    "models": {name: {"provider": name, "cost_per_k": 1} for name in FORMAT_NAMES},
    "routes": [{"name": name, "match": {"intent": name}, "target": name} for name in FORMAT_NAMES],
    "default": {"target": "chat"},
}
# The messages of the request, the words of the reply, and whether it is streamed.
WORKLOADS = {
    "small": (1, 20, False),
    "201 messages": (201, 20, False),
    "2,001 messages": (2001, 20, False),
    "200 chunks": (1, 200, True),
    "2,000 chunks": (1, 2000, True),
}


def measure_call(client, provider, caller_format, endpoint_format, workload):
    """Return a call's median CPU time in microseconds, and the peak of the bytes that it allocates."""
    message_count, word_count, streamed = workload
    provider.default = Say("word " * word_count)
    reply = client.post(
        f"http://agent{PATHS[endpoint_format]}",
        json=build_request(endpoint_format, streamed, model=endpoint_format),
    )
    provider.default = Raw(reply.text)
    roles = itertools.islice(itertools.cycle(("user", "assistant")), message_count)
    messages = {
        "input" if caller_format == "responses" else "messages": [
            {"role": role, "content": "text " * 100} for role in roles
        ]
    }
    content = json.dumps(build_request(caller_format, streamed, model=endpoint_format, **messages)).encode()
    times_us = []
    for _ in range(100 if max(message_count, word_count) < 1000 else 11):
        started_at = time.thread_time()
        response = client.post(f"http://agent{PATHS[caller_format]}", content=content)
        times_us.append((time.thread_time() - started_at) * 1e6)
        assert response.text.count("word") >= word_count
    tracemalloc.start()
    client.post(f"http://agent{PATHS[caller_format]}", content=content)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return sorted(times_us)[len(times_us) // 2], peak_bytes


@click.command()
def main():
    """Print a Markdown table of median CPU times in microseconds, and peak memory with the provider's."""
    with tempfile.TemporaryDirectory() as directory, FakeProvider() as provider:
        providers = {name: provider.binding | {"api": name} for name in FORMAT_NAMES}
        with Agent.from_file(
            write_json(Path(directory, "routing.json"), CONFIG), providers=providers
        ) as agent:
            client = agent.create_http_client()
            click.echo(f"| Caller to endpoint | {' | '.join(WORKLOADS)} |\n|---{'|---' * len(WORKLOADS)}|")
            for pair in itertools.product(FORMAT_NAMES, repeat=2):
                runs = (measure_call(client, provider, *pair, workload) for workload in WORKLOADS.values())
                cells = (f"{time_us:,.0f} ({peak_bytes / 1e6:.1f} MB)" for time_us, peak_bytes in runs)
                click.echo(f"| {' to '.join(pair)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
