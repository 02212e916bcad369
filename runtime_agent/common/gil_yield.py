"""Releases the GIL periodically while a background thread processes a large config or batch.

CPython preempts a CPU-bound thread only after the 5 ms switch interval, and a request thread must reacquire
the GIL after every socket wait. Without these pauses, requests would stall until the processing ends.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ITEMS_BETWEEN_PAUSES = 64
_PAUSE_S = 0.001
_PAUSE_BETWEEN_STEPS_S = 0.005  # long enough for blocked requests to complete

_yield_enabled = ContextVar("yield_enabled", default=False)


@contextmanager
def enable_gil_yield(enabled: bool) -> Iterator[None]:
    """Set whether `iterate_with_yields` and `yield_gil_if_large` pause within the `with` block."""
    token = _yield_enabled.set(enabled)
    try:
        yield
    finally:
        _yield_enabled.reset(token)


def iterate_with_yields[T](items: Iterable[T]) -> Iterable[T]:
    """Iterate over `items`, with periodic pauses only if `enable_gil_yield` is active."""
    return insert_pauses(items, _ITEMS_BETWEEN_PAUSES) if _yield_enabled.get() else items


def yield_gil_if_large(config: object) -> None:
    """Pause once if yielding is enabled and `config` has many routes.

    Call it between two steps that cannot pause internally and would otherwise cause one long stall.
    """
    routes = config.get("routes") if isinstance(config, dict) else None
    if _yield_enabled.get() and isinstance(routes, list) and len(routes) > _ITEMS_BETWEEN_PAUSES:
        time.sleep(_PAUSE_BETWEEN_STEPS_S)


def insert_pauses[T](items: Iterable[T], items_between_pauses: int) -> Iterator[T]:
    """Iterate over `items`, and pause after each `items_between_pauses` of them."""
    for item_count, item in enumerate(items, 1):
        yield item
        if item_count % items_between_pauses == 0:
            time.sleep(_PAUSE_S)
