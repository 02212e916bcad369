"""The webhook messages, audit events and metrics of a shadow run."""

import pytest
import urllib3

from tests.control_plane.guard.test_shadow import (
    CHEAPER,
    EQUAL,
    RULE,
    STABLE,
    TO_EVERYONE,
    WORSE,
    send_report,
)
from tests.support.synchronization import wait_until
from tests.support.team import WebhookReceiver


def read_shadow_gauges(api):
    response = urllib3.request("GET", f"{api.url}/metrics", headers={"Authorization": f"Bearer {api.token}"})
    lines = response.data.decode().splitlines()
    return {
        line.partition("{")[0].removeprefix("gearplane_shadow_"): float(line.split()[-1])
        for line in lines
        if line.startswith("gearplane_shadow_") and f'"{api.namespace}"' in line
    }


@pytest.mark.parametrize(
    ("counts", "guard", "action", "expected_text"),
    [
        (WORSE, TO_EVERYONE, "release.rollback", "The guard ended the shadow run of version 2."),
        (EQUAL, TO_EVERYONE, "release.promote", "the draft won 50 and lost 50"),
        (EQUAL, {"stages": [{"percent": 5}]}, "release.ramp", "the draft won 50 and lost 50"),
        (EQUAL, {}, "alert.guard_waiting", "waits for a person: Its shadow run passed."),
        (None, {}, "release.rollback", "Not today"),
    ],
)
def test_start_change_and_end_are_announced(api, counts, guard, action, expected_text):
    api.publish(STABLE)
    with WebhookReceiver() as receiver:
        api.post("/webhooks", name="tests", url=receiver.url, namespace=api.namespace)
        api.publish(CHEAPER, shadow={"percent": 50, "cap": 2}, guard=guard)
        api.post_release_action("shadow", cap=3, reason="More")
        send_report(api, demand=(0.25, 1))
        assert read_shadow_gauges(api) == {"percent": 50, "spend": 0.25, "cap": 3}
        if counts:
            send_report(api, counts={RULE: counts})
        else:
            api.post_release_action("rollback", reason="Not today")
        wait_until(lambda: len(receiver.requests) == 3, 60)
    payloads = sorted(receiver.get_payloads(), key=lambda payload: payload["timestamp"])
    assert [payload["type"] for payload in payloads] == ["release.shadow", "release.shadow_change", action]
    assert expected_text in payloads[2]["text"]
    assert [event["details"] for event in api.get("audit")["events"][2::-1]] == [
        payload["data"] for payload in payloads
    ]
