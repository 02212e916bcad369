"""The shared counters of rates and concurrency."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime_agent.limits.counter_store import CounterStore
from runtime_agent.limits.leases import Lease, UsageCounter
from runtime_agent.limits.usage import RateLimits, Refusal
from tests.support.synchronization import wait_until

HOLDER_SCRIPT = """
import pathlib, sys
from runtime_agent.limits.counter_store import CounterStore
from runtime_agent.limits.leases import UsageCounter
from runtime_agent.limits.usage import RateLimits
lease = UsageCounter(CounterStore(pathlib.Path(sys.argv[1])), "a").acquire_lease(RateLimits(max_concurrent=1))
print(flush=True)
input()
"""


@pytest.fixture
def times():
    return [1_800_000_000.0]


@pytest.fixture
def counter(tmp_path, times):
    return UsageCounter(CounterStore(tmp_path, lambda: times[-1]), "a")


def test_window_slides_and_refusal_states_exact_wait(counter, times):
    limits, start = RateLimits(rpm=2), times[0]
    for offset_s in (0, 20):
        times.append(start + offset_s)
        counter.acquire_lease(limits).release()
    times.append(start + 59)
    assert counter.acquire_lease(limits) == Refusal("rpm", 1)
    times.append(start + 60)
    counter.acquire_lease(limits).release()
    assert counter.acquire_lease(limits) == Refusal("rpm", 20)
    times.append(start - 3600)
    assert counter.acquire_lease(limits) == Refusal("rpm", 20)


def test_release_corrects_tokens_and_cancel_returns_everything(counter):
    limits = RateLimits(rpm=3, tpm=100)
    lease = counter.acquire_lease(limits, 90)
    assert counter.acquire_lease(limits, 20).limit == "tpm"
    lease.release(10)
    lease.release(0)
    counter.acquire_lease(limits, 90).cancel()
    counter.acquire_lease(limits, 20).release(50)
    usage = counter.read_state()
    assert (usage.request_count, usage.token_count) == (2, 60)


def test_limit_is_exact_among_stores_and_threads_for_many_counters(tmp_path):
    stores = [CounterStore(tmp_path) for _ in range(4)]

    def count_admitted(store):
        results = (
            UsageCounter(store, str(index % 300)).acquire_lease(RateLimits(rpm=5)) for index in range(600)
        )
        return sum(isinstance(result, Lease) for result in results)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(count_admitted, stores * 2)) == 300 * 5


def test_lease_of_killed_process_is_reclaimed(counter, tmp_path):
    limits, command = RateLimits(max_concurrent=1), [sys.executable, "-c", HOLDER_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        result = counter.acquire_lease(limits)
        process.kill()
    assert result.limit == "max_concurrent"
    wait_until(lambda: isinstance(counter.acquire_lease(limits), Lease))
