"""The timing of retries and fallbacks, with no I/O and a simulated clock."""

from pathlib import Path

import pytest

from runtime_agent import CallFailed
from runtime_agent.calls.call import Call, PlannedAttempt
from runtime_agent.calls.chain import ModelChain
from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.calls.hooks import Hooks
from runtime_agent.calls.recorder import CallRecorder
from runtime_agent.errors import AttemptFault
from runtime_agent.formats.chat import CHAT
from runtime_agent.formats.openai_errors import classify_response
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.providers.endpoint import Endpoint
from runtime_agent.routing import Arm, decide_route, extract_features
from runtime_agent.rules import validate_config
from runtime_agent.telemetry.aggregator import Aggregator
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config


def simulate_failures(fault, deadline_ms=None, **models):
    """Fail every attempt with `fault`. Returns the (model, timeout) pairs and the delays between them."""
    now, steps = [0.0], []
    registry, arm = DeploymentRegistry(Hooks()), Arm(validate_config(build_chain_config(**models)).rules)
    registry.endpoints = {"cloud": Endpoint()}
    request, decision = (
        CHAT.parse_request(CHAT_REQUEST, False),
        decide_route(arm, extract_features({}, CHAT_REQUEST)),
    )
    chain = ModelChain(registry, SpendLedger(Path(), "", ""), decision, request)
    recorder = CallRecorder(Aggregator(reporting=False), Hooks())
    call = Call(request, chain, recorder, lambda: now[0], deadline_ms)
    while (step := call.plan_attempt()) is not None:
        if isinstance(step, PlannedAttempt):
            name = next(name for name in models if f'"{name}"'.encode() in step.request.content)
            steps.append((name, step.timeout_s))
            now[0] += step.timeout_s if fault.kind == "timeout" else 0
            call.record_fault(fault)
        else:
            steps.append(step)
            now[0] += step
    with pytest.raises(CallFailed):
        call.handle_exhaustion()
    return steps


def build_throttle_fault(seconds):
    return classify_response(429, {"retry-after": str(seconds)}, b"")


def test_retries_back_off_with_jitter_and_fallback_has_no_delay():
    steps = simulate_failures(
        AttemptFault("server"), a={"max_retries": 4, "timeout_ms": 1000}, b={"max_retries": 0}
    )
    assert steps[:-1:2] == [("a", 1)] * 5
    assert steps[-1] == ("b", 300)
    for delay_s, max_delay_s in zip(steps[1:-1:2], [0.2, 0.8, 2, 2], strict=True):
        assert 0.75 * max_delay_s <= delay_s < max_delay_s


def test_attempt_gets_half_of_remaining_deadline_unless_model_is_last():
    assert simulate_failures(AttemptFault("timeout"), 4000, a={}, b={}, c={}) == [
        ("a", 2),
        ("b", 1),
        ("c", 1),
    ]


def test_retry_after_is_honoured_up_to_two_seconds_or_ten_for_last_model():
    one_retry = {"max_retries": 1, "timeout_ms": 1000}
    assert simulate_failures(build_throttle_fault(2), a=one_retry, b=one_retry) == [
        ("a", 1),
        2,
        ("a", 1),
        ("b", 1),
        2,
        ("b", 1),
    ]
    assert simulate_failures(build_throttle_fault(10), a=one_retry, b=one_retry) == [
        ("a", 1),
        ("b", 1),
        10,
        ("b", 1),
    ]
    assert simulate_failures(build_throttle_fault(10.5), a=one_retry, b=one_retry) == [("a", 1), ("b", 1)]
    assert simulate_failures(build_throttle_fault(2), 1900, a=one_retry) == [("a", 1)]


def test_x_should_retry_overrides_status():
    fault = classify_response(400, {"x-should-retry": "true", "retry-after": "1"}, b"")
    assert simulate_failures(fault, a={"max_retries": 1, "timeout_ms": 1000}) == [("a", 1), 1, ("a", 1)]
