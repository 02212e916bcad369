"""Admits requests against a shared usage counter."""

from collections.abc import Callable

import msgspec

from runtime_agent.common.files import hash_text
from runtime_agent.limits.counter_store import CounterStore, SharedCounter
from runtime_agent.limits.usage import RateLimits, Refusal, Usage

USAGE_DIRECTORY = "usage"

_decode = msgspec.msgpack.Decoder(Usage).decode

# Runs under the counter's lock, and returns the amount of money to reserve.
type BudgetCheck = Callable[[Usage], float | Refusal]


class UsageCounter(SharedCounter[Usage]):
    """The usage of one endpoint, key or team. Counters with the same `name` and directory are shared."""

    __slots__ = ()

    def __init__(self, store: CounterStore, name: str) -> None:
        super().__init__(store, f"{USAGE_DIRECTORY}/{hash_text(name)}.v1", Usage(), _decode)

    def acquire_lease(
        self, limits: RateLimits, tokens: int = 0, check_budget: BudgetCheck | None = None
    ) -> Lease | Refusal:
        """Count one request of `tokens` tokens, or refuse it and count nothing."""
        result: Lease | Refusal | None = None

        def admit_request(usage: Usage) -> None:
            nonlocal result
            now_ms = int(self.store.clock() * 1000)
            refusal = usage.check_rates(limits, tokens, now_ms)
            amount = check_budget(usage) if check_budget else 0.0
            if isinstance(amount, Refusal):
                result = refusal if refusal and refusal.wait_s > amount.wait_s else amount
                return
            if refusal:
                result = refusal
                return
            if limits.rpm is not None or limits.tpm is not None:
                usage.add_to_window(1, tokens, now_ms)
            owner_id = None
            if check_budget or limits.max_concurrent is not None:
                usage.add_reservation(owner_id := self.store.get_owner_id(), 1, amount)
            result = Lease(self, now_ms, tokens, amount, owner_id)

        self.update_state(admit_request)
        assert result is not None
        return result


class Lease:
    """An admitted request. Only the first `release` or `cancel` has an effect."""

    __slots__ = ("_counter", "_owner_id", "_time_ms", "_tokens", "amount")

    def __init__(
        self, counter: UsageCounter, time_ms: int, tokens: int, amount: float, owner_id: str | None
    ) -> None:
        self.amount = amount
        self._counter: UsageCounter | None = counter
        self._time_ms = time_ms
        self._tokens = tokens
        self._owner_id = owner_id

    def release(self, tokens: int | None = None, add_spend: Callable[[Usage], None] | None = None) -> None:
        """End the lease. `tokens` replaces the estimate that it was acquired with."""
        self._end_lease(0, self._tokens if tokens is None else tokens, add_spend)

    def cancel(self) -> None:
        """End the lease of a request that was never sent, as if it had been refused."""
        self._end_lease(1, 0, None)

    def __del__(self) -> None:
        if self._counter:
            self.release()

    def _end_lease(self, returned_count: int, tokens: int, add_spend: Callable[[Usage], None] | None) -> None:
        counter, self._counter = self._counter, None
        owner_id, time_ms, amount, unused_tokens = (
            self._owner_id,
            self._time_ms,
            self.amount,
            self._tokens - tokens,
        )
        if counter is None or not (owner_id or returned_count or unused_tokens or add_spend):
            return

        def settle_usage(usage: Usage) -> None:
            if unused_tokens < 0:
                usage.add_to_window(0, -unused_tokens, int(counter.store.clock() * 1000))
            elif unused_tokens or returned_count:
                usage.remove_from_window(returned_count, unused_tokens, time_ms)
            # A forked child has another id, and must leave its parent's lease alone.
            if owner_id and owner_id == counter.store.get_owner_id():
                usage.add_reservation(owner_id, -1, -amount)
            if add_spend:
                add_spend(usage)

        counter.update_state(settle_usage)
