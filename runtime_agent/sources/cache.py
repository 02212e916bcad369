"""The on-disk cache of the last valid value of a document."""

import re
import threading
from hashlib import sha256
from pathlib import Path

from runtime_agent.common import forks
from runtime_agent.common.background import BackgroundLoop, OutageLogger
from runtime_agent.common.files import hash_text, write_private_file
from runtime_agent.errors import ConfigError, Problem
from runtime_agent.protocol.release import peek_sequence

_CHECK_INTERVAL_S = 1.0
# The checksum is the value's first field, which release 0.1.0 neither writes nor reads.
_CHECKSUM_FIELD = re.compile(rb'\{"cache_sha256":"([^"]*)",')


class DocumentCache:
    """A checksummed file for each source and namespace.

    A background thread writes it again if a write failed, or if the file was deleted or damaged.
    """

    def __init__(self, directory: Path, source: str, namespace: str) -> None:
        self.path = directory / f"{namespace}-{hash_text(source)}.json"
        self.is_usable = True
        self._outage = OutageLogger(f"the release cache in {directory}")
        self._document: tuple[bytes, int] | None = None
        self._verified_stat: tuple[int, int, int] | None = None
        self._lock = threading.RLock()
        self._loop = BackgroundLoop("cache", self._repair_file)
        forks.register_component(self)

    def after_fork(self) -> None:
        """Replace the lock, and restart the thread in the child process."""
        self._lock = threading.RLock()
        self._loop.after_fork()

    def load_value(self) -> bytes | None:
        """Return the cached value, or None if it cannot be read. Raises `ConfigError` if it is corrupt."""
        try:
            content = self.path.read_bytes()
        except OSError:
            return None
        if (match := _CHECKSUM_FIELD.match(content)) is None:
            return content
        value = b"{" + content[match.end() :]
        if _add_checksum(value) != content:
            raise ConfigError([Problem("its content does not match its checksum")])
        return value

    def store_value(self, value: bytes, sequence: int) -> None:
        """Write `value` unless a valid cache has a newer one. Write errors are logged."""
        with self._lock:
            is_first_value, self._document = self._document is None, (value, sequence)
            self._write_file(replace_same_sequence=True)
            if is_first_value:
                self._loop.start()

    def close(self) -> None:
        """Stop the thread, and retry a failed write once more."""
        self._loop.stop()
        with self._lock:
            if self._outage.cause:
                self._write_file(replace_same_sequence=True)

    def _repair_file(self) -> float:
        with self._lock:
            is_intact = self._verified_stat is not None and self._verified_stat == self._stat_file()
            if not (is_intact or self._loop.stopping):
                self._write_file(replace_same_sequence=self._outage.cause is not None)
        return _CHECK_INTERVAL_S

    def _write_file(self, replace_same_sequence: bool) -> None:
        """Compare with the file first: processes share it, and a lagging one must not overwrite it."""
        assert self._document is not None
        value, sequence = self._document
        self._verified_stat, stat = None, self._stat_file()
        min_sequence = sequence + 1 if replace_same_sequence else sequence
        try:
            if not self.is_usable or self._read_sequence() < min_sequence:
                content = _add_checksum(value)
                if not (stat and stat[1] == len(content) and self.path.read_bytes() == content):
                    write_private_file(self.path, content)
        except OSError as error:
            self._outage.record_failure(error)
        else:
            self.is_usable, self._verified_stat = True, stat
            self._outage.record_recovery()

    def _read_sequence(self) -> int:
        try:
            return peek_sequence(self.load_value() or b"") or -1
        except ConfigError:
            return -1

    def _stat_file(self) -> tuple[int, int, int] | None:
        try:
            stat = self.path.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _add_checksum(value: bytes) -> bytes:
    fields = value.lstrip()[1:]
    return b'{"cache_sha256":"%b",%b' % (sha256(fields).hexdigest().encode(), fields)
