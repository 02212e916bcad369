"""Decodes server-sent events from bytes that are pushed in.

The libraries pull from an HTTP client of their own, and our sync and async streams share one parser.
"""

import re
from codecs import BOM_UTF8

from runtime_agent.errors import AttemptFault
from runtime_agent.formats.quirks import KEEP_ALIVE_EVENTS

_CR, _LF = b"\r\n"
_NAMED_EVENT = re.compile(rb"event: (\S++)\ndata: (.*+)")  # the usual form, which is twice as fast to read


class EventDecoder:
    """Splits a byte stream into the data of its events."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._ends_with_cr = False

    def feed(self, received: bytes) -> list[bytes]:
        """Return the data of each event that `received` completes. Keep-alives are dropped."""
        if self._ends_with_cr or _CR in received:
            received = received.removeprefix(b"\n") if self._ends_with_cr else received
            self._ends_with_cr = received.endswith(b"\r")
            received = received.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if buffer := self._buffer:
            buffer += received
            if buffer.find(b"\n\n", -len(received) - 1) < 0:
                return []
            received = bytes(buffer)
        elif received.find(_LF) == len(received) - 2 and received[-1:] == b"\n" and received[:6] == b"data: ":
            return [received[6:-2]]  # a paced stream arrives one event at a time
        blocks = received.split(b"\n\n")
        buffer[:] = blocks.pop()
        return [
            data
            for block in blocks
            if (data := block[6:] if block[:6] == b"data: " and _LF not in block else _extract_data(block))
            is not None
        ]


def create_truncation_fault() -> AttemptFault:
    """Return the fault of a stream that ended before its reply was complete."""
    return AttemptFault("unreadable", "unreadable (the stream ended with no finish_reason)", 200)


def _extract_data(block: bytes) -> bytes | None:
    """Join the data lines with a space, which JSON ignores and which keeps the data on one line."""
    if (match := _NAMED_EVENT.fullmatch(block)) and match[1] not in KEEP_ALIVE_EVENTS:
        return match[2]
    fields = [line.partition(b":") for line in block.removeprefix(BOM_UTF8).split(b"\n")]
    if any(name == b"event" and value.strip() in KEEP_ALIVE_EVENTS for name, _, value in fields):
        return None
    lines = [value.removeprefix(b" ") for name, _, value in fields if name == b"data"]
    return b" ".join(lines) if lines else None
