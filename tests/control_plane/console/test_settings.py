"""The Settings pages, in Chromium."""

import re

import pytest
from playwright.sync_api import expect
from standardwebhooks import Webhook

from tests.support.axe import assert_accessible
from tests.support.browser import PASSWORD, open_checked_page, submit_credentials
from tests.support.configs import build_support_config
from tests.support.server import ApiTestClient
from tests.support.team import ConsoleHttpClient, WebhookReceiver, invite_user, make_unique_name

MARKUP = '"><img src=x onerror=alert(1)><b>bold</b>'


def open_settings(page, section):
    page.locator(".menu.account summary").click()
    page.get_by_role("link", name="Settings").click()
    page.get_by_role("navigation", name="Settings").get_by_role("link", name=section).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(section)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm_dialog(page, name):
    page.get_by_role("dialog").get_by_role("button", name=name).click()


def select_option(page, label, option):
    page.get_by_role("combobox", name=re.compile(f"^{label}")).select_option(label=option)


def accept_invitation(anonymous_page, link, password=PASSWORD):
    anonymous_page.goto(link)
    anonymous_page.get_by_label("Password").fill(password)
    anonymous_page.keyboard.press("Enter")
    anonymous_page.wait_for_url("**/n/*")


def test_admin_creates_a_namespace_and_invites_promotes_resets_and_disables_a_user(
    server, page, anonymous_page
):
    namespace, name = make_unique_name("team"), f"{make_unique_name('grace')}@example.com"
    page.goto("/")
    open_settings(page, "Namespaces")
    page.get_by_label("Name", exact=True).fill("Not Valid")
    click_button(page, "Create namespace")
    expect(page.get_by_role("alert")).to_contain_text("lower-case letters")
    page.get_by_label("Name", exact=True).fill(namespace)
    click_button(page, "Create namespace")
    page.wait_for_url(f"**/n/{namespace}")

    open_settings(page, "Users")
    page.get_by_label("Name or email").fill(name)
    select_option(page, "Namespace", namespace)
    click_button(page, "Create invitation")
    link = page.get_by_label(f"Link for {name}").input_value()
    expect(page.get_by_role("row", name=name)).to_contain_text("Invited")
    accept_invitation(anonymous_page, link)
    assert anonymous_page.url.endswith(f"/n/{namespace}")
    edit = anonymous_page.get_by_role("navigation", name="Pages").get_by_role("link", name="Edit")
    expect(edit).to_have_count(0)

    page.get_by_role("link", name=name).click()
    select_option(page, namespace, "Editor")
    click_button(page, "Save roles")
    expect(page.get_by_role("status")).to_contain_text("are saved")
    anonymous_page.reload()
    expect(edit).to_be_visible()

    click_button(page, "Create link")
    accept_invitation(
        anonymous_page, page.get_by_label(f"Link for {name}").input_value(), "another long password"
    )

    anonymous_page.goto(f"{server.url}/settings")
    click_button(page, "Disable…")
    confirm_dialog(page, "Disable")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Disabled")
    anonymous_page.reload()
    submit_credentials(anonymous_page, name, "another long password")
    expect(anonymous_page.get_by_role("alert")).to_contain_text("wrong")
    click_button(page, "Enable")
    expect(page.get_by_role("status")).to_contain_text("can sign in again")
    submit_credentials(anonymous_page, name, "another long password")
    expect(anonymous_page.get_by_role("heading", name="Your account")).to_be_visible()


