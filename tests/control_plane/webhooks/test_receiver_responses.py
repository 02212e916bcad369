"""Chat tools' formats and rejections, and a receiver's HTTP 410 and 429."""

import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest

from tests.control_plane.webhooks.test_webhooks import create_webhook, fetch_deliveries
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.team import WebhookReceiver

FEISHU_PATH = "/open-apis/bot/v2/hook/private"
DINGTALK_PATH = "/robot/send?access_token=private"


def set_path(receiver, path):
    receiver.url = f"http://127.0.0.1:{receiver.server_port}{path}"
    return receiver


def wait_for_attempt(api, webhook):
    return wait_until(
        lambda: next((item for item in fetch_deliveries(api, webhook) if item["attempts"]), None)
    )


@pytest.mark.parametrize(
    ("path", "reply", "build_expected"),
    [
        (FEISHU_PATH, b'{"code": 0}', lambda text: {"msg_type": "text", "content": {"text": text}}),
        (DINGTALK_PATH, b'{"errcode": 0}', lambda text: {"msgtype": "text", "text": {"content": text}}),
    ],
    ids=["feishu", "dingtalk"],
)
def test_chat_tool_receives_its_format_with_mentions_disabled(api, path, reply, build_expected):
    with set_path(WebhookReceiver(reply=reply), path) as receiver:
        webhook = create_webhook(api, receiver)
        api.publish(build_support_config(), reason='Q&A <at user_id="all">所有人</at>')
        assert wait_for_attempt(api, webhook)["state"] == "delivered"
    assert receiver.get_payloads() == [
        build_expected(
            f"Gearplane [{api.namespace}] Published version 1 (by token:admin): "
            f'Q&A <\u2060at user_id="all">所有人<\u2060/at>\n{api.url}/n/{api.namespace}'
        )
    ]


@pytest.mark.parametrize(
    ("path", "reply", "expected_fault"),
    [
        (FEISHU_PATH, b'{"code": 19021, "msg": "private"}', "Feishu rejected the message with code 19021"),
        (DINGTALK_PATH, b'{"errcode": 310000}', "DingTalk rejected the message with code 310000"),
        (DINGTALK_PATH, b"<html>", "the response has no DingTalk result code"),
    ],
)
def test_rejection_with_http_200_is_a_failure(api, path, reply, expected_fault):
    with set_path(WebhookReceiver(reply=reply), path) as receiver:
        webhook = create_webhook(api, receiver)
        api.post(f"/webhooks/{webhook['id']}/test")
        delivery = wait_for_attempt(api, webhook)
    assert (delivery["state"], delivery["status"], delivery["fault"]) == ("failed", 200, expected_fault)


def test_http_410_pauses_webhook_and_raises_alert(api):
    with WebhookReceiver(410) as receiver:
        webhook = create_webhook(api, receiver)
        api.publish(build_support_config())
        assert wait_for_attempt(api, webhook)["state"] == "failed"
    assert next(item for item in api.get("/webhooks")["webhooks"] if item["id"] == webhook["id"])["paused"]
    assert api.get("/audit", action="alert.webhook_gone")["events"]


@pytest.mark.parametrize(
    ("status", "retry_after", "expected_delay_s"),
    [(429, "1200", 1200), (503, "date", 1200), (429, "soon", 60), (429, "9" * 30, 86_400)],
)
def test_retry_after_delays_every_delivery_until_manual_retry(api, status, retry_after, expected_delay_s):
    started_at = datetime.now(UTC)
    headers = {"Retry-After": formatdate(time.time() + 1201) if retry_after == "date" else retry_after}
    with WebhookReceiver(status, 200, headers=headers) as receiver:
        webhook = create_webhook(api, receiver)
        api.publish(build_support_config())
        first = wait_for_attempt(api, webhook)
        api.publish(build_support_config("large"))
        deliveries = wait_until(lambda: len(items := fetch_deliveries(api, webhook)) == 2 and items)
        delay = timedelta(seconds=expected_delay_s)
        for delivery in deliveries:
            due_at = datetime.fromisoformat(delivery["next_attempt_at"])
            assert started_at + delay <= due_at <= datetime.now(UTC) + delay + timedelta(seconds=2)

        # A second webhook's delivery shows that the sender has run since.
        with WebhookReceiver() as other_receiver:
            other_webhook = create_webhook(api, other_receiver)
            api.post(f"/webhooks/{other_webhook['id']}/test")
            wait_for_attempt(api, other_webhook)
        assert len(receiver.requests) == 1
        api.post(f"/webhooks/{webhook['id']}/deliveries/{first['id']}/retry")
        wait_until(lambda: {item["state"] for item in fetch_deliveries(api, webhook)} == {"delivered"})
