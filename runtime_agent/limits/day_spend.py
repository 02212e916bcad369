"""The arithmetic of one route's daily budget. No I/O."""

import msgspec

from runtime_agent.protocol.reports import FleetSpend
from runtime_agent.routing import Arm

_ROUNDING_ERROR = 1e-10


class DaySpend(msgspec.Struct, array_like=True):
    """One route's spend on one day. It is stored by position, so new fields go at the end."""

    stable: float = 0.0
    canaries: float = 0.0
    canary_version: int = 0  # the latest to have spent
    canary_start: float = 0.0  # the part of `canaries` that earlier ones spent
    canary_share: float = 0.0  # the largest that the latest has had
    earlier_shares: float = 0.0
    started_at: float | None = None  # when spending began, in seconds since the epoch
    reservations: dict[str, tuple[float, float]] = {}  # by owner: stable's and the canary's

    def copy(self) -> DaySpend:
        """Return a copy that can be changed independently."""
        return msgspec.structs.replace(self, reservations=self.reservations.copy())

    def restore_from(self, other: DaySpend) -> None:
        """Merge `other` if any of its totals is higher."""
        if self.stable < other.stable or self.canaries < other.canaries:
            self.merge_spend(other)

    def compute_headroom(self, arm: Arm, per_day: float, with_reservations: bool) -> float:
        """Return how much more `arm` may spend."""
        stable, canaries = self.stable, self.canaries
        if with_reservations:
            for stable_amount, canary_amount in self.reservations.values():
                stable, canaries = stable + stable_amount, canaries + canary_amount
        # Canaries take no more than their share from the others, whatever budget their own config sets.
        canary_allowance = (self.earlier_shares + self.canary_share) * per_day
        if not arm.canary:
            return per_day - stable - min(canaries, canary_allowance)
        earlier_canaries = self.canary_start if arm.version <= self.canary_version else canaries
        current_canary = canaries - earlier_canaries
        return (
            min(per_day * arm.share, per_day - stable - min(earlier_canaries, canary_allowance))
            - current_canary
        )

    def get_arm_spend(self, arm: Arm) -> float:
        """Return what `arm` itself has spent."""
        if not arm.canary:
            return self.stable
        return self.canaries - self.canary_start if arm.version <= self.canary_version else 0.0

    def add_amounts(self, arm: Arm, owner_id: str, reserved: float, cost: float, now: float) -> None:
        """Add `cost` to the arm's spend, and `reserved` (possibly negative) to the owner's reservation."""
        amounts = list(self.reservations.pop(owner_id, (0.0, 0.0)))
        is_canary = arm.canary
        amount = amounts[is_canary] + reserved
        amounts[is_canary] = amount if amount > _ROUNDING_ERROR else 0.0
        if any(amounts):
            self.reservations[owner_id] = amounts[0], amounts[1]
        if self.started_at is None:
            self.started_at = now
        if not is_canary:
            self.stable += cost
            return
        # A new canary starts at zero, or one that was rolled back for its cost would starve the next.
        if arm.version > self.canary_version:
            self.canary_version, self.canary_start = arm.version, self.canaries
            self.earlier_shares, self.canary_share = self.earlier_shares + self.canary_share, 0.0
        self.canary_share = max(self.canary_share, arm.share)
        self.canaries += cost

    def merge_spend(self, other: FleetSpend | DaySpend) -> None:
        """Raise each counter to its value in `other`. Nothing is lowered, so a stale `other` is harmless."""
        self.stable, self.canaries = max(self.stable, other.stable), max(self.canaries, other.canaries)
        if other.canary_version > self.canary_version:
            self.canary_version, self.canary_share = other.canary_version, 0.0
        # The fleet knows where its latest canary began: this machine may have joined since.
        if other.canary_version == self.canary_version:
            self.canary_start, self.earlier_shares = other.canary_start, other.earlier_shares
            self.canary_share = max(self.canary_share, other.canary_share)
        else:
            self.canary_start = max(self.canary_start, other.canaries)
