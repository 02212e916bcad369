"""The editor's route cards and forms, in Chromium."""

from playwright.sync_api import expect

from runtime_agent.rules import load_config
from runtime_agent.rules.schema import CONFIG_SCHEMA
from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config
from tests.support.editor import SOURCE, EditorPage
from tests.support.synchronization import wait_until


def test_form_edit_is_published_and_preserves_the_remaining_text(editor, api):
    description = "When the intent is faq and the input is under 2,000 tokens, use {}."
    expect(editor.get_route_card("questions")).to_contain_text(description.format("small"))
    editor.set_route_target("questions", "large")
    expect(editor.get_route_card("questions")).to_contain_text(description.format("large"))
    expect(editor.get_route_card("questions")).to_contain_text("If that fails, try medium.")
    editor.set_route_target("questions", "medium")
    expect(editor.get_route_card("questions")).to_contain_text("There is no other model to try.")
    editor.publish()
    assert api.get("versions/2")["source"] == SOURCE.replace("small  # cheap", "medium  # cheap")


def test_first_config_is_published_from_the_starter(page, api):
    editor = EditorPage(page, api.namespace).open()
    editor.open_form("Default")
    editor.get_button("Delete").click()
    expect(editor.get_route_card("Default")).to_contain_text("use the ranked chat models, strongest first")
    editor.open_form("Default")
    page.get_by_text("Settings for all routes").click()
    page.get_by_label("Assumed output tokens").fill("500")
    editor.get_button("Review changes").click()
    page.get_by_label("Reason").fill("a start")
    editor.get_button("Publish").click()
    page.wait_for_url(f"**/n/{api.namespace}")
    config = api.get("versions/1")["config"]
    assert config["default"] == {"target": "large", "fallback": ["small"]}
    assert config["assumed_output_tokens"] == 500


def test_new_route_is_built_with_forms_and_blocks_review_while_invalid(editor, page):
    editor.get_button("Add a route").click()
    page.keyboard.type("vip")
    editor.get_button("Review changes").click()
    expect(page.locator("#problems")).to_contain_text("vip: match.intent")
    form = page.locator(".form")
    expect(form.get_by_text("Fill this in.")).to_be_visible()
    assert_accessible(page)

    form.get_by_label("Intents").press_sequentially("no,退款")
    editor.get_button("Add a condition").click()
    form.get_by_label("Comparison").select_option("is between")
    form.get_by_label("From", exact=True).fill("10")
    form.get_by_label("To", exact=True).fill("8,000")
    editor.get_button("Add a condition").click()
    form.get_by_label("Condition").last.select_option("Label")
    form.get_by_label("Label name").fill("tier")
    form.get_by_label("Label values").fill("1")
    form.get_by_label("A split").check()
    form.get_by_label("Weight").last.fill("25")
    editor.get_button("Add a fallback").click()
    form.get_by_text("Budget, limits and more").click()
    form.get_by_label("Per day").fill("12.5")
    form.get_by_label("Last-resort answer").fill('Sorry: "busy"\n# later')

    assert editor.data["routes"][-1] == {
        "name": "vip",
        "match": {"intent": ["no", "退款"], "est_input_tokens_range": [10, 8000], "labels": {"tier": "1"}},
        "split": {"large": 100, "medium": 25},
        "fallback": "small",
        "budget": {"per_day": 12.5},
        "template": 'Sorry: "busy"\n# later',
    }
    expect(editor.get_route_card("vip")).to_contain_text("split between large (80%) and medium (20%)")
    expect(page.locator("#problems")).to_be_hidden()


