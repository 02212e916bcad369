"""Draft persistence: autosave, conflicts between tabs, and stale base versions."""

from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.editor import SOURCE, EditorPage, open_page_as_new_user, sign_in

LARGE_QUESTIONS = SOURCE.replace("small  # cheap", "large  # cheap")
SMALL_CHAT = SOURCE.replace("chat}, target: medium", "chat}, target: small")


def test_draft_persists_across_navigation_and_review_until_discarded(editor, page):
    editor.set_route_target("questions", "large")
    page.get_by_role("link", name="History").click()
    page.wait_for_url("**/history")
    assert editor.open().text == LARGE_QUESTIONS
    editor.get_button("Review changes").click()
    editor.get_button("Back to editing").click()
    editor.wait_until_saved()
    assert editor.text == LARGE_QUESTIONS
    editor.click_menu_item("Discard the draft…")
    editor.get_button("Discard").click()
    expect(page.locator("#save-state")).to_have_text("No changes")
    assert editor.text == SOURCE


def test_second_tab_requires_confirmation_to_overwrite_the_draft(editor, page, api):
    second_tab = EditorPage(page.context.new_page(), api.namespace).open()
    second_tab.set_route_target("chat", "small")
    second_tab.wait_until_saved()
    editor.set_route_target("questions", "large")
    expect(page.get_by_role("alert")).to_contain_text("you have another draft")
    editor.get_button("Review changes").click()
    expect(editor.get_button("Open the saved draft")).to_be_focused()
    assert_accessible(page)
    assert second_tab.open().text == SMALL_CHAT
    editor.get_button("Replace it with this one").click()
    editor.wait_until_saved()
    assert second_tab.open().text == LARGE_QUESTIONS


def test_opening_a_version_requires_confirmation_to_overwrite_the_draft(editor, page, api):
    api.publish(SMALL_CHAT)
    editor.open().set_route_target("questions", "large")
    editor.wait_until_saved()
    draft = editor.text
    assert editor.open("?from=1").text == SOURCE
    editor.get_button("Open the saved draft").click()
    editor.wait_until_saved()
    assert editor.text == draft
    editor.open("?from=1").get_button("Replace it with this one").click()
    editor.wait_until_saved()
    assert editor.open().text == SOURCE
    expect(page.get_by_text("Based on version 2.")).to_be_visible()


def test_published_draft_is_not_restored_by_a_rollback(editor, page, api):
    editor.set_route_target("questions", "large")
    editor.publish()
    api.post_release_action("rollback")
    assert editor.open().text == SOURCE
    editor.open("?from=2").wait_until_saved()
    assert editor.open().text == LARGE_QUESTIONS


def test_failed_save_shows_an_alert_blocks_unload_and_is_retried(editor, page):
    page.route("**/draft", lambda route: route.fulfill(status=200, body="<html>A proxy's page"))
    editor.set_route_target("questions", "large")
    expect(page.get_by_role("alert")).to_contain_text("Your draft is not saved")
    with page.expect_event("dialog") as dialog_event:
        page.evaluate("setTimeout(() => location.reload())")
    dialog_event.value.dismiss()
    page.unroute("**/draft")
    # An automatic retry may already have hidden the button.
    page.locator("[data-action=retry]").dispatch_event("click")
    editor.wait_until_saved()
    assert editor.open().text == LARGE_QUESTIONS


def test_draft_is_per_user_and_survives_reauthentication(editor, browser, server, api):
    editor.set_route_target("chat", "small")
    editor.wait_until_saved()
    with open_page_as_new_user(browser, server, {api.namespace: "editor"}) as page:
        other_editor = EditorPage(page, api.namespace).open()
        assert other_editor.text == SOURCE
        page.context.clear_cookies()
        other_editor.set_route_target("questions", "large")
        other_editor.get_button("Review changes").click()
        expect(page.get_by_role("alert")).to_contain_text("no longer signed in")
        sign_in(page.context.new_page(), page.user)
        page.locator("[data-action=retry]").dispatch_event("click")
        other_editor.wait_until_saved()
        assert other_editor.open().text == LARGE_QUESTIONS
    assert editor.open().text == SMALL_CHAT


def test_newer_version_is_reported_and_can_be_merged_into_the_draft(editor, page, api):
    added_route = "  - {name: new, match: {intent: new}, target: small}\n"
    newer_source = SMALL_CHAT.replace("small  # cheap", "medium").replace(
        "  - {name: chat", added_route + "  - {name: chat"
    )
    api.publish(newer_source, reason="<b>Cheaper</b> chat")
    editor.set_route_target("questions", "large")
    notice = page.get_by_role("region", name="Someone changed the config")
    expect(notice).to_contain_text("<b>Cheaper</b> chat")
    expect(notice).to_contain_text("Route chat: target changes from medium to small.")
    editor.get_button("Review changes").click()
    expect(page.get_by_text("Nothing was published.")).to_be_visible()
    editor.get_button("Add these changes to my draft").click()
    page.get_by_role("group", name="Route questions").get_by_label("Your draft").check()
    editor.get_button("Update my draft").click()
    expect(notice).to_be_hidden()
    editor.publish()
    routes = api.get("versions/3")["config"]["routes"]
    expected_targets = [("questions", "large"), ("reports", "large"), ("new", "small"), ("chat", "small")]
    assert [(route["name"], route["target"]) for route in routes] == expected_targets


def test_draft_with_rolled_back_base_can_be_reviewed_against_the_live_version(editor, page, api):
    api.publish(SMALL_CHAT)
    editor.open().set_route_target("questions", "large")
    editor.wait_until_saved()
    api.post_release_action("rollback")
    editor.open()
    expect(page.get_by_text("started from version 2, which was rolled back")).to_be_visible()
    editor.get_button("Review against version 1").click()
    page.wait_for_url("**/review")
    expect(page.get_by_text("Route chat: target changes from medium to small.")).to_be_visible()


def test_copying_a_version_requires_permission_in_both_namespaces(browser, server, api):
    api.publish(SOURCE)
    source, target = api.namespace, f"{api.namespace}-to"
    api.post("/namespaces", name=target)
    with open_page_as_new_user(browser, server, {source: "viewer", target: "editor"}) as page:
        page.goto(f"/n/{source}/versions/1")
        expect(page.get_by_label("Namespace to copy to").get_by_role("option")).to_have_text([target])
        page.get_by_role("button", name="Copy as a draft").click()
        target_editor = EditorPage(page, target)
        target_editor.wait_until_saved()
        assert target_editor.open().text == SOURCE
        assert page.goto(f"/n/{source}/versions/1/copy?to=default").status == 403
        assert page.goto(f"{target_editor.url}?from=1&in=default").status == 403
