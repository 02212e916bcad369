"""Small checksummed files that the processes of one machine update under a lock."""

import errno
import os
import secrets
import sys
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_MAX_OPEN_FILES = 32
_MAX_FILE_BYTES = 256 * 1024
_OWNER_START_S = 60
_MIN_COPY_BYTES = 200  # so that the size rarely changes, which would take another system call
_SMALL_READ_BYTES = 4096  # a buffer this small is allocated faster
_OPEN_FLAGS = os.O_RDWR | os.O_CREAT


class CounterFiles:
    """The files of one directory. Its owner serializes calls from threads.

    It reads and writes with system calls, not a mapping: a truncated mapping kills the process with SIGBUS.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._descriptors: OrderedDict[str, int] = OrderedDict()
        self._owner: tuple[str, int] | None = None

    def read_file(self, name: str) -> bytes:
        """Return a file's content without locking it, so a concurrent write may tear it."""
        return _read_all(self._get_descriptor(name))

    def update_file(self, name: str, update: Callable[[bytes], bytes]) -> None:
        """Replace a file's content with `update(content)`, under an exclusive lock."""
        descriptor = self._get_descriptor(name)
        if not os.fstat(descriptor).st_nlink:  # deleted or replaced, so other processes no longer see it
            os.close(self._descriptors.pop(name))
            descriptor = self._get_descriptor(name)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            old_content = _read_all(descriptor)
            content = update(old_content)
            os.pwrite(descriptor, content, 0)
            if len(content) < len(old_content):
                os.ftruncate(descriptor, len(content))
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def get_owner_id(self) -> str:
        """Return an id that is live until `close` or the end of this process, however it ends."""
        if self._owner is None:
            owner_id = secrets.token_hex(6)
            descriptor = self._open_file(f"{owner_id}.owner")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            self._owner = owner_id, descriptor
        return self._owner[0]

    def is_owner_live(self, owner_id: str) -> bool:
        """Whether the owner still holds its lock. Process ids would not work across containers."""
        if self._owner and self._owner[0] == owner_id:
            return True
        path = self.directory / f"{owner_id}.owner"
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
        except FileNotFoundError:
            return False
        except OSError:
            return True
        return False

    def delete_dead_owners(self) -> None:
        """Delete the files of owners that ended without `close`. A new file may not be locked yet."""
        for path in self.directory.glob("*.owner"):
            if path.stat().st_mtime < time.time() - _OWNER_START_S:
                self.is_owner_live(path.stem)

    def close(self) -> None:
        """Close every file. In a forked child, this leaves the parent's locks in place."""
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        owner, self._owner = self._owner, None
        if owner:
            os.close(owner[1])
            self.is_owner_live(owner[0])  # removes the file, unless the parent process holds it

    def __del__(self) -> None:
        with suppress(OSError):
            self.close()

    def _get_descriptor(self, name: str) -> int:
        descriptor = self._descriptors.get(name)
        if descriptor is None:
            descriptor = self._descriptors[name] = self._open_file(name)
            if len(self._descriptors) > _MAX_OPEN_FILES:
                os.close(self._descriptors.popitem(last=False)[1])
        else:
            self._descriptors.move_to_end(name)
        return descriptor

    def _open_file(self, name: str) -> int:
        if sys.platform == "win32":  # where an agent can only decide
            raise OSError(errno.ENOTSUP, "file locks are not supported")
        path = f"{self.directory}/{name}"
        try:
            return os.open(path, _OPEN_FLAGS, 0o600)
        except FileNotFoundError:
            for directory in (self.directory, Path(path).parent):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            return os.open(path, _OPEN_FLAGS, 0o600)


def seal_payload(payload: bytes) -> bytes:
    """Return two copies of `payload`, each with a checksum, so that damage to one loses nothing."""
    padded = (len(payload).to_bytes(4) + payload).ljust(_MIN_COPY_BYTES - 4, b"\0")
    return (zlib.crc32(padded).to_bytes(4) + padded) * 2


def unseal_payload(content: bytes) -> tuple[bytes | None, bool]:
    """Return the payload of an intact copy, if there is one, and whether both copies are intact."""
    middle = len(content) // 2
    copies = content[:middle], content[middle:]
    for copy in copies:
        if len(copy) > 8 and zlib.crc32(copy[4:]) == int.from_bytes(copy[:4]):
            return copy[8 : 8 + int.from_bytes(copy[4:8])], copies[0] == copies[1]
    return None, False


def _read_all(descriptor: int) -> bytes:
    content = os.pread(descriptor, _SMALL_READ_BYTES, 0)
    return content if len(content) < _SMALL_READ_BYTES else os.pread(descriptor, _MAX_FILE_BYTES, 0)
