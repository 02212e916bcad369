"""Generates continuous requests for an agent whose releases come from tests.support.releases."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.synchronization import wait_until


def wait_for_version(agent, version, timeout_s=20):
    wait_until(lambda: agent.route().version == version, timeout_s)


@contextmanager
def generate_traffic(agent, thread_count=1):
    """Route requests in background threads, and yield the set of versions observed.

    Fails the test if a request raises, mixes versions, or uses an older release than the previous request.
    """
    versions, done = set(), threading.Event()

    def send_requests():
        latest_sequence = 0
        for count in itertools.count():
            decision = agent.route(key=count)
            version = decision.version
            assert decision.rule == f"rule-{version}"
            assert decision.chain == (f"first-{version}", f"spare-{version}")
            assert set(decision.arm.rules.models) == set(decision.chain)
            assert decision.arm.release >= latest_sequence
            latest_sequence = decision.arm.release
            versions.add(version)
            if done.is_set():
                return
            if count % 10 == 0:
                time.sleep(0.002)  # releases the GIL for the watch thread

    with ThreadPoolExecutor(thread_count) as pool:
        senders = [pool.submit(send_requests) for _ in range(thread_count)]
        try:
            wait_until(lambda: versions or any(sender.done() for sender in senders))
            yield versions
        finally:
            done.set()
            for sender in senders:
                sender.result()
