"""Three-way merge of the order of routes, which are given by name."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

type Priorities = Mapping[str, Any]


def sort_by_priority(names: Sequence[str], priorities: Priorities) -> list[str]:
    """Return `names` in evaluation order: by priority, then by list index."""
    return sorted(names, key=lambda name: _get_sort_key(priorities.get(name)))


def merge_orders(
    base: Sequence[str],
    mine: Sequence[str],
    theirs: Sequence[str],
    are_independent: Callable[[str, str], bool],
) -> list[str] | None:
    """Return the order in which each pair of names keeps either side's change, or None if there is none.

    If neither side orders a pair, its name in `theirs` goes first, provided that `are_independent` is true.
    """
    pending = list(dict.fromkeys([*theirs, *mine]))
    bits = {name: 1 << index for index, name in enumerate(pending)}
    base_masks, my_masks, their_masks = (_get_predecessors(order, bits) for order in (base, mine, theirs))
    shared_names = base_masks.keys() & my_masks.keys() & their_masks.keys()
    shared_mask = sum(bits[name] for name in shared_names)
    predecessors = {}
    for name in pending:
        my_mask, their_mask = my_masks.get(name, 0), their_masks.get(name, 0)
        predecessors[name] = my_mask | their_mask
        if name in shared_names:
            # A predecessor in `base` is dropped if either side moved it behind `name`.
            predecessors[name] &= ~(shared_mask & base_masks[name] & (my_mask ^ their_mask))
    order: list[str] = []
    ancestors: dict[str, int] = {}
    remaining = sum(bits.values())
    while pending:
        first = next((name for name in pending if not predecessors[name] & remaining), None)
        if first is None:
            return None
        ancestors[first] = predecessors[first]
        for name in order:
            if bits[name] & predecessors[first]:
                ancestors[first] |= ancestors[name]
        if not all(are_independent(name, first) for name in order if not bits[name] & ancestors[first]):
            return None
        order.append(first)
        pending.remove(first)
        remaining &= ~bits[first]
    return order


def prefer_order(preferred: Sequence[str], other: Sequence[str], priorities: Priorities) -> dict[str, Any]:
    """Return `preferred` plus the names that only `other` has, each with a priority that keeps it in order.

    An inserted name follows all of its predecessors in `other`, so it takes no traffic from them, and also
    the names that only `preferred` has at that index.
    """
    order, index, other_names = list(preferred), 0, set(other)
    merged = dict(priorities)
    for name in other:
        if name in order:
            index = max(index, order.index(name) + 1)
            continue
        while index < len(order) and order[index] not in other_names:
            index += 1
        if index and _get_sort_key(merged[name]) < _get_sort_key(merged[order[index - 1]]):
            merged[name] = merged[order[index - 1]]
        elif index < len(order) and _get_sort_key(merged[name]) > _get_sort_key(merged[order[index]]):
            merged[name] = merged[order[index]]
        order.insert(index, name)
        index += 1
    return {name: merged[name] for name in order}


def _get_sort_key(priority: Any) -> float:
    return priority if isinstance(priority, int | float) else math.inf


def _get_predecessors(order: Sequence[str], bits: Mapping[str, int]) -> dict[str, int]:
    """Map each name in `order` that has a bit to the mask of the names before it."""
    masks, mask = {}, 0
    for name in order:
        if name in bits:
            masks[name] = mask
            mask |= bits[name]
    return masks
