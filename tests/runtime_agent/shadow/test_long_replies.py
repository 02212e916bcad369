"""The spending cap, with a draft that uses far more output tokens than stable."""

from runtime_agent.testing import Say
from tests.runtime_agent.shadow.test_shadow_runs import build_request, setup  # noqa: F401  a shared fixture
from tests.support.synchronization import wait_until


def test_spending_cap_holds_with_a_reasoning_draft(setup):  # noqa: F811
    setup.provider.script("medium", Say("Yes"))
    setup.provider.script("small", Say("Yes", input_tokens=0, output_tokens=500_000, delay_s=1))  # $0.50
    setup.publish_shadow(cap=3)
    agent = setup.start_agent()
    agent.complete(build_request())
    wait_until(lambda: setup.get_outcomes() == (0, 1, 0))
    for _ in range(12):
        agent.complete(build_request())
    wait_until(lambda: setup.get_outcomes()[1] + sum(setup.get_skips().values()) == 13, timeout_s=60)
    assert 1 < setup.provider.calls["small"] <= 6
