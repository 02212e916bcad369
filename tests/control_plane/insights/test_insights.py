"""Insights through the API and the CLI, from reports with known values."""

import json
import time

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from control_plane.telemetry.rollups import DAY, HOUR
from runtime_agent.protocol.batches import SLOT_S
from runtime_agent.protocol.samples import RequestSample
from tests.control_plane.telemetry.reports import build_report, build_row, send_report, store_rows
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until


def get_advice(api, **query):
    return {(item["kind"], item["rule"]): item for item in api.get("insights/advice", **query)["advice"]}


def scrape_metrics(api):
    headers = {"Authorization": f"Bearer {api.token}"} if api.token else {}
    return urllib3.request("GET", f"{api.url}/metrics", headers=headers, redirect=False)


@pytest.fixture
def populated_api(api):
    api.publish(build_support_config())
    tokens = {"input_tokens": 9000.0, "output_tokens": 1000.0}
    store_rows(
        api,
        build_row(calls=80, cost=1.0, compared_cost=1.0, strongest_cost=20.0, age_s=2 * HOUR, **tokens),
        build_row(
            "reports", "report", "large", calls=10, failed=2, retries=4, attempts=20, faults={"server": 6}
        ),
        build_row("default", "refund", "medium", calls=6, latency_ms=2000, unpriced=6),
        build_row("default", "", "medium", calls=4, cancelled=1, unpriced=4),
        build_row(calls=50, age_s=30 * HOUR),
    )
    return api


def test_period_includes_totals_savings_and_releases(populated_api):
    result = populated_api.get("insights")
    total = result["total"]
    assert (total["requests"], total["retries"], total["cost"], total["unpriced_calls"]) == (100, 4, 1.0, 10)
    assert total["success_rate"] == 97 / 99
    assert (total["p50_ms"], total["p95_ms"]) == pytest.approx((100, 2000), rel=0.19)
    assert result["savings"] == {"cost": 1, "on_strongest_model": 20, "saved": 19, "share": 0.95}
    assert (result["period_before"]["requests"], result["unmatched"]["requests"]) == (50, 10)
    assert [release["action"] for release in result["releases"]] == ["publish"]
    assert [(item["kind"], item["models"]) for item in result["faults"]] == [("server", {"large": 6})]
    overall, questions, *_ = result["lines"]
    assert [count for count in overall["requests"] if count] == [80, 20]
    assert (questions["name"], sum(questions["tokens"]), len(result["times"])) == ("questions", 10_000, 24)


def test_rows_are_grouped_by_dimension_and_period(populated_api):
    def get_rows(**query):
        return [(item["name"], item["requests"]) for item in populated_api.get("insights", **query)["rows"]]

    assert get_rows(by="intent") == [("faq", 80), ("report", 10), ("refund", 6), ("", 4)]
    assert get_rows(by="unmatched") == [("refund", 6), ("", 4)]
    assert (
        get_rows(by="model", period="15m")
        == get_rows(by="model", period="1h")
        == [("large", 10), ("medium", 10)]
    )
    for period in ("7d", "30d", "1y"):
        assert get_rows(period=period, limit=1) == [("questions", 130)]
    assert populated_api.get("insights", by="unmatched")["rows"][0]["cost"] is None
    assert (
        "period"
        in populated_api.send_request("GET", "insights", fields={"period": "2h"}).json()["error"]["message"]
    )


def test_cli_output_matches_api(populated_api):
    output = populated_api.run_cli("insights").output
    assert "Requests  100, of which 10.0% matched no rule" in output
    assert "Saved     95.0% of the $20.00" in output
    assert ["default", "10", "10.0%", "100.0%"] in [line.split()[:4] for line in output.splitlines()]
    assert "unknown" in output
    assert "large 6" in populated_api.run_cli("insights", "--by", "fault").output
    assert (
        json.loads(populated_api.run_cli("insights", "--json", "--period", "7D").output)["total"]["requests"]
        == 150
    )


def test_views_handle_empty_namespace_and_reject_invalid_access(api):
    outputs = [api.run_cli("insights", view).output for view in ("traffic", "advice", "gears", "breakers")]
    assert [text.split()[:2] for text in outputs] == [
        ["No", "agent"],
        ["Nothing", "needs"],
        ["No", "gear"],
        ["No", "breaker"],
    ]
    agent = api.create_client("agent")
    for path in ("", "/advice", "/alternatives", "/gears", "/breakers"):
        assert agent.send_request("GET", f"insights{path}").status == 403
        assert api.send_request("GET", f"/namespaces/absent/insights{path}").status == 404


def test_fallback_advice_distinguishes_recurring_fallbacks_from_single_outage(api):
    api.publish(build_support_config())
    recurring_fallbacks = {
        "fallbacks": 11,
        "degraded": 11,
        "fallback_reasons": {"timeout": 3, "breaker_open": 8},
    }
    store_rows(
        api,
        *[build_row("reports", calls=100, age_s=hours * HOUR, **recurring_fallbacks) for hours in range(5)],
        *[build_row(calls=100, age_s=hours * HOUR) for hours in range(1, 5)],
        build_row(calls=100, fallbacks=50, degraded=50),
        build_row("default", calls=10, fallbacks=10, degraded=10),
        build_row("removed", calls=100, fallbacks=100, degraded=100),
    )
    result = get_advice(api)
    assert set(result) == {("degraded", "reports"), ("falling_back", "reports")}
    evidence = result["degraded", "reports"]
    assert (evidence["observed"], evidence["reference"], evidence["out_of"]) == (0.11, 0.1, 500)
    assert (
        "11.0% of 500 calls. Causes: breaker_open 40, timeout 15." in api.run_cli("insights", "advice").output
    )


