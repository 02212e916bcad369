"""Sends reports to the control plane from a background thread."""

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from runtime_agent.common import exit_hooks, forks
from runtime_agent.common.background import BackgroundLoop, OutageLogger, log
from runtime_agent.common.files import hash_text
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.batches import PendingCounts, ReportBatch
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.report_names import extract_new_names
from runtime_agent.protocol.report_schedule import ReportScheduler, get_daily_budgets
from runtime_agent.protocol.reports import AgentReport, AgentStatus, ReportAck
from runtime_agent.protocol.shadow import ShadowDemand
from runtime_agent.protocol.spend import DAY_S, UsageReport
from runtime_agent.telemetry.aggregator import Aggregator
from runtime_agent.telemetry.journal import Journal, list_journals, lock_abandoned_journal, rebuild_batches
from runtime_agent.transport.control_plane import (
    ControlPlaneClient,
    ControlPlaneError,
    ControlPlaneSettings,
    build_response_error,
)

_TIMEOUT_S = 5.0
_STARTUP_TIMEOUT_S = 2.0
_FINAL_REPORT_TIMEOUT_S = 2.0
_ADOPTION_INTERVAL_S = 4.0
_ADOPTION_TIMEOUT_S = 2.0
_CLEANUP_DELAY_S = 3600.0
_NON_RETRYABLE_STATUSES = (413, 422)
_HEADERS = {"Content-Type": "application/json"}