def test_gears_form_preserves_values_when_the_target_kind_is_switched(editor):
    form = editor.open_form("reports")
    form.get_by_label("Gears", exact=True).check()
    form.get_by_label("Fast model").select_option("small")
    form.get_by_text("Tune the gears").click()
    pins = form.get_by_role("group", name="Pinned intents")
    for _ in range(2):
        pins.get_by_role("button", name="Add an intent").click()
        editor.page.keyboard.type("audit")
    expect(pins.get_by_text("already listed").last).to_be_visible()
    pins.get_by_role("combobox").first.select_option("slow")
    form.get_by_label("Shift up at").fill("high")
    expect(form.get_by_text("must be a number")).to_be_visible()
    form.get_by_label("Shift up at").fill("0.7")

    form.get_by_label("One model").check()
    assert editor.text == SOURCE
    form.get_by_label("Gears", exact=True).check()
    gears = {"fast": "small", "slow": "large", "pin": {"audit": "slow"}, "high": 0.7}
    assert editor.data["routes"][1]["gears"] == gears


def test_every_schema_field_has_a_control(editor, page):
    definitions = CONFIG_SCHEMA.document["$defs"]

    def collect_schema_paths(subschema, path=()):
        subschema = definitions[subschema["$ref"].split("/")[-1]] if "$ref" in subschema else subschema
        if "properties" not in subschema:
            return {path}
        return {
            child_path
            for key, child in subschema["properties"].items()
            for child_path in collect_schema_paths(child, (*path, key))
        }

    def collect_rendered_paths(container):
        field_paths = container.locator("[data-field-path]").evaluate_all(
            "all => all.map(e => JSON.parse(e.dataset.fieldPath))"
        )
        return {tuple(field_path[:length]) for field_path in field_paths for length in (1, 2, 3)}

    form = editor.open_form("questions")
    rendered_paths = collect_rendered_paths(form)
    for choice in ("A split", "Gears"):
        form.get_by_label(choice, exact=True).check()
        rendered_paths |= collect_rendered_paths(form)
    editor.get_button("Add a condition").click()
    for feature in range(2, 6):
        form.get_by_label("Condition").last.select_option(index=feature)
        for comparison in range(5):
            form.get_by_label("Comparison").last.select_option(index=comparison)
            rendered_paths |= collect_rendered_paths(form)
    form.get_by_label("Condition").last.select_option("Label")
    assert collect_schema_paths(definitions["route"]) - rendered_paths - collect_rendered_paths(form) == set()
    general_paths = {
        path
        for path in collect_schema_paths(CONFIG_SCHEMA.document)
        if path[0] not in ("models", "routes", "default")
    }
    assert general_paths == collect_rendered_paths(page.locator("#general-fields"))
    editor.select_tab("Models")
    assert (
        collect_schema_paths(definitions["model"]) - collect_rendered_paths(editor.open_form("small"))
        == set()
    )


def test_routes_are_reordered_with_their_comments_by_keyboard_and_mouse(editor, page):
    editor.get_button("Move route 1, questions").press("ArrowDown")
    editor.expect_route_order("reports", "questions", "chat")
    expect(editor.get_button("Move route 2, questions")).to_be_focused()
    assert "large\n    # fallback: medium\n\n  # Most of the traffic.\n  - name: questions\n" in editor.text
    page.keyboard.press("Home")
    assert editor.text == SOURCE

    editor.get_button("Move route 3, chat").hover()
    page.mouse.down()
    target_box = editor.get_route_card("questions").bounding_box()

    def drag_to_first_position():
        page.mouse.move(target_box["x"] + 30, target_box["y"] + 15, steps=4)
        return page.locator("#routes > li").first.get_attribute("class").count("sortable-ghost")

    wait_until(drag_to_first_position)
    page.locator("#route-filter").dispatch_event("input")  # renders the list, as a validation result does
    page.mouse.up()
    expect(editor.get_button("Move route 1, chat")).to_be_visible()
    assert [route["name"] for route in editor.data["routes"]] == ["chat", "questions", "reports"]
    editor.get_button("Undo").click()
    editor.expect_route_order("questions", "reports", "chat")


