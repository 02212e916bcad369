"""Event listeners whose exceptions cannot fail a call."""

from collections.abc import Callable, Iterable

from runtime_agent.common.background import log
from runtime_agent.common.introspection import is_async_callable

type Listeners[Event] = Callable[[Event], object] | Iterable[Callable[[Event], object]]


class Hooks[Event]:
    """The listeners of one event. They run in the caller's thread or event loop, so they must be fast."""

    def __init__(self, listeners: Listeners[Event] = ()) -> None:
        self._listeners: list[Callable[[Event], object]] = []
        self._logged_failures: set[tuple[int, type]] = set()
        for listener in [listeners] if callable(listeners) else listeners:
            self.add(listener)

    def add(self, listener: Callable[[Event], object]) -> None:
        """Register another listener. Raises `TypeError` for an `async` one, which nothing would await."""
        if is_async_callable(listener):
            raise TypeError(f"a hook must be a plain function, and {listener!r} is async")
        self._listeners.append(listener)

    def emit_event(self, event: Event) -> None:
        """Call each listener, with no lock held. Each type of exception is logged once for each listener."""
        for listener in self._listeners:
            try:
                listener(event)
            except Exception as error:
                if (failure := (id(listener), type(error))) not in self._logged_failures:
                    self._logged_failures.add(failure)
                    log.exception("the hook %r failed; more errors of this type are not logged", listener)
