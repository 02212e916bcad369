"""The Keys pages."""

import re

from tests.support.team import ConsoleHttpClient, invite_user


def sign_in(api, role):
    return ConsoleHttpClient(api.url).accept_invitation(invite_user(api, role)[1])


def test_an_admin_manages_a_key_and_a_team(api):
    browser, base = sign_in(api, "admin"), f"/n/{api.namespace}"
    fields = {"team": "<b>red</b>", "month": "100", "labels": "plan=pro\r\n\r\n", "intents": "faq\r\nreport"}
    refused = browser.post(f"{base}/new-key", name="bot", **fields | {"month": "1,5"})
    assert (refused.status_code, "plan=pro" in refused.text) == (422, True)
    secret = re.search(r"gpk_\w{48}", browser.post(f"{base}/new-key", name="bot", **fields).text)[0]
    key = api.get("keys/bot")
    assert (key["labels"], key["intents"], key["budgets"]) == (
        {"plan": "pro"},
        ["faq", "report"],
        {"month": 100},
    )
    assert browser.post(f"{base}/team?name=<b>red</b>", revision=0, day="7.5").status_code == 302
    page = browser.get(f"{base}/keys").text
    assert all(text in page for text in ("of $100.00", "of $7.50", "&lt;b&gt;red"))
    assert not any(text in page + browser.get(f"{base}/keys/bot").text for text in (secret, "<b>red"))
    assert re.search(r"gpk_\w{48}", browser.post(f"{base}/keys/bot/rotate", overlap_s=60).text)[0] != secret
    browser.post(f"{base}/keys/bot/revoke")
    assert api.get("keys/bot")["state"] == "revoked"


def test_an_edit_keeps_the_time_of_expiry_and_overwrites_no_other_edit(api):
    browser, path = sign_in(api, "admin"), f"/n/{api.namespace}/keys/bot"
    expires_at = api.post("keys", name="bot", expires_at="2999-01-31T12:30:00Z")["expires_at"]
    assert browser.post(path, revision=1, rpm=10, expires="2999-01-31").status_code == 302
    assert "Someone else changed bot" in browser.post(path, revision=1, rpm=20).text
    assert [api.get("keys/bot")[name] for name in ("rpm", "expires_at")] == [10, expires_at]


def test_a_viewer_pages_through_keys(api):
    for index in range(51):
        api.post("keys", name=f"key-{index:02}")
    browser = sign_in(api, "viewer")
    page = browser.get(f"/n/{api.namespace}/keys").text
    assert ("key-49" in page, "key-50" in page, "New key" in page) == (True, False, False)
    next_path = re.search(r'href="([^"]+)">Next page', page)[1].replace("&amp;", "&")
    assert re.findall(r">(key-\d+)<", browser.get(next_path).text) == ["key-50"]
