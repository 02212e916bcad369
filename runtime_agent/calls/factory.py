"""Routes a request by the live release, and creates its call."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from runtime_agent.calls.call import Call, Validator
from runtime_agent.calls.chain import ModelChain
from runtime_agent.calls.context import NO_CONTEXT, CallContext, find_trace_id
from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.calls.recorder import CallRecorder
from runtime_agent.errors import RequestRefused
from runtime_agent.formats.base import Request
from runtime_agent.formats.embeddings import EMBEDDINGS
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.routing import Decision, Features, decide_route, extract_features
from runtime_agent.routing.embeddings import decide_embedding_route
from runtime_agent.routing.features import parse_task_id
from runtime_agent.routing.gears import GearStateCache


class CallFactory:
    """Joins routing to the call path, for every format and calling style."""

    def __init__(
        self,
        get_release: Callable[[], CompiledRelease],
        gear_states: GearStateCache,
        registry: DeploymentRegistry,
        ledger: SpendLedger,
        recorder: CallRecorder,
        clock: Callable[[], float],
    ) -> None:
        self.get_release = get_release
        self.registry = registry
        self._gear_states = gear_states
        self.ledger = ledger
        self._recorder = recorder
        self.clock = clock

    def join_trace(self, features: Features, context: CallContext = NO_CONTEXT) -> CallContext:
        """Default the task id of `features` to the caller's trace id, and return the joined context."""
        tracer, trace_id = self._recorder.tracer, None
        if tracer:
            parent, trace_id = tracer.get_parent(context.headers)
            if parent is not None:
                context = msgspec.structs.replace(context, trace_context=parent)
        if not features.task_id:
            features.task_id = trace_id or (context.headers and find_trace_id(context.headers)) or None
        return context

    def decide_route(
        self, features: Features, request: Mapping[str, Any] | None, context: CallContext = NO_CONTEXT
    ) -> Decision:
        """Route a request, and count it if its route refuses it."""
        arm = self.get_release().select_arm(features.sticky_key)
        try:
            return decide_route(arm, features, request, self._gear_states)
        except RequestRefused:
            route = arm.rules.routes[arm.rules.index.find_first_match(features)]
            first_choice = next(iter(route.chains))
            self._recorder.record_rejection(
                Decision((first_choice,), first_choice, None, None, None, features, route, arm),
                "refused",
                context,
            )
            raise

    def create_call(
        self,
        request: Request,
        arguments: Mapping[str, Any],
        deadline_ms: float | None = None,
        validate: Validator | None = None,
        context: CallContext = NO_CONTEXT,
    ) -> Call:
        """Return the call for a conversation request, with the features in `arguments`."""
        features = _extract_features(request, arguments)
        context = self.join_trace(features, context)
        decision = self.decide_route(features, request.get_routing_view(), context)
        if request.state_provider:
            decision = _add_state_holders(decision, request.state_provider)
        chain = ModelChain(self.registry, self.ledger, decision, request)
        return Call(request, chain, self._recorder, self.clock, deadline_ms, validate, context)

    def create_embedding_call(
        self,
        body: Mapping[str, Any],
        deadline_ms: float | None,
        context: CallContext = NO_CONTEXT,
        task_id: object = None,
    ) -> Call:
        """Return the call for an embeddings request."""
        request = EMBEDDINGS.parse_request(body)
        decision = decide_embedding_route(self.get_release().stable, body["model"], request.input_tokens)
        decision.features.task_id = parse_task_id(task_id)
        context = self.join_trace(decision.features, context)
        chain = ModelChain(self.registry, self.ledger, decision, request)
        return Call(request, chain, self._recorder, self.clock, deadline_ms, None, context)

    def preview_chain(self, request: Request, arguments: Mapping[str, Any]) -> ModelChain:
        """Return the chain that `request` would get. Gear state and counters do not change."""
        features = _extract_features(request, arguments)
        decision = decide_route(
            self.get_release().select_arm(features.sticky_key), features, request.get_routing_view()
        )
        return ModelChain(self.registry, self.ledger, decision, request)


def _add_state_holders(decision: Decision, provider: str) -> Decision:
    """Extend a chain that has no model of `provider`, as after a gear change, with the route's that are."""
    models = decision.arm.rules.models
    if any(models[name].provider == provider for name in decision.chain):
        return decision
    names = [
        name
        for name in decision.route.model_names
        if models[name].provider == provider and decision.get_exclusion_reason(name) is None
    ]
    return msgspec.structs.replace(decision, chain=(*decision.chain, *names))


def _extract_features(request: Request, arguments: Mapping[str, Any]) -> Features:
    features = extract_features(arguments, request.get_routing_view())
    if request.stored_tokens:
        features.est_input_tokens = (features.est_input_tokens or 0) + request.stored_tokens
    request.input_tokens = round(features.est_input_tokens or 0)
    return features
