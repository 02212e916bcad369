"""The agent that a service embeds."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

lazy import httpx2

from runtime_agent import settings
from runtime_agent.calls.call import Call, Validator
from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.calls.external_calls import ExternalCalls
from runtime_agent.calls.factory import CallFactory
from runtime_agent.calls.hooks import Hooks, Listeners
from runtime_agent.calls.recorder import CallRecorder
from runtime_agent.calls.reply import Reply
from runtime_agent.common.background import log
from runtime_agent.common.shared_table import SharedTable
from runtime_agent.errors import GearplaneError, RequestRefused, StartupError
from runtime_agent.formats.chat import CHAT
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.features import AGENT_VERSION, FEATURES
from runtime_agent.protocol.records import BreakerChange, CallRecord
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.reply_ids import extract_reply_id
from runtime_agent.protocol.reports import MAX_NAMES, MAX_REASON_LENGTH, AgentStatus, ReportAck
from runtime_agent.protocol.stats import MAX_NAME_LENGTH, ProcessTotals
from runtime_agent.providers.endpoint import EndpointsByProvider
from runtime_agent.routing import Decision, Explanation, explain_route, extract_features
from runtime_agent.routing.features import FeatureArguments
from runtime_agent.routing.gears import GearStateCache
from runtime_agent.sources.checkpoint import Checkpoint
from runtime_agent.sources.release_store import ReleaseStore
from runtime_agent.sources.remote_source import RemoteSource
from runtime_agent.sources.wiring import ReleaseSource, SourceParts, wire_file, wire_server
from runtime_agent.telemetry.aggregator import Aggregator
from runtime_agent.telemetry.decision_log import DecisionLog
from runtime_agent.telemetry.reporter import Reporter
from runtime_agent.telemetry.request_log import RequestLog
from runtime_agent.transport.control_plane import ControlPlaneSettings
lazy from runtime_agent.calls.executor import CallExecutor
lazy from runtime_agent.calls.streams import AsyncStream, Stream
lazy from runtime_agent.protocol.prometheus import MetricsCollector, build_agent_families
lazy from runtime_agent.providers.source import Providers, ProviderSource
lazy from runtime_agent.relay.api import Relay
lazy from runtime_agent.relay.http_clients import create_async_client, create_client
lazy from runtime_agent.shadow.executor import ShadowExecutor

type RequestBody = Mapping[str, Any]


class Agent:
    """Routes requests by the live release, and makes the calls. Safe across threads, event loops and fork.

    Create one with `from_env` or `from_file`, and keep it for the life of the process.

    Hooks: `on_record` gets a `CallRecord` for each routed call and each `record`. `on_breaker` gets each
    `BreakerChange`, with `endpoint` as None for a whole model. Both take a function or a list, and
    `agent.on_record.add(...)` adds one later. Hooks run in the caller's thread. An `async` one raises
    `TypeError`. A hook's exception is logged and fails no call.
    """

    def __init__(
        self,
        release_store: ReleaseStore,
        source: ReleaseSource,
        ledger: SpendLedger,
        gear_table: SharedTable,
        *,
        env: Mapping[str, str],
        control_plane: ControlPlaneSettings | None = None,
        providers: Providers | None = None,
        on_record: Listeners[CallRecord] = (),
        on_breaker: Listeners[BreakerChange] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.on_record = Hooks(on_record)
        self.on_breaker = Hooks(on_breaker)
        self.ledger = ledger
        self._release_store = release_store
        self._source = source
        self._gear_table = gear_table
        # Timestamps from another clock mean nothing to other processes.
        self._gear_states = GearStateCache(
            clock=clock, shared_table=gear_table if clock is time.monotonic else None
        )
        self._aggregator = Aggregator(reporting=control_plane is not None)
        self.on_breaker.add(self._aggregator.count_breaker_change)
        self._clock = clock
        self._deployments = DeploymentRegistry(self.on_breaker)
        self._request_log = RequestLog(control_plane, release_store.namespace) if control_plane else None
        self._recorder = CallRecorder(self._aggregator, self.on_record, self._request_log)
        self._calls = CallFactory(
            lambda: self.release, self._gear_states, self._deployments, ledger, self._recorder, clock
        )
        self._external_calls = ExternalCalls(self._deployments, ledger, self._recorder, clock)
        self._decision_log: DecisionLog | None = None
        self._executor: CallExecutor | None = None
        self._providers: ProviderSource | None = None
        self._shadow: ShadowExecutor | None = None
        # Created first, so that after a fork it is reset before the source's thread can wake it.
        self._reporter = control_plane and Reporter(
            control_plane,
            release_store.namespace,
            self.status,
            lambda: self.release,
            self._aggregator,
            ledger,
            self._handle_ack,
            self._handle_throttling,
            lambda is_final: self._shadow.build_demand(is_final) if self._shadow else None,
        )
        release_store.on_change = self._on_release_change
        try:
            if log_path := settings.get_decision_log_path(env):
                self._open_decision_log(log_path)
            if providers is None:
                providers = settings.get_providers_path(env)
            if providers is not None:
                # Its imports run now, because a thread or a fork could interrupt them at the first call.
                self._executor = CallExecutor()
                if self._reporter:
                    self._shadow = ShadowExecutor(
                        self._deployments,
                        ledger,
                        self._aggregator.count_shadow_pairs,
                        self._reporter.request_report,
                        settings.get_shadow_log_path(env),
                    )
                self._providers = ProviderSource(
                    providers,
                    env,
                    self._set_endpoints,
                    self._get_required_providers,
                    release_store.checkpoint.endpoints,
                )
            source.start()
        except BaseException:
            self._reporter = None
            self.close()
            raise
        if self._reporter:
            self._reporter.start()
        if self._request_log:
            self._request_log.start()

    @classmethod
    def from_env(
        cls,
        env: Mapping[str, str] | None = None,
        *,
        namespace: str | None = None,
        providers: Providers | None = None,
        on_record: Listeners[CallRecord] = (),
        on_breaker: Listeners[BreakerChange] = (),
        clock: Callable[[], float] = time.monotonic,
        checkpoint: Checkpoint | None = None,
        reporting: bool = True,
    ) -> Self:
        """Follow the server or file that GEARPLANE_* variables name. Raises `StartupError` without rules.

        `providers` is a file or a mapping, and defaults to GEARPLANE_PROVIDERS. With none, it only decides.
        """
        # `checkpoint` is how the gateway passes its last valid release and providers to a new worker, from an
        # agent that has `reporting` false and so is not part of the fleet.
        env = os.environ if env is None else env
        namespace = settings.get_namespace(env, namespace)
        if path := settings.get_config_path(env):
            control_plane, parts = None, _wire_file(env, namespace, checkpoint, path)
        else:
            control_plane = settings.get_control_plane_settings(env)
            directory, etcd = settings.get_cache_directory(env), settings.get_etcd_settings(env)
            parts = wire_server(directory, namespace, checkpoint, etcd, control_plane)
        return cls(
            *parts,
            env=env,
            control_plane=control_plane if reporting else None,
            providers=providers,
            on_record=on_record,
            on_breaker=on_breaker,
            clock=clock,
        )

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        providers: Providers | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        on_record: Listeners[CallRecord] = (),
        on_breaker: Listeners[BreakerChange] = (),
        clock: Callable[[], float] = time.monotonic,
        checkpoint: Checkpoint | None = None,
    ) -> Self:
        """Follow a config file. Raises `StartupError` if it is invalid and no valid one is cached.

        The last valid config is cached only when `cache_dir` or GEARPLANE_CACHE_DIR names a directory.
        """
        env = os.environ
        return cls(
            *_wire_file(env, settings.get_namespace(env), checkpoint, path, cache_dir),
            env=env,
            providers=providers,
            on_record=on_record,
            on_breaker=on_breaker,
            clock=clock,
        )

    def route(self, request: RequestBody | None = None, **features: Unpack[FeatureArguments]) -> Decision:
        """Choose a model without calling it. Omitted features are derived from `request`.

        Raises `Unavailable` only when each model is disabled or over the route's budget.

        It reserves no budget, and omits the models that a call would skip, unless that is all of them.
        """
        extracted = extract_features(features, request)
        if self._recorder.tracer:
            self._calls.join_trace(extracted)
        decision = self._external_calls.filter_chain(self._calls.decide_route(extracted, request))
        self._aggregator.count_routed_request(decision, request)
        return decision

    def record(
        self,
        decision: Decision,
        *,
        ok: bool,
        latency_ms: float,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int = 0,
        model: str | None = None,
    ) -> str:
        """Report a call that the service made itself, and return an id for feedback on it.

        It feeds breakers, latency and budgets. Pass `model` if another model of `decision.chain` was called.
        """
        return self._external_calls.record_call(
            decision,
            model or decision.model,
            bool(ok),
            latency_ms,
            input_tokens,
            output_tokens,
            cached_tokens,
        )

    def feedback(self, reply_id: str, *, good: bool) -> None:
        """Rate a reply, from any process of its namespace. A later rating replaces an earlier one.

        A reply counts once while it is among the last 100,000 rated in 30 days. A rating counts at the time
        that it is given, and joins the canary's metrics if the reply was part of that stage.
        """
        reply_id = extract_reply_id(reply_id)
        if not isinstance(good, bool):
            raise RequestRefused(f"good must be true or false, got {type(good).__name__}")
        self._aggregator.count_rating(reply_id, good)

    def metrics(self) -> MetricsCollector:
        """Return this process's counters as a Prometheus collector, whose `text()` can also be served."""
        return MetricsCollector(lambda: build_agent_families(self.get_totals(), self.status()))

    def get_totals(self) -> ProcessTotals:
        """Return this process's counters since it started."""
        return self._aggregator.get_totals()

    def explain(
        self, request: RequestBody | None = None, **features: Unpack[FeatureArguments]
    ) -> Explanation:
        """Report which rule matches and why each earlier one does not. Gear state is not changed."""
        extracted = extract_features(features, request)
        return explain_route(self.release.select_arm(extracted.sticky_key), extracted, request)

    def complete(
        self,
        request: RequestBody,
        *,
        deadline_ms: float | None = None,
        validate: Validator | None = None,
        **features: Unpack[FeatureArguments],
    ) -> Reply:
        """Answer an OpenAI chat request. Raises `Unavailable` if no model of its chain does.

        `deadline_ms` (default 600,000) limits the whole call, including a stream's end. `validate` is a
        synchronous function from a reply to a bool: after a false result or an exception, the next model is
        tried.
        """
        return self._get_executor().run_call(
            self._create_chat_call(request, features, deadline_ms, validate, False)
        )

    async def acomplete(
        self,
        request: RequestBody,
        *,
        deadline_ms: float | None = None,
        validate: Validator | None = None,
        **features: Unpack[FeatureArguments],
    ) -> Reply:
        """Answer a chat request, as `complete` does, on the running event loop."""
        return await self._get_executor().run_async_call(
            self._create_chat_call(request, features, deadline_ms, validate, False)
        )

    def stream(
        self,
        request: RequestBody,
        *,
        deadline_ms: float | None = None,
        validate: Validator | None = None,
        **features: Unpack[FeatureArguments],
    ) -> Stream:
        """Return a stream at its first output. With `validate`, output is buffered until it is complete."""
        return self._get_executor().open_stream(
            self._create_chat_call(request, features, deadline_ms, validate, True)
        )

    def astream(
        self,
        request: RequestBody,
        *,
        deadline_ms: float | None = None,
        validate: Validator | None = None,
        **features: Unpack[FeatureArguments],
    ) -> AsyncStream:
        """Return a stream to use with `async with`, `async for` or `await`."""
        return self._get_executor().create_async_stream(
            self._create_chat_call(request, features, deadline_ms, validate, True)
        )

    def create_http_client(self) -> httpx2.Client:
        """Return an `http_client` for the `openai` or `anthropic` SDK. It needs the `sdk` extra."""
        return create_client(self.create_relay(is_async=False))

    def create_async_http_client(self) -> httpx2.AsyncClient:
        """Return an `http_client` for an SDK's async client, as `create_http_client` does."""
        return create_async_client(self.create_relay(is_async=True))

    def create_relay(self, is_async: bool) -> Relay:
        """Return the handlers of the vendors' HTTP APIs. The gateway and the HTTP clients serve them."""
        executor = self._get_executor()
        return Relay(self._calls, executor.async_transport if is_async else executor.blocking_transport)

    def embed(
        self, request: RequestBody, *, deadline_ms: float | None = None, task_id: object = None
    ) -> Reply:
        """Send an OpenAI embeddings request to the pool model that it names, and to no other."""
        return self._get_executor().run_call(
            self._calls.create_embedding_call(request, deadline_ms, task_id=task_id)
        )

    async def aembed(
        self, request: RequestBody, *, deadline_ms: float | None = None, task_id: object = None
    ) -> Reply:
        """Send an embeddings request, as `embed` does, on the running event loop."""
        return await self._get_executor().run_async_call(
            self._calls.create_embedding_call(request, deadline_ms, task_id=task_id)
        )

    @property
    def release(self) -> CompiledRelease:
        """The release being served."""
        live = self._release_store.live
        assert live is not None  # a source that finds none raises at the start
        return live

    def status(self) -> AgentStatus:
        """Return the release being served, and why a newer one was rejected."""
        release, rejection, deployments = self.release, self._release_store.rejection, self._deployments
        fault = self._source.fault or (self._providers and self._providers.fault)
        return AgentStatus(
            release=release.sequence,
            version=release.stable.version,
            canary_version=release.trial_arm.version if release.trial_arm else None,
            rejection=rejection.reason[:MAX_REASON_LENGTH] if rejection else None,
            rejected_release=rejection.release if rejection else None,
            source_fault=fault[:MAX_REASON_LENGTH] if fault else None,
            providers=None
            if deployments.endpoints is None
            else tuple(sorted(deployments.endpoints)[:MAX_NAMES]),
            unbound_models=deployments.unbound_models[:MAX_NAMES],
            ignored_params=tuple(name[:MAX_NAME_LENGTH] for name in deployments.ignored_params[:MAX_NAMES]),
            agent_version=AGENT_VERSION,
            features=FEATURES,
        )

    def close(self) -> None:
        """Stop following the source, and send the control plane the last report.

        The last report waits up to 2 s. `route` still answers from the last release afterwards.
        """
        for component in (
            self._source,
            self._release_store,
            self._gear_table,
            self._providers,
            self._executor,
            self._shadow,
            self._reporter,
            self._request_log,
            self._decision_log,
            self.ledger,
        ):
            if component:
                component.close()

    def enable_batch_sends(self) -> None:
        """Send the async requests of one loop iteration together, at its end, which takes less CPU.

        Call it before the first request, and only in a process whose event loop nothing blocks.
        """
        self._get_executor().async_transport.batch_sends = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_decision_log(self, path: str | Path) -> None:
        try:
            self._decision_log = DecisionLog(path)
        except StartupError as error:
            if self._release_store.checkpoint.release is None:
                raise
            log.error("%s; this worker runs without it", error)
        else:
            self.on_record.add(self._decision_log)

    def _get_executor(self) -> CallExecutor:
        if self._executor is None:
            raise GearplaneError(
                "this agent only decides: to make calls, pass providers= or set GEARPLANE_PROVIDERS"
            )
        return self._executor

    def _create_chat_call(
        self,
        body: RequestBody,
        arguments: FeatureArguments,
        deadline_ms: float | None,
        validate: Validator | None,
        streamed: bool,
    ) -> Call:
        return self._calls.create_call(CHAT.parse_request(body, streamed), arguments, deadline_ms, validate)

    def _get_required_providers(self) -> set[str]:
        arms = self._release_store.live.arms if self._release_store.live else ()
        return {provider for arm in arms for provider in arm.rules.get_used_providers()}

    def _set_endpoints(self, endpoints: EndpointsByProvider) -> None:
        self._deployments.endpoints = self._release_store.checkpoint.endpoints = endpoints
        self._release_store.set_bound_providers(endpoints.keys())

    def _handle_ack(self, ack: ReportAck) -> None:
        if isinstance(self._source, RemoteSource):
            self._source.handle_ack(ack)
        if self._shadow and ack.shadow:
            self._shadow.apply_grant(ack.shadow)

    def _handle_throttling(self, min_report_interval_s: float) -> None:
        if isinstance(self._source, RemoteSource):
            self._source.set_min_report_interval(min_report_interval_s)

    def _on_release_change(self) -> None:
        """Apply a change of release or of endpoints. It runs under the release store's lock."""
        if self._release_store.live:
            self._deployments.set_arms(self._release_store.live.arms)
            self._aggregator.set_release(self._release_store.live)
            if self._shadow:
                self._shadow.set_release(self._release_store.live)
                self._recorder.shadow_sampler = self._shadow.offer_call if self._shadow.run else None
        if self._reporter:
            self._reporter.request_report()


def _wire_file(
    env: Mapping[str, str],
    namespace: str,
    checkpoint: Checkpoint | None,
    path: str | os.PathLike[str],
    cache_dir: str | os.PathLike[str] | None = None,
) -> SourceParts:
    cache_dir = cache_dir or env.get("GEARPLANE_CACHE_DIR")
    directory = Path(cache_dir or settings.get_cache_directory(env))
    return wire_file(directory, namespace, checkpoint, Path(path), is_directory_chosen=bool(cache_dir))
