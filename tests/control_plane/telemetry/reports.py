"""Builds synthetic reports, for traffic that would take days to generate."""

import secrets
import time

import msgspec

from runtime_agent.protocol.batches import ReportBatch
from runtime_agent.protocol.reports import AgentReport, AgentStatus
from runtime_agent.protocol.stats import CallStats, SeriesKey, get_latency_step
from tests.support.synchronization import wait_until


def build_row(
    rule="questions",
    intent="faq",
    model="small",
    *,
    calls=1,
    age_s=0,
    gear="",
    canary=0,
    latency_ms=100,
    **counters,
):
    stats = CallStats(**{"requests": calls, "calls": calls, "attempts": calls} | counters)
    stats.latencies, stats.latency_ms = (
        {get_latency_step(latency_ms): stats.answered},
        latency_ms * stats.answered,
    )
    return time.time() - age_s, SeriesKey(rule, intent, model, gear, canary), stats


def build_report(*rows, instance=None, number=1, status=None, budgets=(), sent_at=None, **batch):
    sent_at = sent_at or time.time()
    return AgentReport(
        instance or secrets.token_hex(8),
        "shop",
        "host-1",
        1,
        status or AgentStatus(release=1, version=1),
        sent_at=sent_at,
        batches=(ReportBatch(number, batch.pop("sealed_at", sent_at), list(rows), **batch),),
        budgets=budgets,
    )


def send_report(api, report):
    return api.send_request("POST", "reports", body=msgspec.json.encode(report))


def store_rows(api, *rows, **batch):
    """Send `rows` in a report, and wait until insights includes them."""

    def get_request_count():
        return api.get("insights", period="1y", by="arm")["total"]["requests"]

    expected = get_request_count() + sum(stats.requests for _, _, stats in rows)
    assert send_report(api, build_report(*rows, **batch)).status == 200
    wait_until(lambda: get_request_count() == expected)
