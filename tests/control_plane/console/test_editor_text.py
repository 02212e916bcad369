"""The draft's text: the code view, import and export, and the YAML patches that forms produce."""

import json

from playwright.sync_api import expect

from runtime_agent.rules.document import parse_document
from tests.support.axe import assert_accessible
from tests.support.editor import SOURCE

ANCHORED = """\
%YAML 1.2
---
models:
    "large": &big
        provider: cloud   # kept 1
        fallback_prompt: |
            Be brief.
            # not a comment

    llama3:8b: {<<: *big, model: llama3:8b}
    small:
        <<: *big
        priority: 3
routes:
# kept 2

- &first
  name: a
  note: >-
    folded
    text
  match: &when {intent: [x, y,], labels: {plan: &plan pro}}
  target: large
-   name: b
    match: *when
    split: {
      large: 1,  # kept 3
    small: 2
    }
    fallback:
    - small
    - large
- name: c
  note:
  match: {labels: {plan: *plan}}
  target: 'it''s'
# kept 4"""
LAYOUTS = {
    "block": SOURCE,
    "anchored": ANCHORED,
    "json": json.dumps(parse_document(SOURCE), indent="\t"),
    "compact json": json.dumps(parse_document(SOURCE), separators=(",", ":")),
    "brackets": "models: {\n  a: {provider: p},\n}\nroutes: [\n  {name: a, target: a},  # one\n]\n",
    "bare": "models:\n  a: {provider: p}\nroutes: []\n",
}

RANDOM_EDITS = """async ([source, rounds]) => {
  const { parseDocument } = await import("/static/editor/yaml_tree.js");
  const { patchDocument } = await import("/static/editor/yaml_patch.js");
  let seed = 7;
  const pickRandom = (items) => items[(seed = (seed * 48271) % 2147483647) % items.length];
  const texts = ["no", "1", "1_0", "1e3", "a: b", " x", "#", "*a", "a, b"];
  texts.push("模型", "l\\n2", "~", "", "😀", "<<", "\\x85");
  const createValue = () =>
    pickRandom([
      pickRandom(texts), 5, 1e-7, null, [], {},
      [pickRandom(texts), 2], { [pickRandom(texts.slice(0, 9))]: { b: [1] } },
    ]);
  const listCollections = (value) =>
    value && typeof value === "object" ? [value, ...Object.values(value).flatMap(listCollections)] : [];
  return Array.from({ length: rounds }, (_, round) => {
    const document = parseDocument(source);
    for (let edits = round % 5; edits > 0; edits--) {
      const target = pickRandom(listCollections(document.data));
      const key = pickRandom(Object.keys(target));
      const action = key === undefined ? "add" : pickRandom(["add", "set", "remove", "move"]);
      if (action === "set") target[key] = createValue();
      else if (Array.isArray(target)) {
        const moved = action === "add" ? [createValue()] : target.splice(key, 1);
        if (action !== "remove") target.splice(pickRandom([0, 1, 9]), 0, ...moved);
      } else if (action === "remove") delete target[key];
      else target[pickRandom(["routes", "default", "note", "7"])] = createValue();
    }
    try {
      return [patchDocument(document, document.data), JSON.stringify(document.data)];
    } catch (error) {
      return [`patch failed: ${JSON.stringify(error.message)}`, JSON.stringify(document.data)];
    }
  });
}"""


def test_random_edits_of_every_layout_round_trip_through_the_server_parser(editor):
    for layout, source in LAYOUTS.items():
        results = editor.page.evaluate(RANDOM_EDITS, [source, 100])
        assert results[0][0] == source, layout
        for text, data in results:
            if json.loads(data):
                assert (json.loads if "json" in layout else parse_document)(text) == json.loads(data), text


def test_editing_an_anchored_route_does_not_change_its_aliases(editor):
    editor.paste_source(ANCHORED)
    editor.select_tab("Routes")
    editor.open_form("a").get_by_role("button", name="Remove y").click()
    expected = parse_document(ANCHORED)
    expected["routes"][0]["match"] = {"intent": "x", "labels": {"plan": "pro"}}
    assert editor.data == expected
    assert all(
        fragment in editor.text for fragment in ("# kept 1", "# kept 2", "# kept 3", "# kept 4", "<<: *big")
    )


