"""Manual retries of a delivery."""

from control_plane.webhooks import sender
from tests.control_plane.webhooks.test_webhooks import create_webhook, fetch_deliveries
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.team import WebhookReceiver


def test_manual_retries_do_not_count_against_automatic_retries(api):
    def wait_for_attempts(attempt_count):
        wait_until(lambda: any(item["attempts"] >= attempt_count for item in fetch_deliveries(api, webhook)))
        return fetch_deliveries(api, webhook)[0]

    with WebhookReceiver(500) as receiver:
        webhook = create_webhook(api, receiver)
        api.publish(build_support_config())
        delivery = wait_for_attempts(1)
        for _ in range(len(sender.RETRY_DELAYS_S) + 1):
            api.post(f"/webhooks/{webhook['id']}/deliveries/{delivery['id']}/retry")
            delivery = wait_for_attempts(delivery["attempts"] + 1)
            assert delivery["state"] == "pending"
        receiver.statuses[:] = [200]
        wait_until(lambda: fetch_deliveries(api, webhook)[0]["state"] == "delivered")
