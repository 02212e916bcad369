"""Where a publish came from, which tells apart the people who share one token."""

import os
import re
import socket
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

ORIGIN_HEADER = "Gearplane-Origin"
_HEADER_PATTERN = re.compile(r"([0-9a-f]{16})/([0-9a-f]{16})")


class PublishOrigin(NamedTuple):
    """Digests of the publisher's host and home directory, and of the config file's path."""

    account: str
    file: str

    @classmethod
    def from_path(cls, path: str) -> PublishOrigin:
        """Return the origin of the local file `path`."""
        texts = f"{socket.gethostname()}:{os.path.expanduser('~')}", str(Path(path).absolute())  # noqa: PTH111
        return cls(*(sha256(os.fsencode(text)).hexdigest()[:16] for text in texts))

    @classmethod
    def from_header(cls, text: str | None) -> PublishOrigin | None:
        """Parse the result of `to_header`. Return None for any other `text`."""
        match = _HEADER_PATTERN.fullmatch(text or "")
        return cls(*match.groups()) if match else None

    def to_header(self) -> str:
        """Return the value for ORIGIN_HEADER."""
        return "/".join(self)
