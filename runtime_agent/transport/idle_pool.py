"""Idle libcurl handles, by the address that each one last served."""

from collections.abc import Callable
from contextlib import suppress


class IdlePool[Item]:
    """A handle that returns to its address keeps its options and its connection. It is thread-safe."""

    __slots__ = ("_by_address", "_ids", "_max_count")

    def __init__(self, max_count: int) -> None:
        self._by_address: dict[str, list[Item]] = {}
        self._ids: set[int] = set()  # a count whose updates are atomic
        self._max_count = max_count

    def take_item(self, address: str) -> Item | None:
        """Remove the newest item of `address`. If it has none and the pool is full, remove any other."""
        item = self._pop_item(self._by_address.get(address), -1)
        if item is None and len(self._ids) >= self._max_count:
            return self._pop_item(max(list(self._by_address.values()), key=len), 0)
        return item

    def add_item(self, address: str, item: Item) -> bool:
        """Keep `item`, or return False if the pool is full."""
        if len(self._ids) >= self._max_count:
            return False
        self._ids.add(id(item))
        self._by_address.setdefault(address, []).append(item)
        return True

    def remove_items(self, is_expired: Callable[[Item], bool]) -> list[Item]:
        """Remove and return the oldest items of each address, for as long as `is_expired` is true."""
        removed = []
        for items in list(self._by_address.values()):
            with suppress(IndexError):
                while is_expired(items[0]) and (item := self._pop_item(items, 0)):
                    removed.append(item)
        return removed

    def _pop_item(self, items: list[Item] | None, index: int) -> Item | None:
        try:
            item = (items or []).pop(index)
        except IndexError:
            return None
        self._ids.discard(id(item))
        return item