def test_editor_changes_password_and_creates_and_revokes_a_token_by_keyboard(api, anonymous_page):
    name, link = invite_user(api, "editor")
    accept_invitation(anonymous_page, link)
    other_session = ConsoleHttpClient(api.url)
    other_session.post("/sign-in", name=name, password=PASSWORD)
    open_settings(anonymous_page, "Your account")
    expect(anonymous_page.get_by_role("link", name="Users")).to_have_count(0)
    for current, expected_message in (
        ("not my password", "current password is wrong"),
        (PASSWORD, "is changed"),
    ):
        assert other_session.is_signed_in()
        anonymous_page.get_by_label("Current password").fill(current)
        anonymous_page.get_by_label("New password").fill("a better password")
        anonymous_page.keyboard.press("Enter")
        expect(anonymous_page.get_by_text(expected_message)).to_be_visible()
    assert not other_session.is_signed_in()

    anonymous_page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    open_settings(anonymous_page, "Tokens")
    anonymous_page.get_by_label("Name", exact=True).fill(make_unique_name("laptop"))
    for key in ("Tab", "ArrowDown", "Tab", "Tab", "Tab", "Enter"):
        anonymous_page.keyboard.press(key)
    expect(anonymous_page.get_by_label("Secret of")).to_be_focused()
    anonymous_page.wait_for_load_state()
    for key in ("Tab", "Enter"):
        anonymous_page.keyboard.press(key)
    expect(anonymous_page.get_by_role("button", name="Copied")).to_be_visible()
    token_client = ApiTestClient(
        api.url, anonymous_page.evaluate("navigator.clipboard.readText()"), api.namespace
    )
    token_client.publish(build_support_config())

    anonymous_page.reload()
    assert token_client.token not in anonymous_page.content()
    anonymous_page.get_by_role("button", name="Revoke…").focus()
    for key in ("Enter", "Tab", "Tab", "Enter"):
        anonymous_page.keyboard.press(key)
    expect(anonymous_page.get_by_role("status")).to_contain_text("no longer works")
    assert token_client.send_request("GET", "").status == 401


def test_namespace_admin_adds_and_removes_a_member(api, anonymous_page):
    accept_invitation(anonymous_page, invite_user(api, "admin")[1])
    name, _ = invite_user(api, "viewer", "default")
    open_settings(anonymous_page, "Namespaces")
    anonymous_page.get_by_role("link", name="Members").click()
    assert name not in anonymous_page.content()
    anonymous_page.get_by_label("An existing user").fill(name)
    click_button(anonymous_page, "Add member")
    row = anonymous_page.get_by_role("row", name=name)
    expect(row.get_by_role("combobox")).to_have_value("viewer")
    row.get_by_role("combobox").select_option(label="No role")
    row.get_by_role("button", name="Save").click()
    expect(row).to_have_count(0)


def test_admin_adds_tests_pauses_and_deletes_a_webhook(page, api):
    with WebhookReceiver(500, 200) as receiver:
        page.goto("/settings/webhooks")
        page.get_by_label("Name", exact=True).fill(MARKUP)
        page.get_by_label("URL").fill(receiver.url)
        select_option(page, "Namespace", api.namespace)
        click_button(page, "Add webhook")
        secret = page.get_by_label("Signing secret", exact=True).input_value()
        click_button(page, "Send a test")
        expect(page.locator("#deliveries")).to_contain_text("HTTP 500")
        click_button(page, "Retry now")
        expect(page.locator("#deliveries")).to_contain_text("Delivered")
        headers, body = receiver.requests[-1]
        assert Webhook(secret).verify(body, headers)["type"] == "webhook.test"

        click_button(page, "Pause")
        expect(page.get_by_role("button", name="Send a test")).to_be_disabled()
        click_button(page, "Resume")
        page.get_by_label("Alerts").uncheck()
        click_button(page, "Save")
        expect(page.get_by_role("status")).to_contain_text("is saved")
        api.publish(build_support_config(), reason=MARKUP)
        expect(page.locator("#deliveries")).to_contain_text("release.publish")
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)
        assert "private" not in page.content()

        click_button(page, "Replace the secret…")
        confirm_dialog(page, "Replace the secret")
        assert page.get_by_label("Signing secret", exact=True).input_value() != secret
        click_button(page, "Delete…")
        confirm_dialog(page, "Delete")
        expect(page.get_by_role("status")).to_contain_text("is deleted")


