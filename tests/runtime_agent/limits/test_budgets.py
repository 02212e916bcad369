import multiprocessing
from datetime import timedelta

import pytest

from runtime_agent import Unavailable
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.reports import FleetSpend
from runtime_agent.protocol.spend import DAY_S
from runtime_agent.routing import Arm, ArmRole
from runtime_agent.testing import Fail, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.support.forking import expect_fork_warning

STABLE_ARM = Arm(None, version=1, share=0.9)
SHORT_REQUEST = CHAT_REQUEST | {"max_tokens": 92}  # 100 tokens, including the input


def build_canary_arm(version=2):
    return Arm(None, version=version, role=ArmRole.CANARY, share=0.1)


def exhaust_budget(account, arm, per_day=100):
    """Spend in increments of 1 until a reservation is rejected, and return the total."""
    total_spend = 0
    while account.reserve_amount(arm, per_day, 1):
        account.settle_amount(arm, 1, 1)
        total_spend += 1
    return total_spend


@pytest.fixture
def account(tmp_path):
    return SpendLedger(tmp_path, "source", "default").get_account("rule")


def test_spend_triggers_downshift_then_blocks_paid_models(agent_factory, provider):
    agent = agent_factory(
        build_chain_config(route={"budget": {"per_day": 1}}, large={}, small={"cost_per_k": 0.5})
    )
    for model in ("large", "small"):
        provider.script(model, Say(output_tokens=92))
    assert [agent.complete(SHORT_REQUEST).model for _ in range(12)] == ["large"] * 8 + ["small"] * 4
    with pytest.raises(Unavailable, match="budget") as caught:
        agent.complete(SHORT_REQUEST)
    assert caught.value.retry_after == pytest.approx(agent.ledger.seconds_to_midnight, abs=60)


def test_exceeding_per_request_budget_is_not_retryable(agent_factory, provider):
    agent = agent_factory(build_chain_config(route={"budget": {"per_request": 0.1}}, only={}))
    assert agent.complete(SHORT_REQUEST).model == "only"
    for request in (CHAT_REQUEST, SHORT_REQUEST | {"n": 2}):
        with pytest.raises(Unavailable) as caught:
            agent.complete(request)
        assert not caught.value.retryable


def test_failed_attempt_releases_reservation(agent_factory, provider):
    agent = agent_factory(build_chain_config(route={"budget": {"per_day": 0.1}}, only={}))
    provider.script("only", *[Fail(503, headers={"retry-after-ms": "1"})] * 2, Say(output_tokens=92))
    assert (
        agent.complete(SHORT_REQUEST).cost == agent.ledger.get_account("cloud").get_spend(canary=False) == 0.1
    )


def test_route_uses_recorded_spend_and_reserves_nothing(agent_factory):
    agent = agent_factory(
        build_chain_config(route={"budget": {"per_day": 1}}, large={}, small={"cost_per_k": 0.5}),
        providers=None,
    )
    assert {agent.route(SHORT_REQUEST).model for _ in range(50)} == {"large"}
    agent.record(agent.route(SHORT_REQUEST), ok=True, latency_ms=5, input_tokens=400, output_tokens=400)
    assert agent.route(SHORT_REQUEST).chain == ("small", "large")
    agent.record(agent.route(SHORT_REQUEST), ok=True, latency_ms=5, input_tokens=400, output_tokens=0)
    with pytest.raises(Unavailable, match="budget"):
        agent.route(SHORT_REQUEST)


def test_canary_is_limited_to_its_share_and_total_stays_within_budget(account):
    assert (exhaust_budget(account, build_canary_arm()), exhaust_budget(account, STABLE_ARM)) == (10, 90)


def test_larger_canary_budget_does_not_reduce_stable_share(account):
    assert (
        exhaust_budget(account, build_canary_arm(), per_day=5000),
        exhaust_budget(account, STABLE_ARM),
    ) == (500, 90)


def test_late_canary_does_not_reduce_remaining_stable_budget(account):
    account.settle_amount(STABLE_ARM, 0, 95)
    assert exhaust_budget(account, STABLE_ARM) == 5
    assert exhaust_budget(account, build_canary_arm()) == 0


def test_new_canary_version_starts_with_zero_spend(account):
    assert [
        exhaust_budget(account, arm) for arm in (build_canary_arm(2), build_canary_arm(3), STABLE_ARM)
    ] == [10, 10, 80]


def test_fleet_total_only_increases_current_day_spend(tmp_path):
    ledger = SpendLedger(tmp_path, "source", "default")
    for day, total in [(ledger.today, 70), (ledger.today, 60), (ledger.today - timedelta(1), 99)]:
        ledger.merge_fleet_spend(day, "rule", FleetSpend(total))
    assert exhaust_budget(ledger.get_account("rule"), STABLE_ARM) == 30


def test_new_utc_day_resets_spend_and_deletes_old_files(tmp_path):
    now = [20_000 * DAY_S - 1]
    ledger = SpendLedger(tmp_path, "source", "default", lambda: now[0])
    for _ in range(4):
        assert exhaust_budget(ledger.get_account("rule"), STABLE_ARM) == 100
        now[0] += DAY_S
    assert len(list((tmp_path / "spend").glob("*.v2"))) == 2
    other_ledger = SpendLedger(tmp_path, "other", "default", lambda: now[0] - DAY_S)
    assert exhaust_budget(other_ledger.get_account("rule"), STABLE_ARM) == 100


def test_forked_workers_do_not_exceed_shared_budget(account, provider):
    """The `provider` fixture makes this process multi-threaded, like any process that embeds an agent."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    workers = [
        context.Process(target=lambda: results.put(exhaust_budget(account, STABLE_ARM, 20_000)))
        for _ in range(3)
    ]
    with expect_fork_warning():
        for worker in workers:
            worker.start()
    assert sum(results.get() for _ in workers) == account.get_spend(canary=False) == 20_000
    for worker in workers:
        worker.join()


def test_budget_is_enforced_without_usable_cache_directory(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert (
        exhaust_budget(SpendLedger(tmp_path / "file", "source", "default").get_account("rule"), STABLE_ARM)
        == 100
    )
    assert "GEARPLANE_CACHE_DIR" in caplog.text
