"""Simulates a service that calls models itself and records each outcome with the agent."""

import itertools
import threading
import time
from contextlib import contextmanager


def serve_requests(agent, keys, outcome=lambda decision: {}, intent="faq"):
    for key in keys:
        decision = agent.route(intent=intent, key=f"user-{key}", est_input_tokens=500)
        call = {"ok": True, "latency_ms": 100, "input_tokens": 500, "output_tokens": 100} | outcome(decision)
        agent.record(decision, **call)


@contextmanager
def generate_steady_traffic(agent, outcome=lambda decision: {}):
    """Send up to about 4,000 requests per second, each with a new key, for at most 180 seconds."""
    stop, keys = threading.Event(), itertools.count()

    def send_until_stopped():
        deadline = time.monotonic() + 180
        while not stop.wait(0.02) and time.monotonic() < deadline:
            serve_requests(agent, itertools.islice(keys, 100), outcome)

    thread = threading.Thread(target=send_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
