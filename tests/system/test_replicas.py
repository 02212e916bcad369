"""Two replicas that coordinate only through a shared PostgreSQL and etcd."""

import operator
import secrets
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial

import pytest
import sqlalchemy as sa

from control_plane.db.engine import Database, get_utc_now
from control_plane.server.lifecycle import run_server
from control_plane.services import ControlPlane
from control_plane.telemetry.fleet import Instance
from control_plane.telemetry.pipeline import TelemetryPipeline
from runtime_agent import GearplaneError
from tests.control_plane.telemetry.reports import build_report, build_row, send_report
from tests.support import postgres
from tests.support.browser import PASSWORD
from tests.support.configs import build_support_config
from tests.support.ports import find_free_port
from tests.support.server import ApiTestClient, ServeProcess
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient, WebhookReceiver, invite_user
from tests.support.traffic import generate_steady_traffic

SHARED_TOKEN = "gp_" + "5" * 48


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, shared_etcd):
    """Two servers, started concurrently on an empty database."""
    options = {
        "database": postgres.get_shared_server().create_database(),
        "env": {"GEARPLANE_AGENT_TOKEN": SHARED_TOKEN},
    }
    servers = [
        ServeProcess(tmp_path_factory.mktemp("replica"), "--etcd", shared_etcd.url, **options)
        for _ in range(2)
    ]
    with ExitStack() as stack:
        for replica in servers:
            stack.push(replica.launch())
        yield [replica.wait_until_ready() for replica in servers]


@pytest.fixture
def apis(replicas):
    """One client per replica in a new namespace, each using the token that the other replica created."""
    name = f"test-{secrets.token_hex(4)}"
    first, second = replicas
    first.api.post("/namespaces", name=name)
    first, second = (
        ApiTestClient(first.url, second.api.token, name),
        ApiTestClient(second.url, first.api.token, name),
    )
    first.publish(build_support_config())
    return first, second


def run_concurrently(call, arguments):
    barrier = threading.Barrier(len(arguments))

    def call_after_barrier(argument):
        barrier.wait()
        return call(argument)

    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(call_after_barrier, arguments))


def count_statuses(apis, path, **body):
    return Counter(run_concurrently(lambda api: api.send_request("POST", path, json=body).status, apis * 4))


def count_actions(api):
    return Counter(event["action"] for event in api.get("audit", limit=1000)["events"])


def test_concurrent_startup_migrates_once(shared_etcd):
    def start_replica(url):
        with closing(Database(url)) as database:
            return ControlPlane(database, shared_etcd.client).get_status("default").namespace

    assert (
        run_concurrently(start_replica, [postgres.get_shared_server().create_database()] * 5)
        == ["default"] * 5
    )


def test_only_one_setup_link_creates_first_account(replicas):
    clients = [(ConsoleHttpClient(replica.url), replica.setup_link) for replica in replicas]
    assert [console.get(link).status_code for console, link in clients] == [200, 200]

    def create_account(client):
        console, link = client
        name = f"admin-{console.url[-5:]}"
        return console.post(link, form_path=link, name=name, password=PASSWORD).status_code

    assert sorted(run_concurrently(create_account, clients)) == [302, 404]


def test_sessions_csrf_tokens_and_api_tokens_work_across_replicas(replicas, apis):
    first, second = apis
    console = ConsoleHttpClient(first.url).accept_invitation(invite_user(second, "editor")[1])
    console.url = second.url
    assert console.is_signed_in()
    assert console.post("/sign-out", form_path=f"{first.url}/settings").status_code == 302
    console.url = first.url
    assert not console.is_signed_in()

    token = first.post("/tokens", name="ci", role="viewer")
    assert ApiTestClient(second.url, token["secret"]).get()["namespace"] == "default"
    second.send_request("DELETE", f"/tokens/{token['id']}")
    assert ApiTestClient(first.url, token["secret"]).send_request("GET", "").status == 401

    assert [replica.read_env("agent")["GEARPLANE_TOKEN"] for replica in replicas] == [SHARED_TOKEN] * 2
    assert [token["name"] for token in first.get("/tokens")["tokens"]].count("agent") == 1


