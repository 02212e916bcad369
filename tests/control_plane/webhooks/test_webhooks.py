"""Webhooks and alerts, sent to real receivers on loopback."""

import ssl
from datetime import timedelta

import pytest
import trustme
from standardwebhooks import Webhook, WebhookVerificationError

from control_plane import audit, namespaces
from control_plane.db.engine import Database, get_utc_now
from control_plane.releases.plans import Publication
from control_plane.services import ControlPlane
from control_plane.versions.draft import Draft
from control_plane.webhooks import alerts, endpoints, sender
from control_plane.webhooks.tables import Topic
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.team import WebhookReceiver


def create_webhook(api, receiver, **fields):
    return api.post("/webhooks", name="tests", url=receiver.url, namespace=api.namespace, **fields)


def fetch_deliveries(api, webhook):
    return api.get(f"/webhooks/{webhook['id']}/deliveries")["deliveries"]


def add_webhook(plane, receiver, topics=tuple(Topic), namespace="*"):
    with plane.database.begin_write() as session:
        return endpoints.create_webhook(
            session, "tests", name="t", url=receiver.url, topics=topics, namespace=namespace
        )


def record_event(plane, action, actor="ada", namespace="default", **details):
    with plane.database.begin_write() as session:
        audit.record_event(session, actor, action, namespace, **details)


def list_deliveries(plane, webhook):
    with plane.database.begin_read() as session:
        return endpoints.list_deliveries(session, webhook)


def get_completed_deliveries(plane, webhook):
    deliveries = list_deliveries(plane, webhook)
    return all(delivery.state != "pending" for delivery in deliveries) and deliveries


def test_release_event_is_signed_and_escaped_and_delivered_after_retry(api):
    with WebhookReceiver(503, 204) as receiver:
        webhook = create_webhook(api, receiver)
        api.publish(build_support_config(), reason="Cheaper <!channel> @all [docs](x)\n更便宜")
        wait_until(
            lambda: [delivery["state"] for delivery in fetch_deliveries(api, webhook)] == ["delivered"]
        )
    (first, _), (headers, body) = receiver.requests
    assert first["webhook-id"] == headers["webhook-id"]
    payload = Webhook(webhook["secret"]).verify(body, headers)
    assert (payload["type"], payload["data"]["stable_version"]) == ("release.publish", 1)
    assert payload["text"] == (
        f"[{api.namespace}] Published version 1 (by token:admin): "
        f"Cheaper &lt;!channel&gt; @\u2060all [docs] (x) 更便宜\n{api.url}/n/{api.namespace}"
    )
    new_secret = api.post(f"/webhooks/{webhook['id']}/secret")["secret"]
    with pytest.raises(WebhookVerificationError):
        Webhook(new_secret).verify(body, headers)
    responses = str([api.get("/webhooks"), fetch_deliveries(api, webhook), api.get("/audit")])
    assert not [
        secret_text
        for secret_text in ("private-path", "private words", new_secret)
        if secret_text in responses
    ]


def test_redirect_is_not_followed_and_failed_test_event_can_be_retried(api):
    with (
        WebhookReceiver() as redirect_target,
        WebhookReceiver(307, 200, location=redirect_target.url) as receiver,
    ):
        webhook = create_webhook(api, receiver)
        test = api.post(f"/webhooks/{webhook['id']}/test")
        wait_until(
            lambda: (
                [(delivery["state"], delivery["status"]) for delivery in fetch_deliveries(api, webhook)]
                == [("failed", 307)]
            )
        )
        api.post(f"/webhooks/{webhook['id']}/deliveries/{test['id']}/retry")
        wait_until(lambda: fetch_deliveries(api, webhook)[0]["state"] == "delivered")
    assert redirect_target.requests == []
    assert api.send_request("DELETE", f"/webhooks/{webhook['id']}").status == 200
    assert api.send_request("GET", f"/webhooks/{webhook['id']}/deliveries").status == 404


