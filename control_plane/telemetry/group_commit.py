"""Group commit: items submitted during one transaction share the next, which amortizes its cost."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from control_plane.db.engine import DatabaseUnavailableError


class GroupCommitter[ItemT, ResultT]:
    """Passes concurrently submitted items to `commit` in groups, one group at a time per key.

    `commit` must be atomic: it returns one result per item, or raises and has no effect.
    """

    def __init__(self, commit: Callable[[str, list[ItemT]], list[ResultT]]) -> None:
        self._commit = commit
        self._pending: dict[str, list[tuple[ItemT, Future[ResultT]]]] = {}
        self._active_keys: set[str] = set()
        self._condition = threading.Condition()

    def submit_item(self, key: str, item: ItemT) -> ResultT:
        """Block until `item` is committed and return its result, or raise its error."""
        future = Future[ResultT]()
        with self._condition:
            self._pending.setdefault(key, []).append((item, future))
            self._condition.wait_for(lambda: future.done() or key not in self._active_keys)
            if future.done():
                return future.result()
            self._active_keys.add(key)
            group = self._pending.pop(key)
        try:
            self._commit_group(key, group)
        finally:
            with self._condition:
                self._active_keys.remove(key)
                self._condition.notify_all()
        return future.result()

    def _commit_group(self, key: str, group: list[tuple[ItemT, Future[ResultT]]]) -> None:
        try:
            results = self._commit(key, [item for item, _ in group])
        except Exception as error:
            for member in group:
                if len(group) == 1 or isinstance(error, DatabaseUnavailableError):
                    member[1].set_exception(error)
                else:  # retry individually, so that one invalid item does not fail the others
                    self._commit_group(key, [member])
        else:
            for (_, future), result in zip(group, results, strict=True):
                future.set_result(result)
