"""Edits that must not be lost, and controls that must do what they say, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from runtime_agent.rules.document import parse_document
from tests.support.axe import assert_accessible
from tests.support.editor import SOURCE, EditorPage

pytestmark = pytest.mark.usefixtures("slow_scripts")

CHAT = "  - {name: chat, match: {intent: chat}, target: medium}\n"
COMMENTED = """\
# 1
models:  # 2
  # 3
  large: {provider: p}  # 4
  small:  # 5
    # 6
    provider: p  # 7
    fallback_prompt: |  # 8
      text
  tiny: {provider: p}

# 9

routes:
  # 10
  - name: a  # 11
    priority: 1  # 12
    match:  # 13
      # 14
      est_input_tokens_lt: 5  # 15
      intent:
        - x  # 16
        - y  # 17
    # 18
    target: small  # 19
    fallback:  # 20
      # 21
      - large  # 22
      - tiny  # 23
    # 24
  - name: b
    match: {intent: [x,  # 25
      y], est_input_tokens_lt: 7}  # 26
    split:  # 27
      # 28
      large: 1  # 29
      small: 2  # 30
    fallback: [tiny,  # 31
      large]  # 32
  - {name: c, target: tiny}  # 33
default:  # 34
  gears:  # 35
    fast: small  # 36
    slow: large  # 37