@pytest.mark.parametrize(
    "url", ["", "hooks", "file:///nothing", "http://", "http://127.0.0.1:port", "{}\r\nX: y"]
)
def test_invalid_webhook_url_is_rejected(api, url):
    with WebhookReceiver() as receiver:
        error = api.post_expecting_error(
            "/webhooks", name="t", url=url.format(receiver.url), namespace=api.namespace
        )
    assert error["code"] == "invalid_url"


def test_events_are_filtered_by_topic_namespace_and_creation_time(plane):
    record_event(plane, "release.publish", stable_version=1)
    with plane.database.begin_write() as session:
        namespaces.create_namespace(session, "other", "tests")
    with WebhookReceiver() as receiver:
        webhooks = {topic: add_webhook(plane, receiver, [topic], "default") for topic in Topic}
        catch_all, paused = add_webhook(plane, receiver), add_webhook(plane, receiver)
        with plane.database.begin_write() as session:
            endpoints.update_webhook(session, endpoints.get_webhook(session, paused.id), "tests", paused=True)
        record_event(plane, "release.rollback", stable_version=1)
        record_event(plane, "release.rollback", audit.GUARD_ACTOR, stable_version=2, reason="Errors rose")
        record_event(plane, "release.promote", namespace="other", stable_version=3)
        for action in (
            "user.sign_in",
            "delivery.repair",
            "delivery.conflict",
            "alert.new_kind",
            "approval.ask",
        ):
            record_event(plane, action)
        record_event(plane, "approval.request", proposal=7)
        plane.webhooks.loop.start()
        assert len(wait_until(lambda: get_completed_deliveries(plane, catch_all))) == 7

    def get_texts(webhook):
        return [
            delivery.payload["text"].removeprefix("[default] ")
            for delivery in list_deliveries(plane, webhook)
        ][::-1]

    automatic = "Rolled back automatically to version 2: Errors rose"
    assert get_texts(webhooks["releases"]) == ["Rolled back to version 1 (by ada)", automatic]
    assert get_texts(webhooks["automatic_rollbacks"]) == [automatic]
    assert [delivery.type for delivery in list_deliveries(plane, webhooks["alerts"])] == [
        "alert.new_kind",
        "delivery.conflict",
    ]
    assert get_texts(webhooks["approvals"]) == [
        "Approval: ask (by ada)",
        "Asked for approval of proposal 7 (by ada)",
    ]
    assert get_texts(paused) == []


def test_pending_events_are_delivered_once_by_two_replicas(plane, plane_url, shared_etcd):
    with WebhookReceiver() as receiver:
        webhook = add_webhook(plane, receiver)
        for number in range(20):
            record_event(plane, "release.publish", stable_version=number)
        second = ControlPlane(Database(plane_url), shared_etcd.client)
        for server in (plane, second):
            server.webhooks.loop.start()
        wait_until(lambda: get_completed_deliveries(plane, webhook))
        second.stop()
        second.database.close()
    assert sorted(payload["data"]["stable_version"] for payload in receiver.get_payloads()) == list(range(20))


def test_slow_receiver_does_not_block_others_and_expired_lease_is_reclaimed(plane, monkeypatch):
    with WebhookReceiver() as unresponsive, WebhookReceiver() as responsive:
        unresponsive.response_allowed.clear()
        blocked, _ = add_webhook(plane, unresponsive), add_webhook(plane, responsive)
        record_event(plane, "alert.one")
        record_event(plane, "alert.two")
        monkeypatch.setattr(sender, "TIMEOUT_S", 120)
        plane.webhooks.loop.start()
        wait_until(lambda: len(responsive.requests) == 2 and unresponsive.requests)
        assert [delivery.attempts for delivery in list_deliveries(plane, blocked)] == [0, 0]

        plane.stop()
        monkeypatch.setattr(sender, "get_utc_now", lambda: get_utc_now() + timedelta(minutes=1))
        successor = sender.WebhookSender(plane.database)
        successor.loop.start()
        wait_until(lambda: len(unresponsive.requests) == 2)
        unresponsive.response_allowed.set()
        wait_until(lambda: get_completed_deliveries(plane, blocked))
        successor.loop.stop()
    assert [payload["type"] for payload in unresponsive.get_payloads()] == [
        "alert.one",
        "alert.one",
        "alert.two",
    ]


