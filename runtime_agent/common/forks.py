"""Restarts background work in a forked child process, which does not inherit threads."""

import ctypes
import encodings.idna  # noqa: F401  Eager, because a fork during its lazy import leaves the import lock held.
import os
import weakref
from typing import Protocol

from runtime_agent.common.background import log


class ForkAware(Protocol):
    """A component with state that must be recreated after a fork."""

    def after_fork(self) -> None:
        """Recreate locks, connections and threads. Called in the child, in registration order."""


_components: weakref.WeakKeyDictionary[ForkAware, None] = weakref.WeakKeyDictionary()


def register_component(component: ForkAware) -> None:
    """Call `component.after_fork` in every forked child. Only a weak reference is kept."""
    _components[component] = None


def leak_reference(inherited: object) -> None:
    """Prevent `inherited` from being finalized, even at exit.

    Finalizing a connection inherited from the parent can hang the child or disconnect the parent.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _restart_components() -> None:
    for component in list(_components):
        try:
            component.after_fork()
        except Exception:
            log.exception("could not restart %s after a fork", type(component).__name__)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_components)
