"""Conflicts, attribution, names and the Enter key on the Settings pages, in Chromium."""

from datetime import timedelta

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from control_plane.access.tables import Ticket, User
from control_plane.db.engine import Database, get_utc_now
from control_plane.webhooks.sender import RETRY_DELAYS_S
from tests.control_plane.console.test_settings import accept_invitation, click_button
from tests.control_plane.telemetry.reports import build_row, store_rows
from tests.support.axe import assert_accessible
from tests.support.browser import PASSWORD
from tests.support.configs import build_support_config
from tests.support.server import ApiTestClient
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient, WebhookReceiver, invite_user, make_unique_name

pytestmark = pytest.mark.usefixtures("slow_scripts")


@pytest.fixture
def webhook(api):
    with WebhookReceiver() as receiver:
        webhook_id = api.post("/webhooks", name="chat", url=receiver.url, namespace=api.namespace)["id"]
        yield f"/webhooks/{webhook_id}"
        api.send_request("DELETE", f"/webhooks/{webhook_id}")


def get_user(api, name):
    return next(user for user in api.get("/users")["users"] if user["name"] == name)


def create_token_client(api, user_name, token_name):
    """Create an editor called `user_name`, and return a client for their new token `token_name`."""
    link = api.post("/users", name=user_name, roles={api.namespace: "editor"})["link"]
    console = ConsoleHttpClient(api.url).accept_invitation(link)
    return ApiTestClient(api.url, console.create_token("editor", api.namespace, token_name), api.namespace)


