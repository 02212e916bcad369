"""Spend by key, team and label, and the usage that the machines of a fleet share through reports."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

import msgspec

from runtime_agent.protocol.keys import BudgetPeriod
from runtime_agent.protocol.stats import MAX_NAME_LENGTH, OVERFLOW_NAME, BoundedName, NonEmptyName

DAY_S = 86_400
LABEL_PREFIX = "label:"
BUDGET_WARNING_SHARE = 0.8
MACHINE_TIMEOUT_S = 60  # a machine shares a key's rate for this long after it last announced the key
MAX_HOLDER_ROWS = 20_000
MAX_LABEL_ROWS = 4000
MAX_USAGE_ROWS = 1000  # in each list of a `UsageReport` or a `UsageUpdate`

type HolderKind = Literal["key", "team"]

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Amount = Annotated[float, msgspec.Meta(ge=0)]


class SpendKey(NamedTuple):
    """`day` counts UTC days since the epoch. `dimension` is "key", "team", or `LABEL_PREFIX` and a name."""

    day: Annotated[int, msgspec.Meta(ge=0, le=400_000)]
    dimension: Annotated[str, msgspec.Meta(pattern=r"^(key$|team$|label:)", max_length=MAX_NAME_LENGTH + 6)]
    name: BoundedName


class SpendStats(msgspec.Struct, array_like=True, gc=False):
    """The counters of one `SpendKey`. Serialized by position, so new fields must be appended."""

    calls: _Count = 0
    unpriced: _Count = 0
    input_tokens: _Amount = 0.0
    output_tokens: _Amount = 0.0
    cost: _Amount = 0.0

    def merge(self, other: SpendStats) -> None:
        """Add the counters of `other` in place."""
        self.calls += other.calls
        self.unpriced += other.unpriced
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cost += other.cost


type SpendRows = dict[SpendKey, SpendStats]


class Holder(NamedTuple):
    """A key or a team."""

    kind: HolderKind
    name: NonEmptyName


class UsageReport(msgspec.Struct, frozen=True, omit_defaults=True):
    """A gateway's request for the usage that changed after `revision`, and what its machine has seen."""

    machine: NonEmptyName
    revision: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    # Only those with a rate limit.
    active_keys: Annotated[list[NonEmptyName], msgspec.Meta(max_length=MAX_USAGE_ROWS)] = []
    # Budgets that refused a request when nearly spent, with their amounts.
    spent_budgets: Annotated[
        list[tuple[Holder, BudgetPeriod, _Amount]], msgspec.Meta(max_length=MAX_USAGE_ROWS)
    ] = []


class HolderUsage(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The fleet's spend for one holder, and the number of machines that recently saw it."""

    holder: Holder
    day_spend: float
    month_spend: float
    machine_count: int


class UsageUpdate(msgspec.Struct, frozen=True):
    """The usage that changed up to `revision`, on the acknowledgement's day. A full page has a successor."""

    revision: int
    rows: list[HolderUsage] = []


def merge_spend[Key](target: dict[Key, SpendStats], parts: Iterable[tuple[Key, SpendStats]]) -> None:
    """Add each (key, stats) pair of `parts` to `target`, without modifying or aliasing `parts`."""
    for key, stats in parts:
        if (existing := target.get(key)) is None:
            existing = target[key] = SpendStats()
        existing.merge(stats)


def limit_spend_rows(rows: SpendRows) -> None:
    """Merge the cheapest rows beyond `MAX_LABEL_ROWS` and `MAX_HOLDER_ROWS` into `OVERFLOW_NAME`."""
    if len(rows) <= MAX_LABEL_ROWS:
        return
    for is_label, limit in ((True, MAX_LABEL_ROWS), (False, MAX_HOLDER_ROWS)):
        keys = [key for key in rows if key.dimension.startswith(LABEL_PREFIX) == is_label]
        if len(keys) > limit:
            keys.sort(key=lambda key: (key.dimension != "team", -rows[key].cost))
            merge_spend(rows, [(key._replace(name=OVERFLOW_NAME), rows.pop(key)) for key in keys[limit:]])
