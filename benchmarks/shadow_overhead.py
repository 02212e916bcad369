"""Live latency, errors and memory of a gateway with no shadow, one that answers, and one that hangs.

Usage: python -m benchmarks.shadow_overhead [SECONDS]
"""

import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory

from runtime_agent.testing import FakeProvider, Hang, Say
from tests.support.configs import build_support_config
from tests.support.gateway_keys import KeyedGateway
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until

CLIENT_COUNT = 30
REPLY_DELAY_S = 0.3
ROUND_COUNT = 2
REQUEST = {"model": "faq", "messages": [{"role": "user", "content": "word " * 20_000}]}
# The judge's verdicts are unreadable, so that the run reaches no verdict and goes on.
DRAFTS = {"No shadow": None, "A draft that answers": Say(delay_s=REPLY_DELAY_S), "A draft that hangs": Hang()}


def send_requests(gateway, duration_s):
    """Return each request's latency in milliseconds and its status."""
    deadline = time.monotonic() + duration_s

    def run_client(index):
        time.sleep(index * REPLY_DELAY_S / CLIENT_COUNT)
        results = []
        while (started_at := time.monotonic()) < deadline:
            status = gateway.post_chat(REQUEST).status
            results.append((1000 * (time.monotonic() - started_at), status))
        return results

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        return list(itertools.chain.from_iterable(pool.map(run_client, range(CLIENT_COUNT))))


def main():
    duration_s = float(sys.argv[1]) if sys.argv[1:] else 15
    results, memory = {name: [] for name in DRAFTS}, {}
    with (
        TemporaryDirectory() as directory,
        ServeProcess(Path(directory, "server")) as server,
        FakeProvider(Say(delay_s=REPLY_DELAY_S)) as provider,
    ):
        api, providers = server.api, {"cloud": provider.binding}
        api.publish(build_support_config("medium"))
        draft = build_support_config("small")
        del draft["models"]["small"]["timeout_ms"]
        with KeyedGateway(Path(directory, "gateway"), server, api, providers, workers=1) as gateway:
            send_requests(gateway, 2)
            for name, behaviour in [*DRAFTS.items()] * ROUND_COUNT:
                if behaviour:
                    provider.script("small", behaviour)
                    api.publish(draft, force=True, shadow={"percent": 100, "cap": 10**6})
                    call_count = provider.calls["small"]
                    wait_until(
                        lambda n=call_count: gateway.post_chat(REQUEST) and provider.calls["small"] > n
                    )
                results[name] += send_requests(gateway, duration_s)
                memory[name] = gateway.list_workers()[0].memory_info().rss / 2**20
                if behaviour:
                    api.post_release_action("rollback")
    print("| | Calls | Failed | p50 | p99 | Worker's memory |\n|---|---|---|---|---|---|")
    for name, rows in results.items():
        percentiles = quantiles([latency for latency, _ in rows], n=100)
        failed_count = sum(status != 200 for _, status in rows)
        latencies = f"{percentiles[49]:.1f} ms | {percentiles[98]:.1f} ms"
        print(f"| {name} | {len(rows):,} | {failed_count} | {latencies} | {memory[name]:.0f} MiB |")


if __name__ == "__main__":
    main()
