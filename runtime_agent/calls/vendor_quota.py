"""A deployment's remaining capacity, as its vendor's rate-limit headers last stated it."""

import math

from runtime_agent.formats.rate_limits import Quota

_DEFAULT_RESET_S = 10.0
_DEFAULT_REFILL_S = 1.0


class VendorQuota:
    """Subtracts the requests sent since the last headers, and assumes that a quota refills linearly."""

    active_until = -math.inf  # from then on, no quota is low
    _quotas: tuple[Quota, ...] = ()
    _stated_at = 0.0
    _sent_count = _sent_tokens = 0

    def set_quotas(self, quotas: list[Quota], now: float) -> None:
        """Replace the quotas with those of a response."""
        self._quotas, self._stated_at, self._sent_count, self._sent_tokens = tuple(quotas), now, 0, 0
        self.active_until = now + max(map(_get_reset_s, quotas)) if quotas else -math.inf

    def record_request(self, tokens: int) -> None:
        """Count a request that is about to be sent."""
        self._sent_count += 1
        self._sent_tokens += tokens

    def is_exhausted(self, tokens: int, now: float) -> bool:
        """Whether a quota that has not been reset is too small for a request, disregarding any refill."""
        return any(
            self._get_deficit(quota, tokens) > 0 and now < self._stated_at + _get_reset_s(quota)
            for quota in self._quotas
        )

    def get_wait_s(self, tokens: int, now: float) -> float:
        """Return the time until each quota has refilled enough for a request, or 0."""
        refill_s = 0.0
        for quota in self._quotas:
            if (deficit := self._get_deficit(quota, tokens)) <= 0:
                continue
            if quota.reset_s is None:
                refill_s = max(refill_s, _DEFAULT_REFILL_S)
            else:
                used = quota.limit - quota.remaining if quota.limit else deficit
                refill_s = max(refill_s, quota.reset_s * min(1.0, deficit / used))
        return max(0.0, self._stated_at + refill_s - now)

    def _get_deficit(self, quota: Quota, tokens: int) -> float:
        required = self._sent_count + 1 if quota.unit == "requests" else self._sent_tokens + max(1, tokens)
        return required - quota.remaining


def _get_reset_s(quota: Quota) -> float:
    return _DEFAULT_RESET_S if quota.reset_s is None else quota.reset_s