class Reporter:
    """Sends a report every few seconds, and earlier when the agent's status changes.

    A batch is resent unchanged until it is acknowledged, because the server may have stored it even though
    the response was lost. New counts accumulate in the backlog until then. Both are also in a journal, so
    that another agent on this machine can send them if this process ends first.
    """

    def __init__(
        self,
        settings: ControlPlaneSettings,
        namespace: str,
        get_status: Callable[[], AgentStatus],
        get_release: Callable[[], CompiledRelease],
        aggregator: Aggregator,
        spend_counters: SpendLedger,
        on_ack: Callable[[ReportAck], None],
        on_throttling: Callable[[float], None],
        build_shadow_demand: Callable[[bool], ShadowDemand | None],
    ) -> None:
        self._settings = settings
        self._namespace = namespace
        self._on_ack = on_ack
        self._on_throttling = on_throttling
        self._build_shadow_demand = build_shadow_demand
        url = f"{settings.get_namespace_url(namespace)}/reports"
        self._get_status = get_status
        self._get_release = get_release
        self._aggregator = aggregator
        self._spend_counters = spend_counters
        self._journal_directory = spend_counters.files.directory.parent / "journals" / hash_text(url)
        self._outage = OutageLogger("reporting to the control plane")
        self._loop = BackgroundLoop("reports", self._report_if_due)
        self._next_cleanup_at = time.monotonic() + _CLEANUP_DELAY_S
        spend_counters.fleet.request_report = self._loop.wake
        self._reset_instance()
        forks.register_component(self)

    def start(self) -> None:
        """Start the reporting thread, and register the final report for process exit.

        If a route has a daily budget, wait up to `_STARTUP_TIMEOUT_S` for the fleet's spend.
        """
        self._loop.start()
        exit_hooks.close_at_exit(self)
        if get_daily_budgets(self._get_release()):
            self._first_report_ended.wait(_STARTUP_TIMEOUT_S)

    def request_report(self) -> None:
        """Send the next report as early as the schedule allows."""
        self._loop.wake()

    def close(self) -> None:
        """Stop the reporting thread and send the final report. Idempotent."""
        if self._loop.stopping:
            return
        self._loop.stop()
        deadline = time.monotonic() + _FINAL_REPORT_TIMEOUT_S
        ack = self._send_own_report({}, is_final=True)
        self._prepare_batches(is_final=True)  # for the calls that ended meanwhile
        with self._lock:
            if self._unacknowledged:  # unlike the entries, the batches include routed requests
                self._journal.write_snapshot(
                    self._aggregator.generation, self._unacknowledged, self._journal.size
                )
            self._journal.close(delete=not self._unacknowledged)
        if ack:
            self._adopt_journals(deadline)
        self._loop.join(timeout_s=0.1)
        self._client.close()

    def after_fork(self) -> None:
        """Restart in the child process with a new instance id, journal and connection pool."""
        forks.leak_reference(self._client)
        self._journal.release_descriptor()
        self._reset_instance()
        self._loop.after_fork()

    def _reset_instance(self) -> None:
        self._instance_id = secrets.token_hex(8)
        self._journal = Journal(self._journal_directory, self._instance_id)
        self._aggregator.journal = None if self._loop.stopping else self._journal
        self._client = ControlPlaneClient(self._settings, self._namespace)
        self._scheduler = ReportScheduler()
        self._lock = threading.Lock()
        self._adoption_lock = threading.Lock()
        self._first_report_ended = threading.Event()
        self._backlog = PendingCounts()
        self._backlog_number = 1
        self._unacknowledged: tuple[ReportBatch, ...] = ()
        self._next_adoption_at = 0.0

    def _report_if_due(self) -> float:
        if (delay_s := self._scheduler.expedite_report()) > 0:
            return delay_s
        release = self._get_release()
        budgets = get_daily_budgets(release)
        ack = self._send_own_report(budgets)
        self._first_report_ended.set()
        fleet = self._spend_counters.fleet
        if ack and (self._backlog or (fleet.is_behind and not fleet.is_loaded.is_set())):
            return 0
        if time.monotonic() >= self._next_cleanup_at:
            self._next_cleanup_at = time.monotonic() + DAY_S
            self._spend_counters.delete_idle_counters()
        if (now := time.monotonic()) >= self._next_adoption_at:
            self._next_adoption_at = now + _ADOPTION_INTERVAL_S
            if ack:
                self._adopt_journals(now + _ADOPTION_TIMEOUT_S)
            else:
                list_journals(self._journal_directory)  # enforces the limits while the server is away
        return self._scheduler.schedule_next_report(release, budgets, ack, fleet.is_active)

    def _prepare_batches(self, is_final: bool) -> tuple[ReportBatch, ...]:
        with self._lock:
            number, offset = self._backlog_number, self._journal.size
            # The number advances even if nothing was counted: journal entries get it before that is known.
            is_sealing = is_final or not self._unacknowledged
            self._backlog_number += is_sealing
            counts = self._aggregator.drain_counts(self._backlog_number)
            counts.refusals = self._spend_counters.fleet.drain_refusals()
            self._backlog.merge_counts(counts)
            batches = self._unacknowledged
            if self._backlog:
                batches += (ReportBatch.from_counts(self._backlog, number, time.time()),)
            if is_sealing:
                self._unacknowledged, self._backlog = batches, PendingCounts()
            if self._journal.needs_compaction and not is_final:
                self._journal.write_snapshot(self._aggregator.generation, batches, offset)
            return self._unacknowledged

    def _send_own_report(self, budgets: dict[str, float], *, is_final: bool = False) -> ReportAck | None:
        shadow = self._build_shadow_demand(is_final)
        batches = self._prepare_batches(is_final)
        timeout_s = _FINAL_REPORT_TIMEOUT_S if is_final else _TIMEOUT_S
        fleet = self._spend_counters.fleet
        usage = (
            fleet.build_report(self._spend_counters.machine_id)
            if fleet.is_subscribed and not is_final
            else None
        )
        is_settled, ack = self._send_report(
            self._instance_id, batches, budgets, is_final, timeout_s, usage, shadow
        )
        if usage and ack and ack.day and ack.usage:
            fleet.apply_update(usage, ack.day, ack.usage)
        if usage and not (ack and fleet.is_behind):
            fleet.is_loaded.set()
        if is_settled and batches:
            with self._lock:
                self._unacknowledged = tuple(
                    batch for batch in self._unacknowledged if batch.number > batches[-1].number
                )
        if ack:
            self._apply_ack(ack)
        return ack

    def _adopt_journals(self, deadline: float) -> None:
        """Send the journals of ended processes as their final reports, until the monotonic `deadline`."""
        # `close` waits for the thread's pass, which may hold a journal and would end with the process.
        if not self._adoption_lock.acquire(timeout=max(0, deadline - time.monotonic())):
            return
        try:
            for path in list_journals(self._journal_directory):
                with suppress(OSError), lock_abandoned_journal(path) as lines:
                    # One report each, because the server refuses a whole report for one invalid batch.
                    for batch in rebuild_batches(lines):
                        timeout_s = deadline - time.monotonic()
                        if (
                            timeout_s <= 0
                            or not self._send_report(path.stem, (batch,), {}, True, timeout_s)[0]
                        ):
                            return
                    path.unlink()
        finally:
            self._adoption_lock.release()

    def _send_report(
        self,
        instance_id: str,
        batches: tuple[ReportBatch, ...],
        budgets: dict[str, float],
        is_final: bool,
        timeout_s: float,
        usage: UsageReport | None = None,
        shadow: ShadowDemand | None = None,
    ) -> tuple[bool, ReportAck | None]:
        """Return whether `batches` need not be sent again, and the acknowledgement if there is one."""
        identity = instance_id, self._settings.service, socket.gethostname()[:128] or "unknown", os.getpid()
        report = AgentReport(
            *identity,
            self._get_status(),
            is_final,
            time.time(),
            batches,
            tuple(budgets),
            usage=usage,
            shadow=shadow,
        )
        path, body = "reports?last" if is_final else "reports", msgspec.json.encode(extract_new_names(report))
        try:
            response = self._client.send_request("POST", path, _HEADERS, timeout_s, body)
            ack = msgspec.json.decode(response.data, type=ReportAck) if response.status == 200 else None
        except (ControlPlaneError, msgspec.DecodeError) as error:
            self._outage.record_failure(error)
            self._scheduler.record_failure()
            return False, None
        if ack:
            self._outage.record_recovery()
            return True, ack
        if response.status == 429 and "Retry-After" in response.headers:
            self._on_throttling(self._scheduler.record_throttling())
            return False, None  # throttling is not an outage
        failure = build_response_error(response)
        self._outage.record_failure(failure)
        if failure.is_transient:
            self._scheduler.record_failure()
        is_refused = bool(batches) and response.status in _NON_RETRYABLE_STATUSES
        if is_refused:
            log.warning("dropped metrics that the control plane refused: %s", self._outage.cause)
        return is_refused, None

    def _apply_ack(self, ack: ReportAck) -> None:
        self._on_ack(ack)
        if ack.release and ack.slow_ms:
            self._aggregator.set_slow_threshold(ack.release, ack.slow_ms)
        if ack.day:
            for rule, spend in ack.spend.items():
                self._spend_counters.merge_fleet_spend(ack.day, rule, spend)