def test_stale_webhook_form_is_a_conflict_that_keeps_the_entries(page, api, webhook):
    page.goto(f"/settings{webhook}")
    page.get_by_label("Name", exact=True).fill("mine")
    page.get_by_label("Alerts").uncheck()
    api.send_request("PATCH", webhook, json={"name": "theirs", "topics": ["alerts"]})
    click_button(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed after you opened the form")
    expect(page.locator(".saved-settings")).to_contain_text("theirs")
    expect(page.get_by_label("Name", exact=True)).to_have_value("mine")
    expect(page.get_by_label("Alerts")).not_to_be_checked()
    expect(page.get_by_role("heading", level=1)).to_have_text("theirs")
    assert_accessible(page)

    api.send_request("PATCH", webhook, json={"paused": True})  # not a field of the form, so no conflict
    click_button(page, "Save")
    expect(page.get_by_role("heading", level=1)).to_have_text("mine Paused")
    click_button(page, "Resume")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    page.goto("/settings/audit?action=webhook")
    summaries = page.locator("tbody summary").all_inner_texts()[:3]
    assert summaries == ["Resumed the webhook mine", "Changed the webhook mine", "Paused the webhook theirs"]


@pytest.mark.parametrize("is_install_wide", [False, True])
def test_adding_an_existing_member_changes_nothing(page, api, is_install_wide):
    scope = "*" if is_install_wide else api.namespace
    name, _ = invite_user(api, "editor", scope)
    page.goto(f"/settings/namespaces/{api.namespace}")
    page.get_by_label("An existing user").fill(name.upper())
    click_button(page, "Add member")
    expect(page.get_by_role("alert")).to_contain_text(f"Already a member: {name} has the role editor")
    assert get_user(api, name)["roles"] == {scope: "editor"}


def test_activity_is_exact_and_attributes_a_shared_token_name_to_each_owner(page, api):
    ed, token_name = f"ed@{make_unique_name('example')}.com", make_unique_name("ci")
    fred = f"fr{ed}"
    create_token_client(api, fred, token_name).publish(build_support_config())
    create_token_client(api, ed, token_name).publish(build_support_config("large"), force=True)
    actors = [event["actor"] for event in api.get("audit", action="release")["events"]]
    assert actors == [f"token:{token_name} ({ed})", f"token:{token_name}"]
    for actor in (ed, f"token:{token_name}"):
        assert {event["actor"] for event in api.get("/audit", actor=actor.upper())["events"]} == {actor}
    assert {event["actor"] for event in api.get("/audit", actor=ed[1:])["events"]} >= {ed, fred}
    for name, version in ((ed, 2), (fred, 1)):
        page.goto(f"/settings/users/{name}")
        page.get_by_role("link", name="Activity").click()
        published = page.get_by_role("row").filter(has_text="Published version")
        expect(published).to_contain_text([f"Published version {version}"])
        expect(published).to_have_count(1)
        expect(published.locator(".actor")).to_have_text(f"token:{token_name} Owned by {name}")
        expect(page.get_by_role("row").filter(has_text="Signed in").locator(".actor")).to_have_text([name])


def test_namespace_log_has_its_invitations_and_tokens_with_translated_roles(server, page, api):
    name = make_unique_name("ada")
    api.post("/users", name=name, roles={api.namespace: "editor", "default": "admin"})
    api.post(f"/users/{name}/password-link")
    api.send_request("PUT", f"members/{name}", json={"role": "admin"})
    token = api.post("tokens", name="deploy", role="viewer")
    api.send_request("DELETE", f"tokens/{token['id']}")
    api.post("/tokens", name="elsewhere", role="viewer", namespace="default")
    page.goto(f"/settings/audit?in={api.namespace}")
    summaries = page.locator("tbody summary")
    expect(summaries).to_have_text(
        [
            "Revoked the token deploy",
            "Created the token deploy, with the role viewer",
            f"Made {name} admin",
            f"Made a password link for {name}",
            f"Added the user {name}",
            "Created the namespace",
        ]
    )
    assert "default" not in str(api.get("audit"))
    page.context.add_cookies([{"name": "language", "value": "zh", "url": server.url}])
    page.reload()
    expect(summaries).to_contain_text(["查看者", "管理员"])


def test_expired_invitation_is_labelled_and_can_be_sent_again(server, page, anonymous_page, api):
    name, _ = invite_user(api)
    assert get_user(api, name)["invitation"] == "pending"
    database = Database(server.database_url)
    with database.begin_write() as session:
        ticket = session.scalars(sa.select(Ticket).join(User).where(User.name == name)).one()
        ticket.expires_at = get_utc_now() - timedelta(seconds=1)
    database.close()
    page.goto("/settings/users")
    row = page.get_by_role("row", name=name)
    expect(row).to_contain_text("Invitation expired")
    row.get_by_role("button", name="Invite again").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{name} Invited")
    accept_invitation(anonymous_page, page.get_by_label(f"Link for {name}").input_value())
    assert get_user(api, name)["invitation"] is None


@pytest.mark.parametrize(
    ("name", "stored_name", "other_spelling"),
    [("Ana Lopez", "ana lopez", " ANA  lopez"), ("İpek", "ipek", "I\u0307pek"), ("प्रिया", "प्रिया", "प्रिया ")],
)
def test_names_in_any_script_are_accepted(page, api, name, stored_name, other_spelling):
    page.goto("/settings/users")
    page.get_by_label("Name or email").fill(name)
    click_button(page, "Create invitation")
    ConsoleHttpClient(api.url).accept_invitation(page.get_by_label("Link for").input_value())
    page.get_by_role("link", name=stored_name, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(stored_name)
    console = ConsoleHttpClient(api.url)
    console.post("/sign-in", name=other_spelling, password=PASSWORD)
    assert console.is_signed_in()
    assert api.post_expecting_error("/users", name=other_spelling)["code"] == "user_exists"
    api.create_client("editor", name).publish(build_support_config())
    assert api.get("audit")["events"][0]["actor"] == f"token:{name}"


def test_enter_in_a_field_submits_no_form(page, api, webhook):
    name, _ = invite_user(api)
    api.post("keys", name="bot", team="support")
    page.goto(f"/n/{api.namespace}/keys")
    key_paths = [
        page.get_by_role("link", name=label, exact=True).get_attribute("href")
        for label in ("New key", "bot", "Set budget")
    ]
    sections = ("users", f"users/{name}", "tokens", "namespaces", f"namespaces/{api.namespace}", "webhooks")
    for path in (*(f"/settings/{section}" for section in sections), f"/settings{webhook}", *key_paths):
        page.goto(path)
        page.evaluate("""() => {
            window.postCount = 0;
            for (const form of document.forms) {
                form.noValidate = true;
                form.removeAttribute("popover");
            }
            addEventListener("submit", (event) => {
                if (event.submitter?.formMethod !== "dialog") window.postCount++;
                event.preventDefault();
            });
        }""")
        fields = page.locator("main form[method=post] :is(input, select):visible").all()
        assert fields, path
        for field in fields[:12]:
            field.press("Enter")
            field.press("Escape")
        assert page.evaluate("postCount") == 0, path


@pytest.mark.parametrize("has_older_traffic", [False, True])
def test_charts_start_at_the_first_traffic_of_a_new_namespace(page, api, has_older_traffic):
    api.publish(build_support_config())
    store_rows(api, build_row(calls=7, age_s=2 * 3600), build_row(calls=5))
    if has_older_traffic:
        store_rows(api, build_row(age_s=50 * 3600))
    page.goto(f"/n/{api.namespace}/insights")
    chart = page.get_by_role("group", name="Requests over time")
    expect(chart.locator("canvas")).to_be_visible()
    chart.press("Home")
    expect(chart.get_by_role("status")).to_contain_text("questions0" if has_older_traffic else "questions7")


def test_retry_now_does_not_use_up_the_automatic_retries(page, api):
    with WebhookReceiver(500) as receiver:
        webhook_id = api.post("/webhooks", name="chat", url=receiver.url, namespace=api.namespace)["id"]
        path = f"/webhooks/{webhook_id}"

        def wait_for_next_attempt(attempt_count):
            def get_attempt_count():
                return sum(delivery["attempts"] for delivery in api.get(f"{path}/deliveries")["deliveries"])

            return wait_until(lambda: (count := get_attempt_count()) > attempt_count and count)

        api.publish(build_support_config())
        attempt_count = wait_for_next_attempt(0)
        page.goto(f"/settings{path}")
        for _ in RETRY_DELAYS_S:
            with page.expect_navigation():
                click_button(page, "Retry now")
            attempt_count = wait_for_next_attempt(attempt_count)
        page.goto(f"/settings{path}")
        expect(page.locator("#deliveries")).to_contain_text("Next attempt by")
        api.send_request("DELETE", path)
