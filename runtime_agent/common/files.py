"""File writes that are safe against crashes and concurrent writers, and digests for file names."""

import errno
import os
import stat
import tempfile
from hashlib import sha256
from pathlib import Path

from runtime_agent.common.background import OutageLogger

_APPEND_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)


def hash_text(text: str) -> str:
    """Return a digest of `text` for use in a file name."""
    return sha256(text.encode()).hexdigest()[:16]


def write_private_file(path: Path, content: bytes) -> None:
    """Atomically replace `path` with a file that only its owner can read, creating parent directories."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(temporary_path).replace(path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


def append_line(path: str, line: bytes) -> None:
    """Append `line` to a private file, whole or not at all. It is opened each time, so it can be rotated."""
    descriptor = os.open(path, _APPEND_FLAGS, 0o600)
    try:
        # A single write in append mode, so that lines from several processes do not interleave.
        if (written_count := os.write(descriptor, line)) < len(line):
            _remove_torn_line(descriptor, written_count)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    finally:
        os.close(descriptor)


def append_log_line(path: str, line: bytes, outage: OutageLogger) -> None:
    """Call `append_line`. If the disk fails, drop the line and record that in `outage`."""
    try:
        append_line(path, line)
    except OSError as error:
        outage.record_failure(f"{error.strerror}; lines are being dropped")
    else:
        outage.record_recovery()


def _remove_torn_line(descriptor: int, length: int) -> None:
    """Truncate the `length` bytes just written if they end the file, or they would corrupt the next line."""
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and status.st_size == os.lseek(descriptor, 0, os.SEEK_CUR):
        os.ftruncate(descriptor, status.st_size - length)
