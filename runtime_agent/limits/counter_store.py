"""Counters that the processes of one machine share, each in a file with its own lock."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec

from runtime_agent.common import forks
from runtime_agent.common.background import OutageLogger, log
from runtime_agent.limits.counter_files import CounterFiles, seal_payload, unseal_payload

_OWNER_CHECK_INTERVAL_S = 0.5
_PRIVATE_OWNER = "private"  # when the directory cannot be written

_encode = msgspec.msgpack.Encoder().encode


class CounterState(Protocol):
    """The content of one counter file. `reservations` is keyed by owner id, and lapses with its owner."""

    reservations: dict[str, Any]

    def copy(self) -> Self:
        """Return a copy that can be changed independently."""

    def restore_from(self, other: Self) -> None:
        """Raise each total that is lower than its value in `other`."""


class CounterStore:
    """The counter files of one directory. The file system is the index, so their number has no limit."""

    def __init__(self, directory: Path, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.files = CounterFiles(directory)
        self.outage = OutageLogger(f"sharing spend and rate counters through {directory}")
        # Reentrant, because collecting a dropped stream can settle its call in any thread.
        self.lock = threading.RLock()
        self.is_updating = False
        self.deferred_updates: list[Callable[[], None]] = []
        forks.register_component(self)

    def after_fork(self) -> None:
        """Reopen the files: a lock belongs to the open file description, which the parent shares."""
        self.lock, self.is_updating, self.deferred_updates = threading.RLock(), False, []
        self.files.close()

    def close(self) -> None:
        """Close the files. This agent's reservations lapse."""
        with self.lock:
            self.files.close()

    def get_owner_id(self) -> str:
        """Return the id under which this agent's reservations are stored."""
        try:
            return self.files.get_owner_id()
        except OSError:
            return _PRIVATE_OWNER


class SharedCounter[State: CounterState]:
    """One file of a store. It keeps a copy in memory, from which a damaged file is rebuilt."""

    __slots__ = ("_content", "_decode", "_file_name", "_next_owner_check", "_state", "store")

    def __init__(
        self, store: CounterStore, file_name: str, initial_state: State, decode: Callable[[bytes], State]
    ) -> None:
        self.store = store
        self._file_name = file_name
        self._state = initial_state
        self._decode = decode
        self._content: bytes | None = None  # the file's content when it last matched `_state`
        self._next_owner_check = 0.0

    def read_state(self) -> State:
        """Return the current counters. The caller must not change them."""
        with self.store.lock:
            with suppress(OSError):
                if (
                    self.store.files.read_file(self._file_name) == self._content
                    and time.monotonic() < self._next_owner_check
                ):
                    return self._state
            self.update_state(lambda state: None)
            return self._state

    def update_state(self, change: Callable[[State], None]) -> None:
        """Apply `change` atomically. If the file cannot be written, it applies to this process alone."""
        store = self.store
        with store.lock:
            if store.is_updating:  # a finalizer has interrupted an update, which would overwrite this one
                store.deferred_updates.append(lambda: self.update_state(change))
                return
            store.is_updating, previous_state = True, self._state
            try:
                store.files.update_file(
                    self._file_name, lambda content: self._rewrite_content(content, change)
                )
            except OSError as error:
                store.outage.record_failure(
                    f"{error.strerror}; set GEARPLANE_CACHE_DIR to a writable directory"
                )
                if self._state is previous_state:
                    self._state = self._state.copy()
                    change(self._state)
                self._content = None
            else:
                if store.outage.cause:
                    store.outage.record_recovery()
            finally:
                store.is_updating = False
            while store.deferred_updates:
                store.deferred_updates.pop()()

    def _rewrite_content(self, content: bytes, change: Callable[[State], None]) -> bytes:
        # A copy, since other threads read the current state with no lock.
        state = self._state.copy() if content == self._content else self._load_state(content)
        if (now := time.monotonic()) >= self._next_owner_check:
            self._next_owner_check = now + _OWNER_CHECK_INTERVAL_S
            if state.reservations:
                state.reservations = {
                    owner_id: amounts
                    for owner_id, amounts in state.reservations.items()
                    if self.store.files.is_owner_live(owner_id)
                }
        change(state)
        self._state, self._content = state, seal_payload(_encode(state))
        return self._content

    def _load_state(self, content: bytes) -> State:
        payload, is_intact = unseal_payload(content)
        if not is_intact and (content or self._content):
            log.warning(
                "the spend file %s was damaged, and is rebuilt", self.store.files.directory / self._file_name
            )
        if payload is None or self.store.outage.cause:
            state = self._state.copy()
            if payload:
                state.restore_from(self._decode(payload))
            return state
        state = self._decode(payload)
        state.restore_from(self._state)  # another process may have rebuilt the file from an older copy
        return state