def test_route_cards_are_sorted_by_priority(page, api):
    routes = [{"name": name, "match": {"intent": name}, "target": "small"} for name in "abc"]
    routes[2]["priority"] = 5
    api.publish(build_support_config(routes=routes))
    editor = EditorPage(page, api.namespace).open()
    editor.expect_route_order("c", "a", "b")
    editor.open_form("b").get_by_label("Position").fill("1")
    page.keyboard.press("Enter")
    editor.expect_route_order("b", "c", "a")
    rules = load_config(editor.text).rules
    assert [route.name for route in rules.routes] == ["b", "c", "a", "default"]
    editor.open_form("a").get_by_text("Budget, limits and more").click()
    page.get_by_label("Priority").press_sequentially("-12")
    editor.expect_route_order("a", "b", "c")
    assert editor.data["routes"][0]["priority"] == -12


def test_route_is_duplicated_and_deleted_and_its_card_shows_lint_findings(editor, page):
    editor.open_form("chat")
    editor.get_button("Duplicate").click()
    expect(editor.get_route_card("chat-copy").locator(".diagnostics")).to_contain_text("Warning")
    expect(editor.get_route_card("questions").locator(".diagnostics")).to_have_count(0)
    editor.get_button("Delete").click()
    assert editor.text == SOURCE
    expect(page.locator("#save-state")).to_have_text("No changes")


def test_model_pool_is_edited_and_a_rename_preserves_routing(editor, page):
    editor.select_tab("Models")
    form = editor.open_form("small")
    editor.get_button("Delete").click()
    expect(page.locator("#message")).to_contain_text("take it out of: questions and Default")
    for name in ("large", "tiny"):
        form.get_by_label("Name", exact=True).fill(name)
        page.keyboard.press("Tab")
    form.get_by_text("Sampling fields").first.click()
    form.get_by_label("temperature").fill("null")
    assert_accessible(page)
    added = "9_000\n    model: small\n    params: {temperature: null}\n"
    assert editor.text == SOURCE.replace("small", "tiny").replace("9_000\n", added)

    editor.get_button("Add a model").click()
    page.keyboard.type("next")
    page.locator(".form").get_by_label("Price", exact=True).fill("0.002")
    assert editor.data["models"]["next"] == {"provider": "cloud", "cost_per_k": 0.002}
    expect(page.get_by_role("row", name="next cloud")).to_contain_text("0.002")
    editor.get_button("Delete").click()
    assert list(editor.data["models"]) == ["large", "medium", "tiny"]


def test_route_cards_show_the_replayed_share_and_cost_of_the_draft(editor, page, api, server):
    def has_expected_request_count():
        page.evaluate("import('/static/editor/validation.js').then((module) => module.validateDraft())")
        return "the last 10 requests" in page.get_by_role("tabpanel").text_content()

    with server.create_agent(api.namespace) as agent:
        for intent in ["faq"] * 6 + ["report"] * 3 + ["other"]:
            decision = agent.route(intent=intent, est_input_tokens=600)
            agent.record(decision, ok=True, latency_ms=5, input_tokens=600, output_tokens=400)
        wait_until(has_expected_request_count, 60)
    traffic = editor.get_route_card("questions").locator(".traffic")
    expect(traffic).to_have_text("60% of traffic cost $0.00600")
    editor.set_route_target("questions", "large")
    expect(traffic).to_have_text("60% of traffic cost $0.120 live: $0.00600")
    editor.open_form("questions").get_by_label("Value").fill("500")
    expect(traffic).to_have_text("0% of traffic live: 60%")
    expect(editor.get_route_card("Default").locator(".traffic")).to_contain_text("70% of traffic")


def test_editor_escapes_markup_and_fits_a_mobile_viewport_in_dark_mode(page, api):
    markup = "</script><img src=x>"
    config = build_support_config(
        routes=[{"name": markup, "note": markup, "match": {"intent": markup}, "target": markup}]
    )
    config["models"][markup] = {"provider": "cloud"}
    api.publish(config)
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    editor = EditorPage(page, api.namespace).open()
    for view in ("Routes", "Models", "Code"):
        editor.select_tab(view)
        if view != "Code":
            editor.open_form(markup)
        expect(page.get_by_role("tabpanel")).to_contain_text(markup)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert_accessible(page)
    expect(page.locator("main img")).to_have_count(0)