def test_retries_are_bounded_and_expired_deliveries_are_deleted(plane, monkeypatch):
    monkeypatch.setattr(sender, "RETRY_DELAYS_S", (0, 0, 0))
    with WebhookReceiver(500) as receiver:
        webhook = add_webhook(plane, receiver)
        record_event(plane, "alert.one")
        plane.webhooks.loop.start()
        (delivery,) = wait_until(lambda: get_completed_deliveries(plane, webhook))
    assert (delivery.state, delivery.status, delivery.attempts, len(receiver.requests)) == (
        "failed",
        500,
        4,
        4,
    )
    plane.webhooks.delete_expired()
    assert list_deliveries(plane, webhook)
    monkeypatch.setattr(sender, "get_utc_now", lambda: get_utc_now() + sender.RETENTION)
    plane.webhooks.delete_expired()
    assert list_deliveries(plane, webhook) == []


def test_receiver_certificate_is_verified(plane, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    receiver = WebhookReceiver()
    receiver.socket = tls.wrap_socket(receiver.socket, server_side=True)
    receiver.url = receiver.url.replace("http:", "https:")
    with receiver:
        webhook = add_webhook(plane, receiver)
        record_event(plane, "alert.one")
        plane.webhooks.loop.start()
        assert (
            "certificate"
            in wait_until(
                lambda: [delivery.fault for delivery in list_deliveries(plane, webhook) if delivery.fault]
            )[0]
        )
        assert receiver.requests == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert wait_until(lambda: get_completed_deliveries(plane, webhook))[0].state == "delivered"


def test_rejected_release_raises_one_alert(server, api):
    api.publish(build_support_config())
    unbound = build_support_config()
    unbound["models"]["small"]["provider"] = "unknown"
    providers = {"cloud": lambda request: None}
    with (
        WebhookReceiver() as receiver,
        server.create_agent(api.namespace, "billing", providers=providers),
        server.create_agent(api.namespace, "search", providers=providers),
    ):
        create_webhook(api, receiver, topics=["alerts"])
        api.publish(unbound, force=True)
        (payload,) = wait_until(receiver.get_payloads)
        assert "Agents reject the release of version 2" in payload["text"]
        assert "unknown" in payload["data"]["reason"]
        wait_until(lambda: api.get("fleet")["counts"]["rejected"] == 2)
        database = Database(server.database_url)
        alerts.AlertMonitor(database, lambda namespace: None).check_namespaces()
        database.close()
    assert len(api.get("audit", action="alert")["events"]) == 1


def test_release_undelivered_for_one_minute_raises_one_alert(tmp_path, etcd, monkeypatch):
    plane = ControlPlane(Database(f"sqlite:///{tmp_path / 'gearplane.db'}"), etcd.client)

    def publish_config(model):
        draft = Draft.from_source(str(build_support_config(model)))
        return plane.releases.publish_config("default", Publication(draft, "ada", "a test"))

    def list_alerts_after(seconds):
        monkeypatch.setattr(alerts, "get_utc_now", lambda: start + timedelta(seconds=seconds))
        plane.alerts.check_namespaces()
        with plane.database.begin_read() as session:
            return [
                (event.action, event.details["version"])
                for event in audit.list_events(session, audit.AuditFilter(action="alert"))
            ]

    start = publish_config("small").release.created_at
    etcd.stop()
    plane.delivery.sync_namespace("default")
    assert list_alerts_after(600) == []
    start = publish_config("medium").release.created_at
    assert list_alerts_after(59) == []
    publish_config("large")
    assert list_alerts_after(60) == list_alerts_after(600) == [("alert.delivery_failing", 2)]
    plane.database.close()