# 38
"""
FORM_EDITS = """async ([source, rounds]) => {
  const { parseDocument } = await import("/static/editor/yaml_tree.js");
  const { patchDocument } = await import("/static/editor/yaml_patch.js");
  const { getAllRoutes, moveRoute, renameModel, unwrapSingleton } = await import("/static/editor/config.js");
  let seed = 11;
  const pickRandom = (items) => items[(seed = (seed * 48271) % 2147483647) % items.length];
  const omitRandom = (items) => items.toSpliced(pickRandom([0, 1]), 1);
  const edits = [
    (data, route, model) => renameModel(data, model, `model-${seed}`),
    (data) => moveRoute(data, pickRandom(data.routes), pickRandom([0, 1, 2])),
    (data) => (pickRandom(data.routes).name = `route-${seed}`),
    (data) => data.routes.push({ name: `added-${seed}`, match: { intent: [] } }),
    (data, route, model) => delete data.models[model][pickRandom(["provider", "fallback_prompt"])],
    (data, route, model) => {
      for (const key of ["target", "split", "gears"]) delete route[key];
      const destinations = [{ target: model }, { split: { [model]: 1 } }, { gears: { fast: model } }];
      Object.assign(route, pickRandom(destinations));
    },
    (data, route) => (route.fallback = unwrapSingleton(omitRandom([route.fallback ?? []].flat()))),
    (data, route) => delete route[pickRandom(["fallback", "match", "priority"])],
    (data, route) => (route.match = { intent: pickRandom(["x", ["y", "z"]]), est_input_tokens_gt: 5 }),
  ];
  return Array.from({ length: rounds }, (_, round) => {
    const document = parseDocument(source);
    const { data } = document;
    for (let count = round % 4; count >= 0; count--)
      pickRandom(edits)(data, pickRandom(getAllRoutes(data)), pickRandom(Object.keys(data.models)));
    return [patchDocument(document, data), data];
  });
}"""


def test_generated_form_edits_keep_every_comment(editor):
    for text, data in editor.page.evaluate(FORM_EDITS, [COMMENTED, 400]):
        assert sorted(map(int, re.findall(r"# (\d+)", text))) == list(range(1, 39)), text
        assert parse_document(text) == data, text


def test_gears_keep_the_target_comment_and_state_the_chain_of_each_gear(editor):
    editor.open_form("questions").get_by_label("Gears", exact=True).check()
    assert editor.text == SOURCE.replace("target: small  #", "gears: {fast: small, slow: medium}  #")
    editor.page.get_by_label("Slow model").select_option("large")
    expect(editor.get_route_card("questions")).to_contain_text(
        "If small fails, try medium. If large fails, try small, then medium."
    )


def test_chinese_route_cards_are_spaced_evenly(editor, page, server):
    page.context.add_cookies([{"name": "language", "value": "zh", "url": server.url}])
    page.reload()
    expected_text = "当意图为 faq 和输入小于 2,000 个 token 时，使用 small。"
    expect(page.locator(".route-description").first).to_have_text(expected_text)


def test_merge_keeps_their_last_route_last_and_their_comment(editor, page, api):
    added = "  # Theirs.\n  - {name: rest, match: {tools_count_gt: 0}, target: small}\n"
    api.publish(SOURCE.replace(CHAT, CHAT + added))
    editor.get_button("Move route 1, questions").press("ArrowDown")
    my_text = editor.text
    editor.get_button("Add these changes to my draft").click()
    editor.expect_route_order("reports", "questions", "chat", "rest")
    assert editor.text == my_text.replace(CHAT, CHAT + added)
    editor.get_button("Undo").click()
    expect(editor.get_button("Add these changes to my draft")).to_be_visible()


def test_each_conflict_needs_a_choice_and_enter_applies_none(editor, page, api):
    mine = SOURCE.replace(CHAT, CHAT + "  - {name: <b>, match: {intent: mine}, target: small}\n")
    theirs = mine.replace("intent: mine", "tools_count_gt: 0").replace("target: large", "split: {large: 1}")
    api.publish(theirs)
    editor.paste_source(mine := mine.replace("target: large", "target: small"))
    editor.get_button("Add these changes to my draft").click()
    page.get_by_role("group", name="Route <b>").get_by_label("Version 2").check()
    expect(editor.get_button("Update my draft")).to_be_disabled()
    page.get_by_role("group", name="Route reports").get_by_label("Your draft").check()
    page.keyboard.press("Enter")
    assert_accessible(page)
    assert editor.text == mine
    editor.get_button("Update my draft").click()
    expect(page.get_by_text("Based on version 2.")).to_be_visible()
    assert editor.text == mine.replace("intent: mine", "tools_count_gt: 0")


def test_merge_is_still_offered_after_a_review_against_the_live_version(editor, page, api):
    api.publish(SOURCE.replace("chat}, target: medium", "chat}, target: small"))
    editor.set_route_target("questions", "large")
    editor.get_button("Review against version 2").click()
    editor.get_button("Back to editing").click()
    editor.wait_until_saved()
    expect(page.get_by_text("Based on version 1.")).to_be_visible()
    expect(editor.get_button("Add these changes to my draft")).to_be_visible()


def test_draft_survives_a_version_that_differs_from_it_only_in_comments(editor, api):
    edited = SOURCE.replace("target: large", "target: small")
    editor.paste_source(edited + "# Mine.\n")
    editor.wait_until_saved()
    api.publish(edited)
    assert editor.open().text == edited + "# Mine.\n"


def test_model_name_is_saved_as_typed_and_a_new_model_is_not_pinned_after_a_reload(editor, page):
    editor.select_tab("Models")
    editor.get_button("Add a model").click()
    editor.wait_until_saved()
    for old_name, new_name in (("new-model", "small-v"), ("small-v", "small-v2"), ("large", "big")):
        editor.open().open_form(old_name).get_by_label("Name", exact=True).select_text()
        page.keyboard.type(new_name)
        editor.wait_until_saved()
    upstream_names = {name: model.get("model") for name, model in editor.open().data["models"].items()}
    assert upstream_names == {"big": "large", "medium": None, "small": None, "small-v2": None}


def test_ambiguous_token_count_is_questioned(editor):
    form = editor.open_form("questions")
    form.get_by_label("Value", exact=True).fill("2.000")
    expect(form.get_by_text("Do you mean 2000 or 2?")).to_be_visible()
    editor.paste_source(SOURCE.replace("2000", "2.000"))
    question = editor.page.get_by_text("2.000 is read as 2; write 2000 or 2").filter(visible=True).first
    expect(question).to_be_visible()
    editor.get_button("Review changes").click()
    expect(editor.page.get_by_role("form", name="Publish")).to_contain_text("2.000 is read as 2")


def test_done_after_typing_a_position_moves_the_route_and_closes_its_form(editor, page):
    editor.open_form("questions").get_by_label("Position").select_text()
    page.keyboard.type("3")
    editor.get_button("Done").click(delay=50)
    editor.expect_route_order("reports", "chat", "questions")
    expect(page.locator(".form")).to_have_count(0)


def test_keyboard_undo_continues_the_toolbar_undo(editor, page):
    editor.set_route_target("questions", "large")
    editor.paste_source(editor.text + "# note\n")
    editor.get_button("Undo").click()
    page.locator(".CodeMirror").click()
    page.keyboard.press("Control+z")
    assert editor.text == SOURCE
    page.keyboard.press("Control+Shift+z")
    assert editor.text == SOURCE.replace("small  # cheap", "large  # cheap")


def test_routes_keep_the_order_in_which_they_were_added_and_enter_submits_nothing(editor, page):
    for name in ("first", "second"):
        editor.get_button("Add a route").click()
        page.keyboard.type(f"{name}\n")
    editor.expect_route_order("questions", "reports", "chat", "first", "second")
    expect(page.locator("#problems")).to_be_hidden()


def test_review_cannot_be_submitted_before_the_script_has_loaded(editor, page):
    editor.set_route_target("questions", "large")
    editor.wait_until_saved()
    held_routes, review_requests = [], []
    page.route("**/editor/draft.js", lambda route: held_routes.append(route))
    page.on("request", lambda request: request.url.endswith("/review") and review_requests.append(request))
    with page.expect_request("**/editor/draft.js"):
        page.goto(editor.url, wait_until="commit")
    expect(page.locator("#save-state")).to_have_text("Loading…")
    page.locator("#review button").click(force=True)
    page.keyboard.press("Enter")
    assert review_requests == []
    held_routes[0].continue_()
    editor.get_button("Review changes").click()
    expect(page.get_by_text("Route questions: target changes from small to large.")).to_be_visible()


def test_starter_warns_about_its_placeholder_and_can_be_tried(page, api):
    editor = EditorPage(page, api.namespace).open()
    editor.get_button("Review changes").click()
    expect(page.get_by_text('"your-large-model" is a placeholder').first).to_be_visible()
    page.goto(f"/n/{api.namespace}/playground")
    page.get_by_label("Intent").fill("faq")
    page.get_by_label("Input tokens").fill("10")
    expect(page.get_by_role("region", name="Your draft").locator(".stat-value")).to_have_text("small")


def test_playground_does_not_attribute_a_newer_version_to_a_stale_draft(editor, page, api):
    editor.set_route_target("questions", "large")
    editor.wait_until_saved()
    api.publish(SOURCE.replace("chat}, target: medium", "chat}, target: small"))
    page.goto(f"/n/{api.namespace}/playground")
    page.get_by_label("Prompt or request").fill('```json\n{"model": "chat", "input": "Hi"}\n```')
    results = page.locator("#results")
    expect(results.locator(".matched-rule strong")).to_have_text(["chat", "chat"])
    expect(results).to_contain_text("Your draft treats this request as the live version does.")
    expect(results).to_contain_text("Your draft did not start from version 2.")
    page.get_by_label("Intent").fill("faq")
    expect(results).to_contain_text("sends this request to large instead of small")


def test_form_edits_keep_every_comment(editor, page):
    editor.paste_source(COMMENTED)
    editor.select_tab("Routes")
    form = editor.open_form("a")
    form.get_by_label("A split").check()
    form.get_by_label("Comparison").select_option("is over")
    fallback_rows = form.locator(".entry").filter(has=page.get_by_label("Fallback", exact=True))
    fallback_rows.first.get_by_role("button", name="Remove this row").click()
    editor.get_button("Done").click()
    editor.get_button("Move route 2, b").press("ArrowDown")
    editor.select_tab("Models")
    editor.open_form("tiny").get_by_label("Name", exact=True).fill("mini")
    routes = {route["name"]: route for route in editor.data["routes"]}
    assert list(routes) == ["a", "c", "b"]
    assert routes["a"].keys() == {"name", "priority", "match", "split", "fallback"}
    assert (routes["a"]["match"]["est_input_tokens_gt"], routes["a"]["fallback"]) == (5, "mini")
    assert sorted(map(int, re.findall(r"# (\d+)", editor.text))) == list(range(1, 39))


def test_merged_edits_follow_their_renames_and_are_published_with_their_comment(editor, api):
    def edit_source(text):
        return text.replace("0.005", "0.004").replace("target: small  #", "target: large  #")

    theirs = SOURCE.replace("medium", "mid").replace("name: questions", "name: faq") + "# Theirs.\n"
    api.publish(theirs)
    editor.paste_source(edit_source(SOURCE))
    editor.get_button("Add these changes to my draft").click()
    expect(editor.page.get_by_text("Based on version 2.")).to_be_visible()
    editor.publish()
    assert api.get("versions/3")["source"] == edit_source(theirs)
