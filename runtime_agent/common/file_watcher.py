"""Detects changes to a file's content, whether by overwrite, rename or symlink swap."""

import queue
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from runtime_agent.common import forks
from runtime_agent.common.background import BackgroundLoop, log

if sys.platform == "linux":
    import fcntl

# Part of a YAML file can be a valid config, so new content must first stay unchanged for a settle time. It is
# longer for a file that was written in place, to which a script may append in several steps.
_RENAME_SETTLE_S = 0.1
_OVERWRITE_SETTLE_S = 1.0
_OPEN_WRITER_SETTLE_S = 30.0
_STARTUP_WRITER_TIMEOUT_S = 5.0
# Polling is the fallback: events are lost on network mounts, through symlinks, and when the parent directory
# is replaced.
_POLL_INTERVAL_S = 2.0
# The events of readers are excluded, because the watcher's own reads would trigger them.
_CHANGE_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]


class FileWatcher(events.FileSystemEventHandler):
    """Calls `on_change` with the file's new content, or with the `OSError` raised by reading it."""

    def __init__(self, path: Path, max_bytes: int, on_change: Callable[[bytes | OSError], None]) -> None:
        self._path = path.absolute()
        self._max_bytes = max_bytes
        self._on_change = on_change
        self._last_fingerprint: bytes | str | None = None
        # A fingerprint, and when it was first read.
        self._pending_change: tuple[bytes | str, float] | None = None
        self._last_event_type: str | None = None
        self._observer: BaseObserver | None = None
        self._loop = BackgroundLoop("file", self._poll_file)

    def load_file(self) -> None:
        """Read the file and call `on_change` synchronously, after a bounded wait for a writer to finish."""
        deadline = time.monotonic() + _STARTUP_WRITER_TIMEOUT_S
        while _detect_open_writer(self._path) and time.monotonic() < deadline:
            time.sleep(_RENAME_SETTLE_S)
        self._notify_change(self._read_file())

    def start(self) -> None:
        """Start the observer and the polling thread."""
        forks.register_component(self)
        self._start_observer()
        self._loop.start()

    def _start_observer(self) -> None:
        if queue.Queue.__module__ != "queue":  # gevent has replaced it, and watchdog's subclass then fails
            return
        observer = Observer()
        try:
            # Watch the parent directory: editors replace the file, and Kubernetes swaps a sibling symlink.
            observer.schedule(self, str(self._path.parent), event_filter=_CHANGE_EVENTS)
            observer.start()
            self._observer = observer
        except OSError as error:
            log.info(
                "no file events for %s (%s); checking it every %g s", self._path, error, _POLL_INTERVAL_S
            )

    def close(self) -> None:
        """Stop the observer and the polling thread."""
        self._loop.stop()
        observer, self._observer = self._observer, None
        if observer:
            observer.stop()
            observer.join(timeout=1)
        self._loop.join(timeout_s=1)

    def after_fork(self) -> None:
        """Restart the observer and the polling thread in the child process."""
        self._last_event_type = None
        if self._observer:
            forks.leak_reference(self._observer)
            self._observer = None
        self._loop.after_fork()
        if not self._loop.stopping:
            self._start_observer()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        """Wake the polling thread if `event` may affect the file."""
        names = {Path(str(path)).name for path in (event.src_path, event.dest_path)}
        is_own_event = self._path.name in names
        if is_own_event or self._path.is_symlink():
            if is_own_event or event.event_type == events.EVENT_TYPE_MOVED:
                self._last_event_type = event.event_type
            self._loop.wake()

    def _poll_file(self) -> float:
        content, now = self._read_file(), time.monotonic()
        fingerprint = _get_fingerprint(content)
        if fingerprint == self._last_fingerprint:
            self._pending_change = None
            return _POLL_INTERVAL_S
        if self._pending_change is None or self._pending_change[0] != fingerprint:
            self._pending_change = fingerprint, now
        if now - self._pending_change[1] < self._get_settle_time():
            return _RENAME_SETTLE_S
        if _get_fingerprint(self._read_file()) == fingerprint:  # the writer may have finished since the read
            self._last_event_type = None
            self._notify_change(content)
        return 0

    def _get_settle_time(self) -> float:
        event_type, has_writer = self._last_event_type, _detect_open_writer(self._path)
        if has_writer is None:  # only Linux sends an event when a writer closes the file
            has_writer = sys.platform == "linux" and event_type == events.EVENT_TYPE_MODIFIED
        if has_writer:
            return _OPEN_WRITER_SETTLE_S
        is_renamed = event_type in (events.EVENT_TYPE_MOVED, events.EVENT_TYPE_CREATED)
        return _RENAME_SETTLE_S if is_renamed else _OVERWRITE_SETTLE_S

    def _notify_change(self, content: bytes | OSError) -> None:
        self._on_change(content)
        self._last_fingerprint = _get_fingerprint(content)

    def _read_file(self) -> bytes | OSError:
        try:
            with self._path.open("rb") as file:
                return file.read(self._max_bytes + 1)
        except OSError as error:
            return error


def _detect_open_writer(path: Path) -> bool | None:
    """Return whether a recently changed `path` is open for writing, or None if that cannot be determined.

    Linux refuses a read lease on such a file. It grants leases only to the file's owner and to root.
    """
    if sys.platform != "linux":
        return None
    try:
        if time.time() - path.stat().st_mtime > _OPEN_WRITER_SETTLE_S:
            return False
        with path.open("rb") as file:
            # A writer that arrives during the lease raises a signal: SIGIO is fatal, and SIGURG is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def _get_fingerprint(content: bytes | OSError) -> bytes | str:
    return content if isinstance(content, bytes) else str(content)
