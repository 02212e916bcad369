"""Reports and polls back off while the server fails, and resume without loss when it recovers."""

import time
from contextlib import contextmanager

import pytest
from werkzeug.wrappers import Request, Response

from runtime_agent import Agent
from runtime_agent.protocol.poll_schedule import PollScheduler
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.report_schedule import ReportScheduler
from runtime_agent.protocol.reports import ReportAck
from runtime_agent.routing import Arm
from runtime_agent.rules import validate_config
from tests.support.configs import build_support_config
from tests.support.proxy import TcpProxy
from tests.support.synchronization import wait_until
from tests.support.wsgi import serve_wsgi_app

RELEASE = CompiledRelease(1, "publish", 1, Arm(validate_config(build_support_config())))


def draw_poll_delays(scheduler):
    delays = []
    for _ in range(300):
        scheduler.postpone_poll()
        delays.append(scheduler.get_delay_s())
    return min(delays), max(delays)


def test_report_backoff_is_jittered_and_bounded_and_ends_with_an_acknowledgement():
    scheduler = ReportScheduler()
    for max_delay_s in (5, 5, 8, 16, 30, 30):
        scheduler.record_failure()
        delays = sorted(scheduler.schedule_next_report(RELEASE, {}, None) for _ in range(300))
        assert max_delay_s / 2 <= delays[0] < 0.9 * max_delay_s < delays[-1] <= max_delay_s
    assert scheduler.schedule_next_report(RELEASE, {}, ReportAck()) <= 5
    assert scheduler.expedite_report() <= 0


def test_failure_does_not_shorten_the_report_interval_of_a_large_fleet():
    scheduler = ReportScheduler()
    scheduler.schedule_next_report(RELEASE, {}, ReportAck(least_interval_s=60))
    scheduler.record_failure()
    assert scheduler.schedule_next_report(RELEASE, {}, None) >= 30


@pytest.mark.parametrize(
    ("min_report_interval_s", "expected_range_s"),
    [(None, (4, 8)), (0.1, (1.6, 3.2)), (2, (6, 12)), (60, (16, 20))],
)
def test_poll_backoff_is_bounded_by_fleet_size(min_report_interval_s, expected_range_s):
    scheduler = PollScheduler(clock=lambda: 0)
    if min_report_interval_s:
        scheduler.set_min_report_interval(min_report_interval_s)
    for _ in range(2000):
        scheduler.record_failure()
    assert draw_poll_delays(scheduler) == pytest.approx(expected_range_s, rel=0.1)


def test_poll_backoff_is_halved_by_a_success_and_ended_by_an_acknowledgement():
    scheduler = PollScheduler(clock=lambda: 0)
    for _ in range(5):
        scheduler.record_failure()
    scheduler.record_success()
    assert draw_poll_delays(scheduler) == pytest.approx((2, 4), rel=0.1)
    scheduler.record_ack()
    assert draw_poll_delays(scheduler) == pytest.approx((0.64, 0.8), rel=0.1)


@contextmanager
def serve_with_disconnects(server, api, should_fail):
    def check_request(data):
        method = data.partition(b" ")[0]
        return method in (b"GET", b"POST") and should_fail(method.decode())

    with TcpProxy(server.url, check_request) as proxy:
        yield proxy.url


@contextmanager
def serve_with_503s(server, api, should_fail):
    @Request.application
    def forward_request(request):
        if should_fail(request.method):
            return Response(status=503)
        path = request.path.removeprefix("/api/v1")
        response = api.send_request(request.method, path, body=request.get_data())
        return Response(response.data, response.status)

    with serve_wsgi_app(forward_request) as url:
        yield url


@pytest.mark.parametrize("serve_proxy", [serve_with_disconnects, serve_with_503s])
def test_agent_backs_off_and_then_delivers_its_counts_and_a_rollback(server, api, tmp_path, serve_proxy):
    failing_methods, failure_times = {"POST"}, {"GET": [], "POST": []}

    def should_fail(method):
        if is_failure := method in failing_methods:
            failure_times[method].append(time.monotonic())
        return is_failure

    api.publish(build_support_config())
    with serve_proxy(server, api, should_fail) as url:
        env = {
            "GEARPLANE_URL": url,
            "GEARPLANE_TOKEN": server.read_env("agent")["GEARPLANE_TOKEN"],
            "GEARPLANE_CACHE_DIR": str(tmp_path),
        }
        with Agent.from_env(env, namespace=api.namespace) as agent:
            agent.route(intent="faq")
            wait_until(lambda: failure_times["POST"])
            api.publish(build_support_config("large"), base=1)  # would otherwise be reported at once
            wait_until(lambda: agent.status().version == 2)
            failing_methods.add("GET")
            agent.route(intent="faq")
            wait_until(lambda: len(failure_times["GET"]) >= 3 and len(failure_times["POST"]) >= 2)
            api.post_release_action("rollback")
            failed_at = failure_times["GET"][2]
            failing_methods.remove("GET")
            wait_until(lambda: agent.status().version == 1)
            # Lower bounds only, which a slow machine cannot violate.
            assert time.monotonic() - failed_at >= 1.6
            assert failure_times["POST"][1] - failure_times["POST"][0] >= 2
            failing_methods.clear()
            wait_until(lambda: api.get("insights")["total"]["requests"] == 2, timeout_s=60)