def test_cost_is_compared_with_expected_cost_or_previous_period(api):
    config = build_support_config()
    config["routes"][0]["expected_cost"] = 0.01
    config["default"]["expected_cost"] = 0.01
    api.publish(config)
    store_rows(
        api,
        build_row(calls=200, cost=2.42),
        build_row(calls=200, cost=2.42, age_s=DAY + HOUR),
        build_row("default", calls=200, cost=2.4),
        build_row("default", calls=200, cost=50.0, age_s=DAY + HOUR),
        build_row("reports", calls=200, cost=7.0),
        build_row("reports", calls=400, cost=20.0, age_s=DAY + HOUR),
    )
    result = {
        key: (item["level"], item["observed"], item["reference"]) for key, item in get_advice(api).items()
    }
    assert result == {
        ("cost_off_expected", "questions"): ("warning", pytest.approx(0.0121), 0.01),
        ("cost_changed", "reports"): ("note", 0.035, 0.05),
    }


def test_advice_judges_a_changed_rule_on_its_calls_since_the_change(api):
    config = build_support_config("large")
    for route in (*config["routes"], config["default"]):
        route["expected_cost"] = 0.002
    api.publish(config)
    store_rows(api, *(build_row(rule, calls=200, cost=4.0) for rule in ("questions", "reports", "default")))
    assert {rule for _, rule in get_advice(api)} == {"questions", "reports", "default"}

    config["routes"][0] |= {"target": "small", "expected_cost": 0.001}
    api.publish(config, base=1)
    config["default"]["target"] = "large"
    api.publish(config, base=2, canary_percent=50, guard={"enabled": False})
    assert {rule for _, rule in get_advice(api)} == {"reports", "default"}
    api.post_release_action("rollback", reason="a test")
    assert {rule for _, rule in get_advice(api)} == {"reports"}

    time.sleep(SLOT_S - time.time() % SLOT_S)  # the slot of the change may have calls from before it
    store_rows(api, build_row(calls=60, cost=0.3))
    for period in ("15m", "24h", "1y"):
        evidence = get_advice(api, period=period)["cost_off_expected", "questions"]
        assert (evidence["observed"], evidence["out_of"]) == (0.005, 60)


def test_outage_is_judged_on_the_latest_calls_and_excludes_budget_downshifts(api):
    def store_degraded_calls(reason, age_s):
        store_rows(
            api, build_row(calls=20, fallbacks=20, degraded=20, fallback_reasons={reason: 20}, age_s=age_s)
        )
        return api.get("insights")["outage"]

    store_rows(api, build_row(calls=5000, age_s=5 * HOUR))
    assert store_degraded_calls("breaker_open", 3 * HOUR)["share"] == 1
    assert store_degraded_calls("budget", 0) is None


def test_rarely_matched_advice_requires_enough_traffic_and_time(api):
    config = build_support_config()
    api.publish(config)
    config["routes"].append({"name": "new", "match": {"intent": "new"}, "target": "medium"})
    api.publish(config, base=1)
    store_rows(api, build_row(calls=900), build_row("reports"))
    assert get_advice(api) == {}
    store_rows(api, build_row(calls=4099))
    assert [item["sentence"] for item in get_advice(api).values()] == [
        'The rule "reports" matched 1 of 5,000 requests.'
    ]


def test_alternatives_price_each_rule_on_other_models(api):
    api.publish(build_support_config())
    sample = RequestSample(intent="report", key="1", input_tokens=900, output_tokens=100, weight=50)
    send_report(api, build_report(samples={"reports": [sample]}))
    (rule,) = wait_until(lambda: api.get("insights/alternatives")["rules"])
    assert (rule["rule"], rule["requests"], rule["cost"]) == ("reports", 50, 1.0)
    assert "$1.00 on large  small $0.0500, medium $0.250" in api.run_cli("insights", "advice").output


def test_metrics_require_token_and_are_scoped_to_its_namespaces(populated_api, server):
    assert scrape_metrics(type(populated_api)(populated_api.url, None)).status == 401
    assert scrape_metrics(populated_api.create_client("agent")).status == 403
    text = scrape_metrics(
        populated_api.create_client("viewer", namespace=populated_api.namespace)
    ).data.decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert {sample.labels.pop("namespace") for sample in samples} == {populated_api.namespace}
    values = {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}
    assert values["gearplane_rule_requests_total", "questions"] == 130
    assert values["gearplane_model_faults_total", "large", "server"] == 6
    assert values["gearplane_rule_latency_seconds_bucket", "0.128", "default"] == 3
    assert values["gearplane_rule_latency_seconds_bucket", "2.048", "default"] == 9
    assert values["gearplane_live_version",] == 1
