"""Inspects the callables that users pass in."""

import inspect
from typing import Any


def is_async_callable(function: Any) -> bool:
    """Whether calling `function` returns a coroutine or an async generator."""
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in candidates)
