"""A fixed-size hash table in a file, for state that the running processes of one machine share."""

import errno
import os
import struct
import sys
import time
import weakref
from contextlib import suppress
from hashlib import blake2s
from pathlib import Path

from runtime_agent.common.background import OutageLogger

if sys.platform != "win32":
    import fcntl

_TAG_BYTES = 7
_ENTRY = struct.Struct(f"<{_TAG_BYTES}s?d")
_BUCKET_BYTES = 16 * _ENTRY.size
_BUCKET_COUNT = 8192
_CHECK_INTERVAL_S = 1.0


class SharedTable:
    """Maps text to a flag and a timestamp. A full bucket evicts the entry with the oldest timestamp.

    It takes no lock, so of two simultaneous writes to one entry, one is lost. The content lasts while any
    process has the file open. I/O errors are logged, and make the table appear empty.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._next_check_at = 0.0
        self._is_usable = False
        self._outage = OutageLogger(f"sharing state between processes through {path}")

    def get_entry(self, key: str) -> tuple[bool, float] | None:
        """Return the flag and the timestamp of `key`, or None if it has no entry."""
        tag, offset = _locate_key(key)
        bucket = self._read_bucket(offset)
        index = bucket.find(tag)
        return None if index < 0 or index % _ENTRY.size else _ENTRY.unpack_from(bucket, index)[1:]

    def set_entry(self, key: str, flag: bool, timestamp: float) -> None:
        """Store `flag` and `timestamp` for `key`."""
        tag, offset = _locate_key(key)
        bucket = self._read_bucket(offset)
        if not self._is_usable or self._descriptor is None:
            return
        if (index := bucket.find(tag)) < 0 or index % _ENTRY.size:
            timestamps = [entry[2] for entry in _ENTRY.iter_unpack(bucket)]
            index = timestamps.index(min(timestamps)) * _ENTRY.size
        try:
            os.pwrite(self._descriptor, _ENTRY.pack(tag, flag, timestamp), offset + index)
        except OSError as error:
            self._record_failure(error)
            with suppress(OSError):  # otherwise the previous entry would be read again
                os.ftruncate(self._descriptor, 0)
        else:
            self._outage.record_recovery()

    def _read_bucket(self, offset: int) -> bytes:
        """Read with a system call: a truncated memory mapping would kill the process with SIGBUS."""
        try:
            if (now := time.monotonic()) >= self._next_check_at:
                self._next_check_at = now + _CHECK_INTERVAL_S
                if self._descriptor is None or not os.fstat(self._descriptor).st_nlink:
                    self._open_file()
                self._is_usable = True
            if self._is_usable and self._descriptor is not None:
                return os.pread(self._descriptor, _BUCKET_BYTES, offset).ljust(_BUCKET_BYTES, b"\0")
        except OSError as error:
            self._record_failure(error)
        return b""

    def _record_failure(self, error: OSError) -> None:
        self._is_usable = False
        self._outage.record_failure(error)

    def _open_file(self) -> None:
        if sys.platform == "win32":
            raise OSError(errno.ENOTSUP, "file locks are not supported")
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with suppress(BlockingIOError):  # another process is using the content
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.ftruncate(descriptor, 0)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if self._descriptor is None:
                self._descriptor = os.dup(descriptor)
                weakref.finalize(self, os.close, self._descriptor)
            else:  # keep the number, which other threads may be about to use
                os.dup2(descriptor, self._descriptor, inheritable=False)
        finally:
            os.close(descriptor)

    def close(self) -> None:
        """Stop sharing, so that the content ends with the last process that does."""
        self._next_check_at, self._is_usable = float("inf"), False
        if self._descriptor is not None:
            with Path(os.devnull).open("rb") as null_file:
                os.dup2(null_file.fileno(), self._descriptor, inheritable=False)


def _locate_key(key: str) -> tuple[bytes, int]:
    """Return the tag of `key`, and the offset of its bucket."""
    digest = blake2s(key.encode(errors="surrogatepass")).digest()
    return digest[:_TAG_BYTES], int.from_bytes(digest[-2:]) % _BUCKET_COUNT * _BUCKET_BYTES
