"""Reads a spend file of format 1, so that a day's spend survives the upgrade."""

import struct
from contextlib import suppress
from pathlib import Path

from runtime_agent.limits.day_spend import DaySpend

# The first 16 bytes of the SHA-256 of a rule's name, then 8 doubles.
_ROW = struct.Struct("=16s8d")


def read_format_1_spend(path: Path, rule_digest: bytes) -> DaySpend | None:
    """Return a rule's spend, or None if the file or its row is missing. Reservations are not carried over."""
    with suppress(OSError, struct.error, ValueError, OverflowError):
        for key, stable, canaries, _, _, version, *canary_fields in _ROW.iter_unpack(path.read_bytes()):
            if key == rule_digest[:16]:
                return DaySpend(stable, canaries, int(version), *canary_fields)
    return None
