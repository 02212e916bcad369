"""A file of a process's unacknowledged counts, which another agent reports if the process dies.

Each entry names the batch that its counts are in. The server accepts an instance's batch number once, so
nothing is counted twice, whether or not the dead process had sent that batch.
"""

import errno
import os
import sys
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from runtime_agent.common.background import OutageLogger, log
from runtime_agent.protocol.batches import MAX_BATCH_AGE, PendingCounts, ReportBatch

if sys.platform != "win32":
    import fcntl

MAX_JOURNAL_BYTES = 32 * 1024 * 1024
MAX_JOURNALS = 1000
_COMPACTION_BYTES = 1024 * 1024
# The last periodic batch, the final one, and the calls that ended during the final report.
_MAX_UNACKNOWLEDGED_BATCHES = 3
_SUFFIX, _TEMPORARY_SUFFIX = ".journal", ".new"


class JournalEntry(msgspec.Struct, array_like=True, gc=False):
    """Counts that belong to `batch.number`.

    `generation` is the number of times that the aggregator had been drained. A snapshot includes every other
    entry of an earlier generation.
    """

    generation: int
    batch: ReportBatch
    is_snapshot: bool = False


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(JournalEntry).decode


class Journal:
    """One instance's file. It is created at the first entry, and locked until `close` or the process ends.

    No method raises for a failing disk. It is never synced, so it outlasts the process but not the machine.
    """

    def __init__(self, directory: Path, instance_id: str) -> None:
        self.size = 0
        self._path = directory / f"{instance_id}{_SUFFIX}"
        self._outage = OutageLogger(f"journaling unreported calls in {directory}")
        # Reentrant, because garbage collection of an abandoned stream records its call in any thread.
        self._lock = threading.RLock()
        self._descriptor: int | None = None
        self._snapshot_size = 0
        self._is_closed = False

    @property
    def needs_compaction(self) -> bool:
        """Whether the entries since the last snapshot are worth replacing, or some were lost."""
        return (
            self.size > self._snapshot_size + _COMPACTION_BYTES
            or self._outage.cause is not None
            or (self.size > 0 and not self._path.is_file())
        )

    def append_entry(self, entry: JournalEntry) -> None:
        """Append `entry` with one system call."""
        line = _encode_line(entry)
        with self._lock:
            if self._is_closed or self.size > MAX_JOURNAL_BYTES:
                return
            try:
                if self._descriptor is None:
                    self._descriptor = self._create_file(b"")
                self.size += os.write(self._descriptor, line)
            except OSError as error:
                self._record_failure(error)

    def write_snapshot(self, generation: int, batches: Iterable[ReportBatch], offset: int) -> None:
        """Replace the entries before `generation` with `batches`. `offset` is `size` before it began."""
        snapshot = b"".join(_encode_line(JournalEntry(generation, batch, True)) for batch in batches)
        with self._lock:
            if self._is_closed:
                return
            previous = self._descriptor
            try:
                tail = b"" if previous is None else os.pread(previous, self.size - offset, offset)
                self._descriptor = self._create_file(snapshot + tail)
            except OSError as error:
                self._record_failure(error)
                return
            self.size, self._snapshot_size = len(snapshot) + len(tail), len(snapshot)
            self._outage.record_recovery()
            if previous is not None:
                os.close(previous)

    def close(self, *, delete: bool) -> None:
        """Delete the file, or leave it to another agent."""
        with self._lock:
            if delete:
                with suppress(OSError):
                    self._path.unlink()
            self.release_descriptor()

    def release_descriptor(self) -> None:
        """Close the file without the thread lock. In a forked child, the parent keeps the file lock."""
        descriptor, self._descriptor, self._is_closed = self._descriptor, None, True
        if descriptor is not None:
            os.close(descriptor)

    def _create_file(self, content: bytes) -> int:
        """Create the file under another name, so that no agent ever finds it unlocked or incomplete."""
        if sys.platform == "win32":
            raise OSError(errno.ENOTSUP, "file locks are not supported")
        path = self._path.with_suffix(_TEMPORARY_SUFFIX)
        # The parents are created separately, because `parents=True` would not apply the mode to them.
        for directory in (path.parent.parent.parent, path.parent.parent, path.parent):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.write(descriptor, content) < len(content):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            path.replace(self._path)
        except OSError:
            os.close(descriptor)
            path.unlink(missing_ok=True)
            raise
        return descriptor

    def _record_failure(self, error: OSError) -> None:
        self._outage.record_failure(
            f"{error.strerror}; calls are still reported unless this process is killed"
        )


def list_journals(directory: Path) -> list[Path]:
    """Return the journals in `directory`, oldest first, after deleting abandoned ones beyond the limits."""
    modified_times = {}
    with suppress(OSError):
        for path in directory.iterdir():
            with suppress(OSError):
                modified_times[path] = path.stat().st_mtime
    paths = sorted(modified_times, key=modified_times.__getitem__)
    expired_before = time.time() - MAX_BATCH_AGE.total_seconds()
    for index, path in enumerate(paths):
        if modified_times[path] < expired_before or index < len(paths) - MAX_JOURNALS:
            with suppress(OSError), lock_abandoned_journal(path):
                path.unlink()
                log.warning("dropped the unreported calls in %s: too old, or too many journals", path)
    return [path for path in paths if path.suffix == _SUFFIX]


@contextmanager
def lock_abandoned_journal(path: Path) -> Iterator[Iterable[bytes]]:
    """Lock a journal and yield its lines. Raises `OSError` if it is gone or another process holds it."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise FileNotFoundError(path)  # its live owner replaced it with a snapshot
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a child that was forked meanwhile would keep the lock


def rebuild_batches(lines: Iterable[bytes]) -> list[ReportBatch]:
    """Return the batches that may be unacknowledged, in order. Damaged lines are skipped."""
    parts: dict[int, list[ReportBatch]] = defaultdict(list)
    snapshot_generation = 0
    for entry in filter(None, map(_decode_line, lines)):
        if entry.is_snapshot:
            snapshot_generation = entry.generation
        if entry.generation >= snapshot_generation:
            parts[entry.batch.number].append(entry.batch)
    return [
        ReportBatch.from_counts(
            PendingCounts.from_batches(parts[number]), number, max(part.sealed_at for part in parts[number])
        )
        for number in sorted(parts)[-_MAX_UNACKNOWLEDGED_BATCHES:]
    ]


def _encode_line(entry: JournalEntry) -> bytes:
    # The newline comes first, so that a torn line does not damage the next one.
    payload = _encode(entry)
    return b"\n%08x%b" % (zlib.crc32(payload), payload)


def _decode_line(line: bytes) -> JournalEntry | None:
    payload = line[8:].rstrip(b"\n")
    with suppress(msgspec.DecodeError):
        if line[:8] == b"%08x" % zlib.crc32(payload):
            return _decode(payload)
    return None
