"""Helpers that synchronize a test with other threads and processes."""

import os
import signal
import time


def wait_until(condition, timeout_s=20):
    """Poll `condition` and return its first truthy value. Fail the test after `timeout_s` seconds."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still returned {value!r} after {timeout_s} s"
        time.sleep(0.02)
    return value


def suspend_process(process):
    """Send SIGSTOP and wait until it takes effect, so that `process` cannot respond after this returns."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
