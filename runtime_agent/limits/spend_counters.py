"""A day's spend on each budgeted route, in files that a machine's processes share."""

import os
import re
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import msgspec

from runtime_agent.common.files import hash_text
from runtime_agent.limits.counter_store import CounterStore, SharedCounter
from runtime_agent.limits.day_spend import DaySpend
from runtime_agent.limits.fleet_usage import EPOCH, FleetUsage
from runtime_agent.limits.format_1 import read_format_1_spend
from runtime_agent.limits.leases import USAGE_DIRECTORY
from runtime_agent.limits.usage import TOLERANCE
from runtime_agent.protocol.reports import FleetSpend
from runtime_agent.protocol.spend import DAY_S
from runtime_agent.routing import Arm

FORMAT = 2
_USAGE_RETENTION_S = 62 * DAY_S
# A whole name such as 42, v1.2 or 20270107-1200, or a suffix such as -1.2.3, a timestamp or a commit hash.
_VERSION_PATTERN = re.compile(r"^v?\d[\d._TZ-]*$|(?:^|(?<=[-_]))(?:v?\d+(?:\.\d+)+|(?=.*\d)[0-9a-f]{7,})$")

_decode = msgspec.msgpack.Decoder(DaySpend).decode


class RouteAccount(SharedCounter[DaySpend]):
    """One route's spend on one day."""

    __slots__ = ()

    def get_spend(self, canary: bool) -> float:
        """Return the settled spend of all canaries, or of stable."""
        spend = self.read_state()
        return spend.canaries if canary else spend.stable

    def reserve_amount(self, arm: Arm, per_day: float, minimum: float, maximum: float = 0.0) -> float | None:
        """Reserve at least `minimum`, and return the amount, or None if the budget cannot cover it.

        Up to `maximum` is reserved, while that leaves three quarters of the headroom for other calls.
        """
        reserved = None

        def add_reservation(spend: DaySpend) -> None:
            nonlocal reserved
            headroom = spend.compute_headroom(arm, per_day, with_reservations=True)
            if is_affordable(minimum, headroom):
                reserved = max(minimum, min(maximum, headroom / 4))
                spend.add_amounts(arm, self.store.get_owner_id(), reserved, 0.0, self.store.clock())

        self.update_state(add_reservation)
        return reserved

    def settle_amount(self, arm: Arm, reserved: float, cost: float) -> None:
        """Release `reserved`, and add `cost` to the spend."""
        ledger = self.store
        self.update_state(
            lambda spend: spend.add_amounts(arm, ledger.get_owner_id(), -reserved, cost, ledger.clock())
        )

    def merge_fleet_spend(self, fleet: FleetSpend) -> None:
        """Raise each counter to the fleet's value."""

        def merge(spend: DaySpend) -> None:
            if spend.started_at is None and (fleet.stable or fleet.canaries):
                spend.started_at = self.store.clock() // DAY_S * DAY_S
            spend.merge_spend(fleet)

        self.update_state(merge)


def is_affordable(amount: float, headroom: float) -> bool:
    """Whether `headroom` is not used up, and covers `amount`."""
    return headroom > TOLERANCE and amount <= headroom + TOLERANCE


class SpendLedger(CounterStore):
    """The daily spend of the agents with the same directory, source and namespace.

    `format_1_source` is the source under which a file of format 1 was written, if that differs.
    """

    def __init__(
        self,
        directory: Path,
        source: str,
        namespace: str,
        clock: Callable[[], float] = time.time,
        format_1_source: str | None = None,
    ) -> None:
        super().__init__(directory / "spend", clock)
        self.prefix = f"{namespace}-{hash_text(source)}"
        self._format_1_name = f"{namespace}-{hash_text(format_1_source or source)}.v1"
        self.fleet = FleetUsage()
        self._day_number = 0
        self._accounts: dict[str, RouteAccount] = {}

    @property
    def today(self) -> date:
        """The current UTC date."""
        return datetime.fromtimestamp(self.clock(), UTC).date()

    @property
    def seconds_to_midnight(self) -> float:
        """The time until the budgets reset."""
        return DAY_S - self.clock() % DAY_S

    @cached_property
    def machine_id(self) -> str:
        """An id that is the same for the processes that share these counters."""
        with self.lock, suppress(OSError):
            self.files.update_file("machine", lambda content: content or secrets.token_hex(8).encode())
            return hash_text(self.files.read_file("machine").hex())
        return hash_text(f"{socket.gethostname()}/{os.getpid()}")

    def delete_idle_counters(self) -> None:
        """Delete the usage counters that no request has touched in two months."""
        with suppress(OSError):
            for path in (self.files.directory / USAGE_DIRECTORY).iterdir():
                if path.stat().st_mtime < time.time() - _USAGE_RETENTION_S:
                    path.unlink()

    def get_account(self, rule: str) -> RouteAccount:
        """Return today's account for the route named `rule`."""
        day_number = int(self.clock() // DAY_S)
        if day_number == self._day_number and (account := self._accounts.get(rule)):
            return account
        with self.lock:
            day = EPOCH + timedelta(day_number)
            if day_number != self._day_number:
                self._accounts, self._day_number = {}, day_number
                self._delete_old_files(day)
            if rule not in self._accounts:
                format_1_path = self.files.directory / f"{day}-{self._format_1_name}"
                spend = read_format_1_spend(format_1_path, sha256(rule.encode()).digest()) or DaySpend()
                self._accounts[rule] = RouteAccount(
                    self, f"{day}-{self.prefix}-{hash_text(rule)}.v{FORMAT}", spend, _decode
                )
            return self._accounts[rule]

    def merge_fleet_spend(self, day: date, rule: str, fleet: FleetSpend) -> None:
        """Raise a rule's spend to the whole fleet's, this machine included.

        It never lowers it, so a total that is late, repeated or merged by every worker is harmless.
        """
        if day == self.today:
            self.get_account(rule).merge_fleet_spend(fleet)

    def _delete_old_files(self, day: date) -> None:
        with suppress(OSError):
            for path in self.files.directory.glob("????-??-??-*.v?"):
                if path.name < str(day - timedelta(1)):
                    path.unlink(missing_ok=True)
            self.files.delete_dead_owners()


def get_file_spend_source(config_path: Path, is_directory_chosen: bool) -> str:
    """Return a config file's identity for spend, which must not change when a deployment moves the file.

    In a cache directory that was chosen for the service, it is the file's name. All of a user's programs
    share the default directory, so there it is the path, without the parts that look like a version.
    """
    if is_directory_chosen:
        return config_path.name
    return "/".join(_VERSION_PATTERN.sub("*", part) for part in config_path.parts)
