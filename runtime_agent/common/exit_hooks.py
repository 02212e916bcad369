"""Closes open resources at process exit, so that buffered data is flushed.

A child that `multiprocessing` starts by forking discards the `atexit` handlers that it inherits, and runs
only those registered afterwards. The handler is therefore registered again in each such child.
"""

import atexit
import sys
import threading
import weakref
from typing import Protocol

from runtime_agent.common import forks

# An upper bound on the time from a fork until multiprocessing has initialized the child.
_CHILD_STARTUP_TIMEOUT_S = 5.0


class Closeable(Protocol):
    """A resource that buffers data."""

    def close(self) -> None:
        """Flush and release the resource. Must be idempotent."""


class _ExitHandler:
    def __init__(self) -> None:
        self.resources: weakref.WeakSet[Closeable] = weakref.WeakSet()
        self._is_registered_in_child = False
        atexit.register(self._close_resources)
        forks.register_component(self)

    def after_fork(self) -> None:
        self._is_registered_in_child = False
        # Fork hooks run before multiprocessing discards the atexit handlers, so defer the registration.
        if self.resources and "multiprocessing" in sys.modules:
            threading.Thread(target=self._register_after_startup, name="gearplane-exit", daemon=False).start()

    def register_in_child(self) -> None:
        """Register the `atexit` handler if this process is a `multiprocessing` child."""
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process() and not self._is_registered_in_child:
            self._is_registered_in_child = True
            atexit.register(self._close_resources)

    def _register_after_startup(self) -> None:
        # If the child ends before the timeout, the join returns early. Non-daemon threads such as this one
        # finish before atexit handlers run, so the registration is still in time.
        threading.main_thread().join(_CHILD_STARTUP_TIMEOUT_S)
        self.register_in_child()

    def _close_resources(self) -> None:
        for resource in list(self.resources):
            resource.close()


_handler = _ExitHandler()


def close_at_exit(resource: Closeable) -> None:
    """Call `resource.close` at exit, in this process and in forked children. Keeps a weak reference."""
    _handler.resources.add(resource)
    _handler.register_in_child()
