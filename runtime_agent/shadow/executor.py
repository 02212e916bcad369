"""Samples live calls for the release's shadow stage, and compares them in a thread of its own."""

import asyncio
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

import msgspec

from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.calls.reply import Reply
from runtime_agent.common import forks
from runtime_agent.common.background import OutageLogger, log
from runtime_agent.common.files import append_log_line
from runtime_agent.errors import RequestRefused
from runtime_agent.formats.base import Request
from runtime_agent.formats.json_body import encode_request_body
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.records import CallRecord
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.shadow import PairCounts, ShadowCounts, ShadowDemand, ShadowGrant
from runtime_agent.protocol.shards import UNAFFECTED_SEGMENT
from runtime_agent.routing import Decision
from runtime_agent.shadow.allowance import Allowance
from runtime_agent.shadow.capacity import reduce_limits
from runtime_agent.shadow.model_calls import ModelCaller
from runtime_agent.shadow.pairs import Pair, encode_pair
from runtime_agent.shadow.run import SampledCall, ShadowRun, ShadowServices
from runtime_agent.transport.asynchronous import AsyncTransport

MAX_RUNNING_PAIRS = 16
MAX_RUNNING_BYTES = 16 * 2**20
THROTTLE_PAUSE_S = 30.0

_random = random.SystemRandom()  # a seeded generator would repeat itself in forked workers