def test_viewer_filters_the_audit_log_and_cannot_see_other_namespaces(server, api, anonymous_page):
    api.publish(build_support_config(), reason=MARKUP)
    api.create_client("editor", "pipeline").publish(build_support_config("large"), force=True)
    api.post_release_action("rollback")
    accept_invitation(anonymous_page, invite_user(api)[1])
    open_settings(anonymous_page, "Audit log")
    events = anonymous_page.locator("tbody summary")
    expected_summaries = [
        "Added the user",
        "Rolled back to version 1",
        "Published version 2",
        f"version 1{MARKUP}",
        "Created the namespace",
    ]
    expect(events).to_have_count(5)
    expect(events).to_contain_text(expected_summaries)

    select_option(anonymous_page, "Kind", "Releases")
    anonymous_page.get_by_label("Who").fill("pipe")
    click_button(anonymous_page, "Filter")
    expect(events).to_have_text([re.compile("Published version 2")])
    anonymous_page.get_by_label("To", exact=True).fill("2020-01-01")
    click_button(anonymous_page, "Filter")
    expect(anonymous_page.get_by_text("No event matches")).to_be_visible()
    anonymous_page.goto(f"{server.url}/settings/audit?in=default")
    expect(anonymous_page.get_by_text("No event matches")).to_be_visible()
    anonymous_page.goto(f"{server.url}/settings/audit?from=yesterday&actor={MARKUP}")
    expect(anonymous_page.get_by_role("alert")).to_contain_text("year-month-day")
    expect(anonymous_page.get_by_label("Who")).to_have_value(MARKUP)


def test_audit_log_pagination_preserves_the_filter(page, api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"), canary_percent=1)
    for percent in range(2, 52):
        api.post_release_action("canary", percent=percent)
    page.goto(f"/settings/audit?in={api.namespace}&action=release")
    page.get_by_role("link", name="Older events").click()
    expect(page.locator("tbody summary")).to_have_text(
        [re.compile("as a 1% canary"), re.compile("version 1")]
    )


def test_markup_in_a_rejected_name_is_escaped(page, api):
    for path in ("users", "tokens", "namespaces", f"namespaces/{api.namespace}"):
        page.goto(f"/settings/{path}")
        field = page.locator("main input[name=name]:visible")
        field.fill(MARKUP)
        page.locator("main form button.primary").click()
        expect(page.get_by_role("alert")).to_be_focused()
        expect(field).to_have_value(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)


def test_repeated_wrong_passwords_are_throttled_with_a_retry_delay(api, anonymous_page):
    anonymous_page.goto(f"{api.url}/sign-in")
    name = make_unique_name("nobody")
    for _ in range(6):
        with anonymous_page.expect_navigation():
            submit_credentials(anonymous_page, name)
    expect(anonymous_page.get_by_role("alert")).to_have_text(re.compile(r"Try again in \d+ seconds"))


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 390)])
def test_settings_pages_are_accessible_and_fit_the_viewport(browser, api, theme, width):
    name, link = invite_user(api, "admin", "*")
    viewport = {"width": width, "height": 800}
    with (
        open_checked_page(browser, color_scheme=theme, viewport=viewport) as page,
        WebhookReceiver(500) as receiver,
    ):
        webhook = api.post("/webhooks", name="n" * 100, url=receiver.url, namespace=api.namespace)["id"]
        api.post(f"/webhooks/{webhook}/test")
        page.goto(link)
        assert_accessible(page)
        accept_invitation(page, link)
        for path in (
            *("", "/tokens", "/users", f"/users/{name}", "/namespaces", f"/namespaces/{api.namespace}"),
            *("/webhooks", f"/webhooks/{webhook}", "/audit?action=webhook"),
        ):
            assert page.goto(f"{api.url}/settings{path}").ok
            assert_accessible(page)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
