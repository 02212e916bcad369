"""Every account of spend gives the same figure, under faults, cancellations and restarts.

The seed fixes each call and the sequence of faults. Calls are concurrent, so their pairing varies, and the
property must hold for every pairing.
"""

import json
import random
import subprocess
import sys
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from runtime_agent import Agent
from tests.control_plane.insights.test_insights import scrape_metrics
from tests.control_plane.telemetry.reports import build_report, send_report
from tests.support.proxy import TcpProxy
from tests.support.synchronization import wait_until

# Input, cached and output prices of 1,000 tokens.
PRICES = {"a": (0.002, 0.0002, 0.01), "b": (0.0007, 0.0001, 0.003), "c": (0.0001, 0.0001, 0.0004)}
BUDGETED_RULES = ("questions", "default")


def build_config(escape_message):
    common = {"provider": "cloud", "timeout_ms": 150, "max_retries": 1}
    price_names = ("input_cost_per_k", "cached_input_cost_per_k", "output_cost_per_k")
    models = {name: common | dict(zip(price_names, prices, strict=True)) for name, prices in PRICES.items()}
    budget = {"budget": {"per_day": 1000}}
    return {
        "models": models | {"unpriced": common},
        "routes": [
            {
                "name": "questions",
                "match": {"intent": "faq"},
                "target": "a",
                "fallback": ["b", "c"],
                **budget,
            },
            {
                "name": "reports",
                "match": {"intent": "report"},
                "target": "b",
                "fallback": ["unpriced", "a"],  # a route with an unpriced model cannot have a budget
            },
        ],
        "default": {"target": "c", "template": "Try again later.", **budget},
        "escape_message": escape_message,
    }


def compute_cost(attempt):
    input_price, cached_price, output_price = PRICES[attempt["model"]]
    return (
        (attempt["input_tokens"] - attempt["cached_tokens"]) * input_price
        + attempt["cached_tokens"] * cached_price
        + attempt["output_tokens"] * output_price
    ) / 1000


def sum_by_model(texts, metric_name):
    totals = Counter()
    for text in texts:
        for family in text_string_to_metric_families(text):
            for sample in family.samples if family.name == metric_name else ():
                totals[sample.labels["model"]] += sample.value
    return dict(+totals)


@pytest.mark.parametrize("seed", range(3))
def test_all_accounts_of_spend_agree(server, api, tmp_path, seed):
    api.publish(build_config("Stable."))
    api.publish(build_config("Canary."), base=1, canary_percent=30, guard={"enabled": False})
    generator, drop_rate, results = random.Random(seed), 0.4, []
    with TcpProxy(server.url, lambda data: generator.random() < drop_rate) as proxy:
        env = server.read_env("agent") | {
            "GEARPLANE_URL": proxy.url,
            "GEARPLANE_NAMESPACE": api.namespace,
            "GEARPLANE_CACHE_DIR": str(tmp_path),
        }
        for index, ending in enumerate(generator.sample(["exit", "SIGTERM", "SIGKILL"], 3)):
            command = [sys.executable, "-m", "tests.system.spend_workload", f"{seed}/{index}", ending]
            results.append(
                json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=False).stdout)
            )
        drop_rate = 0
        with Agent.from_env(env) as agent:
            wait_until(lambda: not list(tmp_path.rglob("*.journal")))
            budget_spend = sum(
                agent.ledger.get_account(rule).get_spend(canary)
                for rule in BUDGETED_RULES
                for canary in (False, True)
            )

    records = [record for result in results for record in result["records"]]
    attempts = [attempt for record in records for attempt in record["attempts"]]
    assert {"answered", "failed", "cancelled"} <= {record["outcome"] for record in records}
    assert any(attempt["fault"] and attempt["cost"] for attempt in attempts)

    costs, tokens = Counter(), Counter()
    for attempt in attempts:
        tokens[attempt["model"]] += (
            attempt["input_tokens"] + attempt["cached_tokens"] + attempt["output_tokens"]
        )
        if attempt["model"] in PRICES:
            assert attempt["cost"] == pytest.approx(compute_cost(attempt))
            costs[attempt["model"]] += attempt["cost"]
    assert costs.total() < 100, "a claim of billions of tokens was believed"
    for record in records:
        attempt_costs = [attempt["cost"] for attempt in record["attempts"]]
        assert record["cost"] == (None if None in attempt_costs else pytest.approx(sum(attempt_costs)))
    record_costs = {record["id"]: record["cost"] for record in records}
    assert all(result["reply_costs"].items() <= record_costs.items() for result in results)

    wait_until(lambda: api.get("insights")["total"]["calls"] >= len(records))
    insights = api.get("insights", by="model")
    assert insights["total"]["calls"] == len(records)
    fleet_spend = send_report(api, build_report(budgets=BUDGETED_RULES)).json()["spend"].values()
    budgeted_cost = sum(record["cost"] for record in records if record["rule"] in BUDGETED_RULES)
    assert budget_spend == pytest.approx(budgeted_cost)
    assert sum(spend.get("stable", 0) + spend.get("canaries", 0) for spend in fleet_spend) == pytest.approx(
        budgeted_cost
    )
    assert insights["total"]["cost"] == pytest.approx(costs.total())

    assert {row["name"]: row["cost"] for row in insights["rows"] if row["cost"]} == pytest.approx(dict(costs))
    server_metrics = scrape_metrics(api.create_client("viewer", namespace=api.namespace)).data.decode()
    for prefix, texts in (
        ("gearplane", [result["metrics"] for result in results]),
        ("gearplane_model", [server_metrics]),
    ):
        assert sum_by_model(texts, f"{prefix}_cost") == pytest.approx(dict(costs))
        assert sum_by_model(texts, f"{prefix}_tokens") == +tokens