class ShadowExecutor:
    """Holds at most MAX_RUNNING_PAIRS calls. It skips the others, so a slow model costs no memory."""

    def __init__(
        self,
        live_registry: DeploymentRegistry,
        live_ledger: SpendLedger,
        on_counts: Callable[[ShadowCounts], None],
        request_report: Callable[[], None],
        log_path: str | None,
    ) -> None:
        self.run: ShadowRun | None = None
        self._on_counts = on_counts
        self._log_path = log_path
        self._log_outage = OutageLogger(f"writing the shadow log {log_path}")
        self._ledger = SpendLedger(live_ledger.files.directory.parent / "shadow", "", "")
        self._transport = AsyncTransport()
        self._services = ShadowServices(
            ModelCaller(self._transport, self._ledger),
            live_registry,
            live_ledger,
            request_report,
            self._save_pair if log_path else None,
        )
        self._release: CompiledRelease | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self.after_fork()
        forks.register_component(self)

    def after_fork(self) -> None:
        """Start with no thread and no grant, since both were the parent's."""
        forks.leak_reference(self._loop)
        self._loop, self.run = None, None
        self._allowance = Allowance(0)
        self._lock = threading.RLock()  # collecting a dropped stream can end its call in any thread
        self._tasks: set[asyncio.Task[None]] = set()
        self._running_count = self._running_bytes = 0
        self._skipped_counts: dict[tuple[int, str, str], int] = {}
        self._paused_until = 0.0
        if self._release:
            self._start_run(self._release)

    def set_release(self, release: CompiledRelease) -> None:
        """Apply a change of release or of endpoints."""
        if self.run and not (release.shadow and release.shadow.arm.version == self._allowance.version):
            self.run.is_ended = True
            self._cancel_tasks()
        arms = (release.stable, release.shadow.arm) if release.shadow else ()
        endpoints = self._services.live_registry.endpoints or {}
        self._services.caller.configure_deployments(reduce_limits(endpoints) if arms else {}, arms)
        self._release = release
        self._start_run(release)

    def offer_call(self, record: CallRecord, request: Request, reply: Reply | None) -> None:
        """Sample a call that has ended. This runs on the request path, and never waits."""
        run, decision = self.run, record.decision
        if run is None or run.allowance.is_closed or decision.arm.release != run.sequence:
            return
        if any(attempt.fault == "throttled" for attempt in record.attempts):
            self._paused_until = time.monotonic() + THROTTLE_PAUSE_S
        if record.kind != "chat" or _random.random() * 100 >= run.stage.percent:
            return
        if (rule := run.classifier.classify_request(decision.features)) == UNAFFECTED_SEGMENT:
            return
        is_answered = record.ok and record.model == decision.model and reply is not None
        has_failed = any(attempt.fault and attempt.model == decision.model for attempt in record.attempts)
        if record.outcome == "cancelled" or not (is_answered or has_failed):
            return  # no model of the chain was chosen for its answers
        if not (reason := self._get_skip_reason(run, decision, request)):
            with suppress(RequestRefused):
                reason = self._submit_call(
                    run, _copy_call(rule, decision, request, reply if is_answered else None)
                )
        if reason:
            with self._lock:
                key = run.stage.arm.version, rule, reason
                self._skipped_counts[key] = self._skipped_counts.get(key, 0) + 1

    def build_demand(self, is_final: bool) -> ShadowDemand | None:
        """Pass on the skips since the last report, and return what that report asks of the spending cap."""
        with self._lock:
            skipped_counts, self._skipped_counts = self._skipped_counts, {}
        for (version, rule, reason), count in skipped_counts.items():
            self._on_counts(ShadowCounts(version, {rule: PairCounts(skipped={reason: count})}))
        return self._allowance.build_demand(is_final) if self.run else None

    def apply_grant(self, grant: ShadowGrant) -> None:
        """Apply the server's answer to the last demand."""
        if grant.version == self._allowance.version:
            self._allowance.apply_grant(grant)

    def close(self) -> None:
        """Abandon the running pairs, and stop the thread."""
        with self._lock:
            if self.run:
                self.run.is_ended = True
            loop, self._loop = self._loop, None
        if loop:
            loop.call_soon_threadsafe(loop.stop)
            self._thread.join(1)
        self._transport.close()
        self._ledger.close()

    def _start_run(self, release: CompiledRelease) -> None:
        if release.shadow is None:
            self.run = None
        elif self.run is None or self.run.sequence != release.sequence or self.run.is_ended:
            if self._allowance.version != release.shadow.arm.version:
                self._allowance = Allowance(release.shadow.arm.version)
            self.run = ShadowRun(release, self._allowance, self._services)

    def _get_skip_reason(self, run: ShadowRun, decision: Decision, request: Request) -> str | None:
        rules = run.stage.arm.rules
        if (
            decision.irreversible
            or rules.routes[rules.index.find_first_match(decision.features)].irreversible
        ):
            return "irreversible"
        if request.is_stateful or request.path_suffix:
            return "unsupported"
        if time.monotonic() < self._paused_until:
            return "capacity"
        return "busy" if self._running_count >= MAX_RUNNING_PAIRS else None

    def _submit_call(self, run: ShadowRun, call: SampledCall) -> str | None:
        size = len(call.request_body) + len(call.reply_body)
        with self._lock:
            if run.is_ended:
                return None
            if self._running_count >= MAX_RUNNING_PAIRS or self._running_bytes + size > MAX_RUNNING_BYTES:
                return "busy"
            self._running_count += 1
            self._running_bytes += size
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread = threading.Thread(
                    target=_run_loop, args=[self._loop], name="gearplane-shadow", daemon=True
                )
                self._thread.start()
            self._loop.call_soon_threadsafe(self._start_task, run, call, size, context=Context())
        return None

    def _start_task(self, run: ShadowRun, call: SampledCall, size: int) -> None:
        def finish_task(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            with self._lock:
                self._running_count -= 1
                self._running_bytes -= size
            if not task.cancelled() and (error := task.exception()):
                log.error("a shadow comparison failed", exc_info=error)

        self._tasks.add(task := asyncio.create_task(self._compare_call(run, call)))
        task.add_done_callback(finish_task)

    async def _compare_call(self, run: ShadowRun, call: SampledCall) -> None:
        if counts := await run.compare_call(call):
            self._on_counts(ShadowCounts(run.stage.arm.version, {call.rule: counts}))

    def _cancel_tasks(self) -> None:
        with self._lock:
            if self._loop:
                self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in self._tasks])

    def _save_pair(self, pair: Pair) -> None:
        assert self._log_path is not None
        append_log_line(self._log_path, encode_pair(pair), self._log_outage)


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    # The runner cancels the remaining tasks, and closes the loop.
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()


def _copy_call(rule: str, decision: Decision, request: Request, reply: Reply | None) -> SampledCall:
    return SampledCall(
        rule,
        msgspec.structs.replace(decision, features=msgspec.structs.replace(decision.features)),
        msgspec.structs.replace(request, body={}, routing_view=None, encoded_fields=None),
        encode_request_body(dict(request.body)),
        msgspec.structs.replace(reply, body={}, text="") if reply else None,
        encode_request_body(reply.body) if reply else b"",
    )