@pytest.mark.parametrize(
    ("token", "expected_message"), [("short", "at least 32"), (SHARED_TOKEN, "has the agent role")]
)
def test_weak_or_reused_admin_token_is_rejected(
    replicas, shared_etcd, tmp_path, monkeypatch, token, expected_message
):
    monkeypatch.setenv("GEARPLANE_ADMIN_TOKEN", token)
    shared = {"database_url": replicas[0].database_url, "etcd_endpoints": shared_etcd.url}
    with (
        pytest.raises(GearplaneError, match=expected_message),
        run_server(tmp_path, port=find_free_port(), **shared),
    ):
        pass


def test_exactly_one_concurrent_change_succeeds(apis):
    def publish_config(numbered):
        number, api = numbered
        body = {"config": build_support_config(escape_message=str(number)), "reason": "race", "base": 1}
        return api.send_request("POST", "publish", json=body).status

    assert Counter(run_concurrently(publish_config, list(enumerate(apis * 4)))) == {200: 1, 409: 7}
    assert count_statuses(apis, "rollback", expect=apis[0].get()["release"]["sequence"]) == {200: 1, 409: 7}
    assert count_statuses(apis, "/namespaces", name=f"{apis[0].namespace}-b") == {201: 1, 409: 7}


def test_deleted_etcd_key_is_repaired_once(apis, shared_etcd):
    key = f"/gearplane/{apis[0].namespace}/release"
    for count in (1, 2):
        shared_etcd.delete(key)
        wait_until(lambda count=count: count_actions(apis[0])["delivery.repair"] >= count)
    apis[1].publish(build_support_config("large"))
    assert count_actions(apis[0]) == {"namespace.create": 1, "release.publish": 2, "delivery.repair": 2}


def test_batch_sent_to_both_replicas_is_counted_once(apis):
    for number in range(1, 11):
        sent = [
            build_report(build_row(calls=7, cost=0.5), instance=f"agent-{index}", number=number)
            for index in range(3)
        ]
        pairs = [(api, agent_report) for agent_report in sent for api in apis]
        assert {reply.status for reply in run_concurrently(lambda pair: send_report(*pair), pairs)} == {200}
    for api in apis:  # batches are aggregated in order, so these are counted last
        assert send_report(api, build_report(build_row(intent="last"))).status == 200

    def get_total():
        return apis[0].get("insights", period="1y", by="arm")["total"]

    wait_until(lambda: get_total()["requests"] % 7 == 2)
    assert (get_total()["requests"], get_total()["cost"]) == (212, 15)


def test_failing_canary_is_rolled_back_once_and_each_event_is_delivered_once(replicas, apis):
    first, second = apis
    first.publish(build_support_config("medium"))
    with WebhookReceiver() as receiver, replicas[1].create_agent(first.namespace) as agent:
        first.post("/webhooks", name="tests", url=receiver.url, namespace=first.namespace)
        second.publish(build_support_config("large"), canary_percent=50)
        with generate_steady_traffic(agent, lambda decision: {"ok": not decision.canary}):
            wait_until(lambda: first.get()["canary"] is None, 60)
        assert first.get()["stable"]["number"] == 2
        for number, api in enumerate(apis * 5):
            api.publish(build_support_config(escape_message=str(number)), force=True)
        wait_until(lambda: len(receiver.requests) >= 12)
    delivery_counts = Counter(
        (payload["type"], payload["data"]["sequence"]) for payload in receiver.get_payloads()
    )
    assert list(delivery_counts.values()) == [1] * 12
    assert count_actions(second)["release.rollback"] == 1


def test_concurrent_cleanup_keeps_instance_that_reports_again(replicas, apis):
    returning = [f"agent-{number}" for number in range(6)]
    with (
        closing(Database(replicas[0].database_url)) as first_database,
        closing(Database(replicas[0].database_url)) as second_database,
    ):
        for _ in range(3):
            for name in ("gone", *returning):
                send_report(apis[0], build_report(instance=name))
            with first_database.begin_write() as session:
                session.execute(sa.update(Instance).values(last_seen=get_utc_now() - timedelta(days=2)))
            reports = [
                partial(send_report, api, build_report(instance=name))
                for name, api in zip(returning, apis * 3, strict=True)
            ]
            *replies, _, _ = run_concurrently(
                operator.call,
                [
                    *reports,
                    TelemetryPipeline(first_database).delete_expired,
                    TelemetryPipeline(second_database).delete_expired,
                ],
            )
            assert {reply.status for reply in replies} == {200}
            assert sorted(instance["id"] for instance in apis[1].get("fleet")["instances"]) == returning
