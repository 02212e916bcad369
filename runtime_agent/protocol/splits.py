"""The counters that compare the models of a route's `split`, by the model that the split assigned."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import msgspec

from runtime_agent.protocol.reply_ids import ShardIndex
from runtime_agent.protocol.shards import ShardCounters
from runtime_agent.protocol.stats import BoundedName

MAX_SPLIT_ROWS = 4000  # in one report


class SplitKey(NamedTuple):
    """Identifies the calls of one key shard that a split assigned to `Split.models[model_index]`."""

    release: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    rule: BoundedName
    model_index: Annotated[int, msgspec.Meta(ge=0, lt=1000)]
    shard: ShardIndex


SplitRows = dict[SplitKey, ShardCounters]


def merge_split_rows(
    target: SplitRows, rows: Iterable[tuple[SplitKey, ShardCounters]], max_rows: float = MAX_SPLIT_ROWS
) -> None:
    """Add `rows` to `target` without aliasing them. New keys are dropped once `target` has `max_rows`."""
    for key, counters in rows:
        if (existing := target.get(key)) is None:
            if len(target) >= max_rows:
                continue
            existing = target[key] = ShardCounters()
        existing.merge(counters)
