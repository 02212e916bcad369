"""Expects CPython's warning about a fork in a multi-threaded process, at the fork and nowhere else.

The agent runs threads and restarts them in the child, so a host that forks does get this warning.
"""

from contextlib import contextmanager

import pytest


@contextmanager
def expect_fork_warning():
    with pytest.warns(DeprecationWarning, match="is multi-threaded, use of fork"):
        yield


# For the source of a test program that forks. Any other warning still reaches standard error.
FORK_FUNCTION_SOURCE = """
import os, warnings

def fork_process():
    with warnings.catch_warnings(record=True, action="always") as caught:
        pid = os.fork()
    messages = [str(warning.message) for warning in caught]
    assert all("is multi-threaded, use of fork" in message for message in messages), messages
    return pid
"""
