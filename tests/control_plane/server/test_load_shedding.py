import pytest
from werkzeug.test import Client
from werkzeug.wrappers import Request, Response

from control_plane.server.backpressure import (
    MAX_PROTECTED_POLLS,
    MAX_QUEUED_FOR_LOW_PRIORITY,
    MAX_QUEUED_REQUESTS,
    shed_reports,
)
from control_plane.server.poll_cache import FRESH_S, cache_polls
from runtime_agent import Agent
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.report_schedule import ReportScheduler
from runtime_agent.protocol.reports import ReportAck
from runtime_agent.routing import Arm
from runtime_agent.rules import validate_config
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.wsgi import serve_wsgi_app


@pytest.mark.parametrize(
    ("queue_length", "path", "status"),
    [
        (MAX_QUEUED_REQUESTS, "reports", 200),
        (MAX_QUEUED_REQUESTS + 1, "reports", 429),
        (MAX_QUEUED_REQUESTS + 1, "reports?last", 200),
        (MAX_QUEUED_REQUESTS + 1, "rollback", 200),
        (MAX_QUEUED_FOR_LOW_PRIORITY, "requests", 200),
        (MAX_QUEUED_FOR_LOW_PRIORITY + 1, "requests", 429),
        (MAX_QUEUED_FOR_LOW_PRIORITY + 1, "reports", 200),
    ],
)
def test_full_queue_rejects_only_retryable_reports(queue_length, path, status):
    response = Client(shed_reports(Response(), lambda: queue_length)).post(
        f"/api/v1/namespaces/default/{path}"
    )
    assert response.status_code == status
    assert ("Retry-After" in response.headers) == (status == 429)


@pytest.mark.parametrize(
    ("queue_length", "document", "status"),
    [
        (MAX_QUEUED_FOR_LOW_PRIORITY, "release?poll", 200),
        (MAX_QUEUED_FOR_LOW_PRIORITY + 1, "release?poll", 429),
        (MAX_QUEUED_REQUESTS + 1, "release", 200),
        (MAX_QUEUED_REQUESTS + 1, "keys?poll", 200),
    ],
)
def test_queue_rejects_only_concurrent_polls_for_the_release(queue_length, document, status):
    path = "/api/v1/namespaces/default/documents/"

    @Request.application
    def respond(request):
        depth = int(request.headers["depth"])
        if depth < MAX_PROTECTED_POLLS:
            return Response(client.get(f"{path}release?poll", headers={"depth": depth + 1}).text)
        if depth == MAX_PROTECTED_POLLS:
            return Response(str(client.get(path + document, headers={"depth": depth + 1}).status_code))
        return Response()

    client = Client(shed_reports(respond, lambda: queue_length))
    assert client.get(f"{path}release?poll", headers={"depth": 1}).text == str(status)


def test_identical_polls_share_a_recent_response():
    now, statuses, path = 0.0, [], "/api/v1/namespaces/default/documents/release"

    @Request.application
    def respond(request):
        return Response(f"at {now}", statuses.pop(0))

    def send_poll(query="?poll", token="a", known='"1"'):
        response = client.get(path + query, headers={"Authorization": token, "If-None-Match": known})
        return response.status_code, response.text

    client = Client(cache_polls(respond, lambda: now))
    statuses += [200, 401, 304, 200, 401, 401]
    assert send_poll() == (200, "at 0.0")
    now = FRESH_S / 2
    assert send_poll() == (200, "at 0.0")
    assert (send_poll(token="b")[0], send_poll(known='"2"')[0]) == (401, 304)
    assert send_poll(query="") == (200, f"at {now}")
    now = 2 * FRESH_S
    assert (send_poll()[0], send_poll()[0], statuses) == (401, 401, [])


def test_http_agent_gets_a_release_while_its_polls_are_shed(server, api, tmp_path, caplog):
    shed_polls = []

    @Request.application
    def forward_request(request):
        path = request.path.removeprefix("/api/v1")
        return Response(api.send_request(request.method, path, body=request.get_data()).data)

    def record_polls(environ, start_response):
        if environ["QUERY_STRING"] != "poll":
            return forward_request(environ, start_response)
        shed_polls.append(environ["PATH_INFO"])
        return Response(status=429)(environ, start_response)

    api.publish(build_support_config())
    with serve_wsgi_app(record_polls) as url:
        env = {"GEARPLANE_URL": url, "GEARPLANE_TOKEN": api.token, "GEARPLANE_CACHE_DIR": str(tmp_path)}
        with Agent.from_env(env, namespace=api.namespace) as agent:
            wait_until(lambda: shed_polls)
            api.publish(build_support_config("large"))
            wait_until(lambda: agent.release.stable.version == 2)
    assert "429" not in caplog.text


def test_throttling_doubles_the_report_interval_until_an_acknowledgement():
    scheduler = ReportScheduler()
    assert [scheduler.record_throttling() for _ in range(7)] == [2, 4, 8, 16, 32, 60, 60]
    release = CompiledRelease(1, "publish", 1, Arm(validate_config(build_support_config())))
    assert 30 <= scheduler.schedule_next_report(release, {}, None) <= 60
    assert 4 <= scheduler.schedule_next_report(release, {}, ReportAck()) <= 5


def test_throttled_agent_retains_counts_and_logs_no_error(server, api, tmp_path, caplog):
    queue_checks, is_overloaded = [], True

    @Request.application
    def forward_report(request):
        return Response(api.send_request("POST", "reports", body=request.get_data()).data)

    def get_queue_length():
        queue_checks.append(is_overloaded)
        return is_overloaded * (MAX_QUEUED_REQUESTS + 1)

    api.publish(build_support_config())
    with serve_wsgi_app(shed_reports(forward_report, get_queue_length)) as url:
        env = server.read_env("agent") | {"GEARPLANE_URL": url, "GEARPLANE_CACHE_DIR": str(tmp_path)}
        with Agent.from_env(env, namespace=api.namespace) as agent:
            for model in ("medium", "large"):
                agent.route(intent="faq")
                check_count = len(queue_checks)
                api.publish(build_support_config(model))
                wait_until(lambda check_count=check_count: len(queue_checks) > check_count)
            assert api.get("fleet")["reporting"] == 0
            is_overloaded = False
            api.publish(build_support_config())
            wait_until(lambda: api.get("insights")["total"]["requests"] == 2)
    assert "429" not in caplog.text