def test_config_with_1000_routes_supports_filtering_editing_and_reordering(page, api):
    route = "  # about {0}\n  - name: r{0}\n    match: {{intent: i{0}}}\n    target: small\n"
    source = SOURCE.partition("routes:")[0] + "routes:\n" + "".join(map(route.format, range(1000)))
    api.publish(source)
    editor = EditorPage(page, api.namespace).open()
    expect(page.get_by_text("Showing 50 of 1000 routes.")).to_be_visible()
    page.get_by_label("Find a route").fill("i987")
    editor.set_route_target("r987", "large")
    editor.get_button("Move route 988, r987").press("Home")
    moved = route.format(987)
    assert editor.text == source.replace(moved, "").replace(
        "routes:\n", "routes:\n" + moved.replace("small", "large")
    )

    editor.select_tab("Code")
    page.locator(".CodeMirror").click()
    page.keyboard.press("Control+End")
    page.keyboard.insert_text("    fallback: smal\n")
    expect(page.locator(".inline-diagnostic.error")).to_contain_text("routes[999].fallback")
    editor.wait_until_saved()


def test_card_describes_default_fallbacks_and_the_filter_option(editor):
    editor.paste_source(
        f"x-shared: &shared {{target: large}}\n{SOURCE.replace('target: large', '<<: *shared')}"
    )
    editor.select_tab("Routes")
    form, card = editor.open_form("reports"), editor.get_route_card("reports")
    form.get_by_label("Fall back on a content filter").select_option("true")
    expect(form.get_by_text("the route has only one model")).to_be_visible()
    form.get_by_label("A split").check()
    expect(card).to_contain_text("There is no other model to try.")
    form.get_by_label("Weight").last.fill("25")
    expect(card).to_contain_text("If one fails, try the other. If a content filter blocks a request, try")
    editor.get_button("Add a model to the split").click()
    form.get_by_label("Weight").last.fill("5")
    expect(card).to_contain_text("If one fails, try the others, highest weight first.")
    assert load_config(editor.text).rules.routes[1].chains["small"].models == ("small", "large", "medium")
    assert editor.text.startswith("x-shared: &shared {target: large}")


def test_route_restrictions_are_edited_and_summarized(editor, page):
    form, card = editor.open_form("Default"), editor.get_route_card("Default")
    form.get_by_label("Try no other model").check()
    assert editor.data["default"] == {"target": "medium", "fallback": []}
    expect(editor.get_button("Add a fallback")).to_be_hidden()
    form.get_by_label("Try no other model").uncheck()
    expect(card).to_contain_text("If that fails, try small.")
    form.get_by_label("Allow degraded answers").select_option("false")
    expect(card).to_contain_text(
        "There is no other model to try. Fail rather than answer from a weaker model"
    )
    form.get_by_label("Irreversible").select_option("true")
    expect(card).to_contain_text("Treat each request as irreversible.")
    restrictions = {"allow_degraded": False, "irreversible": True}
    assert editor.data["default"] == {"target": "medium", "fallback": "small"} | restrictions
    assert_accessible(page)


def test_capabilities_are_checkboxes_and_all_of_them_means_unstated(editor, page):
    editor.paste_source(SOURCE.replace("priority: 3", "priority: 3\n    capabilities: [vision]"))
    editor.select_tab("Models")
    form = editor.open_form("small")
    expect(form).to_contain_text('did you mean "images"?')
    assert_accessible(page)
    form.get_by_label("vision").uncheck()
    assert editor.data["models"]["small"]["capabilities"] == []
    for label in ("Structured output", "Images", "Audio", "Tools"):
        form.get_by_label(label).check()
    assert editor.data["models"]["small"]["capabilities"] == ["tools", "images", "audio", "structured_output"]
    form.get_by_label("Documents").check()
    assert editor.text == SOURCE
