"""Console behaviour on failures: undelivered or rejected releases, and database outages."""

import time

from playwright.sync_api import expect

from tests.support import releases
from tests.support.axe import assert_accessible
from tests.support.browser import create_first_account
from tests.support.configs import build_support_config
from tests.support.editor import EditorPage
from tests.support.postgres import PostgresServer
from tests.support.server import ApiTestClient, ServeProcess
from tests.support.team import ConsoleHttpClient, invite_user


def test_only_a_delivered_release_is_labelled_live(anonymous_page, etcd, tmp_path):
    with ServeProcess(tmp_path / "server", "--etcd", etcd.url) as server:
        server.api.publish(build_support_config())
        server.api.publish(build_support_config("large"))
        create_first_account(anonymous_page, server)
        etcd.stop()
        anonymous_page.get_by_role("button", name="Roll back to 1").click()
        expect(anonymous_page.get_by_text("Not yet delivered", exact=True)).to_be_visible()
        expect(anonymous_page.locator(".notice:visible")).to_contain_text("Saved, not yet delivered")
        assert_accessible(anonymous_page)

        etcd.start()
        expect(anonymous_page.get_by_text("Live", exact=True)).to_be_visible()
        expect(anonymous_page.locator(".notice:visible")).to_have_count(0)

        newer = releases.encode_release(
            7, sequence=int(time.time() * 1000) + 1, canary=releases.build_canary(8, 5)
        )
        etcd.put(releases.RELEASE_KEY, newer)
        expect(anonymous_page.get_by_text("also runs version 8 as a canary")).to_be_visible()
        anonymous_page.get_by_role("link", name="History", exact=True).click()
        expect(anonymous_page.get_by_role("link", name="etcd holds a newer release")).to_be_visible()
        expect(anonymous_page.get_by_text("Live", exact=True)).to_have_count(0)
        assert_accessible(anonymous_page)


def test_database_outage_page_preserves_the_url_and_warns_after_a_post(anonymous_page, tmp_path):
    with PostgresServer() as database, ServeProcess(tmp_path, database=database.create_database()) as server:
        server.api.publish(build_support_config())
        server.api.publish(build_support_config("large"))
        create_first_account(anonymous_page, server)
        history_url, write_warning = f"{server.url}/n/default/history?document=rules", "may have been saved"
        anonymous_page.goto(history_url)
        anonymous_page.get_by_role("link", name="Roll back to 1").click()
        anonymous_page.wait_for_url("**/rollback")
        database.kill()
        anonymous_page.get_by_role("button", name="Roll back to 1").click()
        expect(anonymous_page.get_by_text(write_warning)).to_be_visible()

        anonymous_page.goto(history_url)
        expect(anonymous_page.get_by_role("heading")).to_have_text("The database is not answering")
        expect(anonymous_page.get_by_text(write_warning)).to_have_count(0)
        assert_accessible(anonymous_page)

        database.start()
        anonymous_page.get_by_role("link", name="Try again").click()
        expect(anonymous_page.get_by_label("Changed")).to_have_value("rules")
        anonymous_page.goto("about:blank")  # no asset may be loading when the server stops
    anonymous_page.errors[:] = [error for error in anonymous_page.errors if "503" not in error]


def test_overview_shows_why_agents_reject_the_stable_version(page, api):
    sequence = api.publish(build_support_config())["release"]["sequence"]
    page.goto(f"/n/{api.namespace}")
    status = {"release": 1, "version": 1, "rejection": "cloud is unbound", "rejected_release": sequence}
    api.post("reports", instance="one", service="checkout", host="web", pid=1, status=status)
    expect(page.locator(".notice.error")).to_contain_text("cloud is unbound")
    assert_accessible(page)


def test_double_click_submits_a_form_once(page, api):
    api.publish(build_support_config())
    EditorPage(page, api.namespace).open().set_route_target("questions", "large")
    page.get_by_role("button", name="Review changes").click()
    page.get_by_label("Reason").fill("Better answers")
    # Prevent navigation, to simulate a slow response to the first click.
    page.evaluate(
        "submitCount = 0; addEventListener('submit', (event) => { submitCount++; event.preventDefault(); })"
    )
    page.get_by_role("button", name="Start a canary").dblclick()
    assert page.evaluate("submitCount") == 1


def test_proposal_shows_why_it_cannot_be_approved(page, api):
    api.publish(build_support_config())
    api.publish(build_support_config("medium"))
    api.post("protection", protected=True)
    _, link = invite_user(api, "editor")
    author = ApiTestClient(
        api.url,
        ConsoleHttpClient(api.url).accept_invitation(link).create_token("editor", api.namespace),
        api.namespace,
    )
    proposal = author.publish(build_support_config("large"), base=2)["proposal"]
    api.post("protection", protected=False)
    api.publish(build_support_config(), canary_percent=5)
    page.goto(f"/n/{api.namespace}/proposals/{proposal}")
    expect(page.get_by_text("Version 3 is running as a canary")).to_be_visible()
    api.post_release_action("promote")
    page.goto(f"/n/{api.namespace}")
    expect(page.locator("#proposals")).to_contain_text("Out of date")
