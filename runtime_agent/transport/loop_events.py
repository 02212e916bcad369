"""Timers and socket watchers on an event loop, without the cost of creating one for each call."""

import math
import select
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from runtime_agent.common import forks

if TYPE_CHECKING:
    import asyncio

READ, WRITE = 1, 2  # as libcurl numbers them

_MIN_EXPIRY_INTERVAL_S = 0.005

# Receives the descriptor, and `READ` if the socket is only readable, or else 0.
type OnReady = Callable[[int, int], None]


class CoalescingTimer:
    """Calls back once, at the earliest time that it was scheduled for."""

    def __init__(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
        self._deadline = math.inf
        self._loop = loop
        self._callback = callback
        self._timer: asyncio.Handle | None = None

    def schedule_at(self, deadline: float) -> None:
        """Fire no later than `deadline`, on the loop's clock."""
        if deadline < self._deadline:
            self.cancel()
            self._timer, self._deadline = self._loop.call_at(deadline, self._fire_callback), deadline

    def cancel(self) -> None:
        """Cancel the scheduled callback."""
        if self._timer:
            self._timer.cancel()
        self._timer, self._deadline = None, math.inf

    def _fire_callback(self) -> None:
        self.cancel()
        self._callback()


class TimedWaiter:
    """Suspends one task until `wake_task` or a timeout. It can be used repeatedly, until `close`."""

    __slots__ = ("_waiters", "deadline", "future")

    def __init__(self, waiters: TimedWaiters) -> None:
        self.deadline = math.inf
        self.future: asyncio.Future[None] | None = None  # set while a task waits
        self._waiters = waiters
        waiters.members.add(self)

    def create_future(self, timeout_s: float) -> asyncio.Future[None]:
        """Return a future that completes after `timeout_s` at the latest."""
        waiters = self._waiters
        self.deadline = waiters.loop.time() + timeout_s
        waiters.timer.schedule_at(self.deadline)
        self.future = waiters.loop.create_future()
        return self.future

    def extend_timeout(self, timeout_s: float) -> None:
        """Postpone the waiting task's timeout until `timeout_s` from now."""
        self.deadline = self._waiters.loop.time() + timeout_s

    def wake_task(self) -> None:
        """Resume the waiting task, if there is one."""
        future, self.future = self.future, None
        if future is not None and not future.done():
            future.set_result(None)

    def close(self) -> None:
        """Resume the waiting task, and leave the timer."""
        self._waiters.members.discard(self)
        self.wake_task()


class TimedWaiters:
    """The waiters of one event loop, which share a timer."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.members: set[TimedWaiter] = set()
        self.timer = CoalescingTimer(loop, self._wake_expired_waiters)

    def _wake_expired_waiters(self) -> None:
        now, next_deadline = self.loop.time(), math.inf
        for waiter in list(self.members):
            if waiter.deadline <= now:
                waiter.wake_task()
            elif waiter.future:
                next_deadline = min(next_deadline, waiter.deadline)
        self.timer.schedule_at(max(next_deadline, now + _MIN_EXPIRY_INTERVAL_S))


class LoopSocketWatcher:
    """Watches sockets with the loop's own readers and writers."""

    def __init__(self, loop: asyncio.AbstractEventLoop, on_ready: OnReady) -> None:
        self._loop = loop
        self._on_ready = on_ready
        self._events_by_descriptor: dict[int, int] = {}

    def set_events(self, descriptor: int, events: int) -> None:
        """Watch `descriptor` for `events`, a mask of `READ` and `WRITE`. 0 stops watching it."""
        loop, previous_events = self._loop, self._events_by_descriptor.pop(descriptor, 0)
        if previous_events & READ:
            loop.remove_reader(descriptor)
        if previous_events & WRITE:
            loop.remove_writer(descriptor)
        if events and not loop.is_closed():
            self._events_by_descriptor[descriptor] = events
            if events & READ:
                loop.add_reader(descriptor, self._on_ready, descriptor, 0)
            if events & WRITE:
                loop.add_writer(descriptor, self._on_ready, descriptor, 0)

    def close(self) -> None:
        """Stop watching every socket."""
        for descriptor in list(self._events_by_descriptor):
            self.set_events(descriptor, 0)


class EpollSocketWatcher:
    """Takes one system call for a request on a reused connection, where the loop's readers take up to seven.

    A socket is armed for one event and never removed. One that is no longer watched, or was closed
    while a forked child still holds it, wakes the loop once at most. A socket that is still watched after
    an event, as that of a stream is, stays armed until its events change.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, on_ready: OnReady) -> None:
        self._loop = loop
        self._on_ready = on_ready
        self._events_by_descriptor: dict[int, int] = {}
        self._armed_descriptors: set[int] = set()
        self._epoll = select.epoll()
        once, read, write = select.EPOLLONESHOT, select.EPOLLIN, select.EPOLLOUT
        self._masks = {READ: once | read, WRITE: once | write, READ | WRITE: once | read | write}
        self._is_inherited = False
        loop.add_reader(self._epoll.fileno(), self._dispatch_events)
        forks.register_component(self)

    def after_fork(self) -> None:
        """Keep a child that continues the parent's loop from consuming the parent's events."""
        self._is_inherited = True

    def set_events(self, descriptor: int, events: int) -> None:
        """Watch `descriptor` for `events`, a mask of `READ` and `WRITE`. 0 stops watching it."""
        was_armed = descriptor in self._armed_descriptors
        self._armed_descriptors.discard(descriptor)
        if not events:
            self._events_by_descriptor.pop(descriptor, None)
            if was_armed and not self._is_inherited:
                with suppress(OSError):
                    self._epoll.modify(descriptor, select.EPOLLONESHOT)
            return
        self._events_by_descriptor[descriptor] = events
        mask = self._masks[events]
        try:
            self._epoll.modify(descriptor, mask)
        except FileNotFoundError:
            self._epoll.register(descriptor, mask)

    def close(self) -> None:
        """Stop watching every socket."""
        if not self._epoll.closed:
            self._loop.remove_reader(self._epoll.fileno())
            self._epoll.close()

    def _dispatch_events(self) -> None:
        if self._is_inherited:
            return
        watched, armed = self._events_by_descriptor, self._armed_descriptors
        for descriptor, mask in self._epoll.poll(0):
            if descriptor in watched:
                self._on_ready(descriptor, READ if mask == select.EPOLLIN else 0)
                if descriptor not in armed and descriptor in watched:
                    armed.add(descriptor)
                    self._epoll.modify(descriptor, self._masks[watched[descriptor]] ^ select.EPOLLONESHOT)


def create_socket_watcher(
    loop: asyncio.AbstractEventLoop, on_ready: OnReady
) -> LoopSocketWatcher | EpollSocketWatcher:
    """Return the fastest watcher that this platform has."""
    return (
        EpollSocketWatcher(loop, on_ready) if hasattr(select, "epoll") else LoopSocketWatcher(loop, on_ready)
    )
