"""The arithmetic of rate, concurrency and budget limits. No I/O."""

import math
from typing import Literal, Self

import msgspec

WINDOW_MS = 60_000
TOLERANCE = 1e-9
RESERVATION_WAIT_S = 2.0
_SLOT_MS = 1000
_SLOT_FIELDS = 3

type LimitName = Literal["rpm", "tpm", "max_concurrent", "day", "month"]


class RateLimits(msgspec.Struct, frozen=True, gc=False):
    """Limits on the last 60 seconds, and on the leases that are held. None is unlimited."""

    rpm: int | None = None
    tpm: int | None = None
    max_concurrent: int | None = None


class Refusal(msgspec.Struct, frozen=True, gc=False):
    """The limit that refused a request, and the time until it may admit it."""

    limit: LimitName
    wait_s: float
    is_reserved: bool = False  # only running calls' reservations stand in the way


class Usage(msgspec.Struct, array_like=True, gc=False):
    """The usage of one endpoint, key or team. It is stored by position, so new fields go at the end."""

    # For each second with a request, oldest first: its last request's time in ms, its requests, its tokens.
    slots: list[int] = []
    request_count: int = 0  # in `slots`
    token_count: int = 0
    reservations: dict[str, tuple[int, float]] = {}  # by owner: the number of leases, and their amount
    day: int = 0  # since the epoch
    day_spend: float = 0.0
    month: int = 0  # its first day
    month_spend: float = 0.0

    @property
    def lease_count(self) -> int:
        """The number of leases that live processes hold."""
        return sum(count for count, _ in self.reservations.values())

    def copy(self) -> Usage:
        """Return a copy that can be changed independently."""
        return msgspec.structs.replace(self, slots=self.slots.copy(), reservations=self.reservations.copy())

    def restore_from(self, other: Self) -> None:
        """Raise the spend to that of `other`."""
        self.raise_spend(other.day, other.day_spend, other.month, other.month_spend)

    def raise_spend(self, day: int, day_spend: float, month: int, month_spend: float) -> None:
        """Start the given periods if they are later, and raise their spend. Nothing is lowered."""
        if day > self.day or (day == self.day and day_spend > self.day_spend):
            self.day, self.day_spend = day, day_spend
        if month > self.month or (month == self.month and month_spend > self.month_spend):
            self.month, self.month_spend = month, month_spend

    def check_rates(self, limits: RateLimits, tokens: int, now_ms: int) -> Refusal | None:
        """Expire old slots, and return the limit with the longest wait if any refuses the request.

        An empty window admits any number of `tokens`.
        """
        slots, refusal = self.slots, None
        if slots and (step_ms := slots[-_SLOT_FIELDS] - now_ms) > _SLOT_MS:  # the clock was set back
            slots[::_SLOT_FIELDS] = [time_ms - step_ms for time_ms in slots[::_SLOT_FIELDS]]
        while slots and slots[0] <= now_ms - WINDOW_MS:
            self.request_count -= slots[1]
            self.token_count -= slots[2]
            del slots[:_SLOT_FIELDS]
        if limits.rpm is not None and self.request_count >= limits.rpm:
            refusal = Refusal("rpm", self._compute_wait_s(1, self.request_count + 1 - limits.rpm, now_ms))
        if limits.tpm is not None and self.token_count and self.token_count + tokens > limits.tpm:
            excess = min(self.token_count, self.token_count + tokens - limits.tpm)
            wait_s = self._compute_wait_s(2, excess, now_ms)
            if refusal is None or wait_s > refusal.wait_s:
                refusal = Refusal("tpm", wait_s)
        if not refusal and limits.max_concurrent is not None and self.lease_count >= limits.max_concurrent:
            return Refusal("max_concurrent", RESERVATION_WAIT_S, True)
        return refusal

    def add_to_window(self, requests: int, tokens: int, now_ms: int) -> None:
        """Count `requests` and `tokens` at the time `now_ms`."""
        slots = self.slots
        if slots and slots[-3] // _SLOT_MS >= now_ms // _SLOT_MS:
            slots[-3:] = max(slots[-3], now_ms), slots[-2] + requests, slots[-1] + tokens
        else:
            slots += now_ms, requests, tokens
        self.request_count += requests
        self.token_count += tokens

    def remove_from_window(self, requests: int, tokens: int, time_ms: int) -> None:
        """Take back what was counted at `time_ms`, unless it has expired."""
        slots = self.slots
        for index in range(len(slots) - _SLOT_FIELDS, -1, -_SLOT_FIELDS):
            if slots[index] // _SLOT_MS == time_ms // _SLOT_MS:
                requests, tokens = min(requests, slots[index + 1]), min(tokens, slots[index + 2])
                slots[index + 1] -= requests
                slots[index + 2] -= tokens
                self.request_count -= requests
                self.token_count -= tokens
                return

    def add_reservation(self, owner_id: str, lease_count: int, amount: float) -> None:
        """Add to an owner's leases and reserved amount. Both are negative for a release."""
        held_count, held_amount = self.reservations.pop(owner_id, (0, 0.0))
        if held_count + lease_count > 0:
            self.reservations[owner_id] = held_count + lease_count, max(0.0, held_amount + amount)

    def _compute_wait_s(self, field_index: int, excess: int, now_ms: int) -> float:
        for index in range(0, len(self.slots), _SLOT_FIELDS):
            if (excess := excess - self.slots[index + field_index]) <= 0:
                return (self.slots[index] + WINDOW_MS - now_ms) / 1000
        return math.ceil(WINDOW_MS / 1000)
