"""A trained scorer as one line of a version: in diffs, `explain` and the editor."""

from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config
from tests.support.editor import EditorPage
from tests.support.outcomes import train_scorer_line


def build_config(**gears):
    route = {"name": "help", "match": {"intent": "help"}, "gears": {"fast": "small", "slow": "large"} | gears}
    return build_support_config(routes=[route])


def test_scorer_is_diffed_as_a_short_sentence_explained_and_rolled_back(api):
    first, second = train_scorer_line(), train_scorer_line(1)
    for config in (build_config(), build_config(scorer=first), build_config(scorer=second)):
        api.publish(config)
    assert f"gears.scorer changes from {first[:11]} to {second[:11]}." in api.run_cli("diff", 2, 3).stdout
    assert api.run_cli("rollback", "-m", "worse").exit_code == 0
    explanation = api.run_cli("explain", "--intent", "help", "--prompt", "my refund from last week").stdout
    assert f"by the route's scorer {first[3:11]}" in explanation
    assert 'towards slow: "refund"' in explanation


def test_editor_names_the_scorer_and_can_remove_it(page, api):
    api.publish(build_config(scorer=(line := train_scorer_line())))
    editor = EditorPage(page, api.namespace).open()
    editor.open_form("help")
    checkbox = page.get_by_label(f"Use the trained scorer ({line[:11]})")
    expect(checkbox).to_be_checked()
    assert_accessible(page)
    checkbox.click()
    editor.publish()
    assert api.get("versions/2")["config"] == build_config()