def test_switching_views_preserves_unknown_fields_and_invalid_text(editor, page):
    unknown = SOURCE.replace("    target: large\n", "    target: large\n    colour: red  # mine\n")
    editor.paste_source(unknown)
    expect(page.locator(".inline-diagnostic.error")).to_contain_text("routes[1].colour: unknown field")
    editor.select_tab("Routes")
    expect(editor.get_route_card("reports")).to_contain_text("colour: unknown field")
    editor.set_route_target("reports", "small")
    assert editor.text == unknown.replace("target: large", "target: small")

    broken = SOURCE.replace("'audit']", "'audit'")
    editor.paste_source(broken)
    editor.select_tab("Models")
    expect(page.get_by_text("The forms cannot show this text")).to_be_visible()
    editor.wait_until_saved()
    editor.open()
    expect(page.locator(".inline-diagnostic.error")).to_contain_text("invalid syntax")
    assert editor.text == broken


def test_forms_render_fields_of_the_wrong_type(editor, page):
    for wrong_value in (5, "text", [[1]], {"a": {"b": None}}, None):
        fields = ("name", "note", "match", "target", "split", "gears", "fallback", "budget", "priority")
        routes = [{"name": "ok", field: wrong_value} for field in fields]
        routes.append(
            {"name": "inner", "match": dict.fromkeys(("intent", "labels", "tools_count_range"), wrong_value)}
        )
        model = dict.fromkeys(
            ("provider", "kind", "priority", "breaker", "params", "cost_per_k"), wrong_value
        )
        text = json.dumps({"models": {"m": model}, "routes": routes})
        editor.paste_source(text)
        for view, count in (("Routes", len(routes)), ("Models", 1)):
            editor.select_tab(view)
            edit_buttons = page.locator(":is(#routes, #models) [aria-expanded]:visible")
            expect(edit_buttons).to_have_count(count)
            edit_buttons.evaluate_all("all => all.forEach((button) => button.click())")
        assert editor.text == text


def test_completion_suggests_fields_and_names_for_the_cursor_path(editor, page):
    pool = "models:\n  small: {provider: p}\n  smaller:\n    provider: p\n"
    for prefix, expected in {
        pool + "    ki": ["kind"],
        pool + "    kind: ": ["chat", "embedding"],
        pool + "    breaker:\n      rec": ["recovery_s"],
        pool + "    long_prompt: {abo": ["above_tokens"],
        pool + "default:\n  fallback_on_filter: ": ["true", "false"],
        pool + "    capabilities: [tools, im": ["images"],
        pool + "esc": ["escape_message"],
        pool + "routes:\n- name: a\n  match: {intent: [x, y], tools_count_g": [
            "tools_count_gt",
            "tools_count_gte",
        ],
        pool + "routes:\n  - name: a\n    match:\n      intent: x\n    fallback: [small, ": [
            "small",
            "smaller",
        ],
        pool + "routes:\n  - name: a  # b: {\n  - gears:\n      pin: {plan: ": ["fast", "slow"],
        '{"models": {"a": {}}, "default": {"split": {"': ["a"],
        pool + "default:\n  tar": ["target"],
    }.items():
        editor.paste_source(prefix)
        page.locator(".CodeMirror").click()
        page.keyboard.press("Control+End")
        page.keyboard.press("Control+Space")
        expect(page.get_by_role("option").locator("code")).to_have_text(expected)
    assert_accessible(page)
    page.keyboard.press("Enter")
    page.keyboard.type("s")
    expect(page.get_by_role("option")).to_have_count(2)
    page.keyboard.type("mall")
    expect(page.get_by_role("option")).to_have_count(0)
    page.keyboard.press("Enter")
    assert editor.text == pool + "default:\n  target: small\n  "


def test_import_normalizes_bom_and_newlines_and_export_preserves_the_text(editor, page):
    def import_file(content):
        page.locator("#import").set_input_files(
            {"name": "mine.yaml", "mimeType": "text/plain", "buffer": content}
        )

    changed = SOURCE.replace("# cheap", "# 便宜")
    import_file(changed.replace("\n", "\r\n").encode("utf-8-sig"))
    editor.wait_until_saved()
    for content, expected_message in (
        (changed.encode("gbk"), "is not UTF-8"),
        (b" " * 2**21 + b" ", "larger than 2 MiB"),
    ):
        import_file(content)
        expect(page.locator("#message")).to_contain_text(expected_message)
    import_file(b"models: {}")
    editor.get_button("Cancel").click()
    with page.expect_download() as download:
        editor.click_menu_item("Export the draft")
    assert download.value.suggested_filename.endswith(".yaml")
    assert download.value.path().read_bytes() == changed.encode()

    import_file(LAYOUTS["json"].replace("chat", "talk").encode())
    editor.get_button("Replace").click()
    editor.expect_route_order("questions", "reports", "talk")
    editor.get_button("Undo").click()
    assert editor.text == changed
