"""Counts of the requests that a gateway refused because of their key. Such a request is not a call."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import msgspec

from runtime_agent.protocol.stats import NonEmptyName, Timestamp

MAX_REFUSAL_ROWS = 2000  # in one batch


class RefusalKey(NamedTuple):
    """`reason` is plain text, so that a server accepts a newer gateway's."""

    key_name: NonEmptyName
    reason: NonEmptyName


class RefusalStats(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The number of refused requests, and the timestamp of the latest."""

    count: Annotated[int, msgspec.Meta(ge=1, le=2**53)]
    last_at: Timestamp


type RefusalRows = dict[RefusalKey, RefusalStats]


def merge_refusals[Key](
    target: dict[Key, RefusalStats], parts: Iterable[tuple[Key, RefusalStats]], limit: int = MAX_REFUSAL_ROWS
) -> None:
    """Add `parts` to `target`. A new key is dropped if `target` already has `limit` keys."""
    for key, stats in parts:
        if existing := target.get(key):
            target[key] = RefusalStats(existing.count + stats.count, max(existing.last_at, stats.last_at))
        elif len(target) < limit:
            target[key] = stats
