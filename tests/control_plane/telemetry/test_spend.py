"""Spend reports, and the usage that gateways share."""

import csv
import time
from datetime import UTC, datetime

import msgspec

from control_plane.telemetry.month_spend import MAX_LABEL_NAMES, MAX_NAMES
from runtime_agent.protocol import spend
from runtime_agent.protocol.batches import PendingCounts
from runtime_agent.protocol.refusals import RefusalKey, RefusalStats
from runtime_agent.protocol.spend import DAY_S, SpendKey, SpendStats, UsageReport
from tests.control_plane.telemetry.reports import build_report, build_row, send_report, store_rows
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until


def build_spend(dimension, name, cost, age_s=0):
    return SpendKey(int((time.time() - age_s) // DAY_S), dimension, name), SpendStats(1, cost=cost)


def get_costs(api, **query):
    return {row["name"]: row["cost"] for row in api.get("spend", **query)["rows"]}


def test_months_are_separate_and_traffic_without_key_is_included(api):
    age_s = 70 * DAY_S
    rows = build_row(calls=3, cost=7, unpriced=1), build_row(calls=2, cost=4, age_s=age_s)
    store_rows(api, *rows, spend=[build_spend("key", "a", 5), build_spend("key", "b", 1, age_s)])
    assert get_costs(api) == {"a": 5, None: 2}
    assert get_costs(api, by="model") == {"small": 7}
    assert get_costs(api, month=f"{datetime.fromtimestamp(time.time() - age_s, UTC):%Y-%m}") == {
        "b": 1,
        None: 3,
    }
    result = api.run_cli("spend")
    assert result.stdout.splitlines()[2].split() == ["(no", "key)", "2", "0", "0", "$2.00"]
    assert "no price: 1" in result.stderr
    assert "2027-01" in api.run_cli("spend", "--month", "January").stderr
    assert "label:NAME" in api.run_cli("spend", "--by", "user").stderr


def test_csv_keeps_text_as_text(api):
    cells = {"=1+1": "'=1+1", " @a": "' @a", "a;-b": "a;'-b", '团队,"x"': '团队,"x"', "\x1b[0m": "\ufffd[0m"}
    store_rows(
        api, build_row(calls=5, cost=1e-4), spend=[build_spend("label:app", name, 2e-5) for name in cells]
    )
    content = api.run_cli("spend", "--by", "label:app", "--csv").stdout_bytes
    assert content == api.send_request("GET", "spend.csv", fields={"by": "label:app"}).data
    rows = list(csv.DictReader(content.decode("utf-8-sig").splitlines()))
    assert {row["label:app"] for row in rows} == set(cells.values())
    assert {(row["cost"], row["currency"]) for row in rows} == {("0.00002", "USD")}


def test_only_labels_of_config_leave_the_service(server, api):
    routes = [{"name": "paid", "match": {"labels": {"plan": "pro"}}, "target": "small"}]
    api.publish(build_support_config(routes=routes))
    with server.create_agent(api.namespace) as agent:
        for plan in ("pro", "ada@example.com"):
            decision = agent.route(labels={"plan": plan, "user": "ada"})
            agent.record(decision, ok=True, latency_ms=1, input_tokens=1000, output_tokens=0)
    wait_until(lambda: get_costs(api, by="label:plan") == {"pro": 0.001, "(other)": 0.005})
    assert api.get("spend")["labels"] == ["plan"]


def test_acknowledgement_pages_through_changed_usage_only(api):
    def fetch_update(revision):
        report = msgspec.structs.replace(build_report(), usage=UsageReport("machine", revision))
        return send_report(api, report).json()["usage"]

    report = build_report(spend=[build_spend("key", f"k{index}", 1) for index in range(1500)])
    assert [send_report(api, report).status for _ in range(2)] == [200, 200]
    first = fetch_update(0)
    second = fetch_update(first["revision"])
    assert (len(first["rows"]), len(second["rows"])) == (1000, 500)
    send_report(api, build_report(spend=[build_spend("key", "k7", 2)]))
    assert fetch_update(second["revision"])["rows"] == [[["key", "k7"], 3, 3, 0]]


def test_names_past_the_monthly_limits_lose_no_amount(api):
    for start in range(0, MAX_NAMES, 10_000):
        rows = [build_spend("key", f"k{index}", 1) for index in range(start, start + 10_000)]
        store_rows(api, build_row(calls=len(rows), cost=len(rows)), spend=rows)
    keys = [build_spend("key", name, 2) for name in ("k0", "late-1", "late-2")]
    labels = [build_spend(f"label:l{index}", "value", 2) for index in range(MAX_LABEL_NAMES + 5)]
    store_rows(api, build_row(calls=3, cost=6), spend=keys + labels)
    costs = get_costs(api)
    assert (len(costs), costs["k0"], costs["(other)"]) == (MAX_NAMES + 1, 3, 4)
    report = api.get("spend", by=f"label:l{MAX_LABEL_NAMES}")
    assert len(report["labels"]) == MAX_LABEL_NAMES
    assert [(row["name"], row["cost"]) for row in report["rows"]] == [(None, MAX_NAMES + 6)]


def test_refusals_count_once_and_only_on_their_day(api):
    api.post("keys", name="bot")
    refusals = [
        (RefusalKey("bot", reason), RefusalStats(3, time.time() - age_s))
        for reason, age_s in (("from_a_newer_gateway", 0), ("rpm", DAY_S))
    ]
    repeated_report = build_report(refusals=refusals)
    for report in (repeated_report, repeated_report, build_report(refusals=refusals)):
        assert send_report(api, report).status == 200
    (refusal,) = api.get("keys/bot")["refusals"]
    assert (refusal["reason"], refusal["count"]) == ("from_a_newer_gateway", 6)


def test_backlog_is_bounded_and_loses_no_amount():
    backlog, count = PendingCounts(), spend.MAX_LABEL_ROWS + 500
    backlog.merge_counts(
        PendingCounts(spend=dict(build_spend("label:a", str(index), 1) for index in range(count)))
    )
    assert len(backlog.spend) == spend.MAX_LABEL_ROWS + 1
    assert sum(stats.cost for stats in backlog.spend.values()) == count
