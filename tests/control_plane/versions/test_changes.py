from control_plane.versions.changes import diff_configs
from tests.support.configs import build_support_config


def describe_changes(before, after):
    return [change.sentence for change in diff_configs(before, after)]


def build_config_with_routes(names):
    return build_support_config(routes=[{"name": name, "target": "small"} for name in names])


def test_moving_one_of_200_routes_yields_one_change():
    names = [f"r{number}" for number in range(200)]
    moved = [names[150], *names[:150], *names[151:]]
    assert describe_changes(build_config_with_routes(names), build_config_with_routes(moved)) == [
        "Route r150 moves from position 151 to 1."
    ]


def test_routes_shifted_by_insertion_or_removal_are_not_moves():
    assert describe_changes(build_config_with_routes("abc"), build_config_with_routes("xac")) == [
        "Route x is added.",
        "Route b is removed.",
    ]


def test_priority_that_reorders_routes_is_reported_as_move():
    after = build_config_with_routes("abc")
    after["routes"][2]["priority"] = 1
    assert describe_changes(build_config_with_routes("abc"), after) == [
        "Route c: priority is set to 1.",
        "Route c moves from position 3 to 1.",
    ]


def test_changes_name_fields_and_show_whole_lists():
    before, after = build_support_config(), build_support_config(assumed_output_tokens=50)
    before["routes"][0]["match"]["intent"] = ["faq", "help"]
    after["routes"][0]["match"] = {"intent": ["help", "faq", "how"], "labels": {"__plan": "free"}}
    after["models"]["small"]["params"] = {"seed": None}
    del after["routes"][1]["fallback"]
    after["default"]["target"] = "large"
    assert describe_changes(before, after) == [
        "Model small: params is set to {seed: null}.",
        "Route questions: match.intent changes from [faq, help] to [help, faq, how].",
        "Route questions: match.labels is set to {__plan: free}.",
        "Route reports: fallback is removed; it was medium.",
        "The default route: target changes from medium to large.",
        "assumed_output_tokens is added.",
    ]


def test_fallback_change_of_a_split_names_the_default_fallback():
    split = {"split": {"small": 1, "large": 9, "medium": 0}}
    implicit = build_support_config(default=split)
    explicit = build_support_config(default=split | {"fallback": "medium", "fallback_on_filter": True})
    assert describe_changes(implicit, explicit) == [
        "The default route: fallback is set to medium, in place of the default [large, small].",
        "The default route: fallback_on_filter is set to true.",
    ]
    assert describe_changes(explicit, implicit)[0] == (
        "The default route: fallback changes from medium to the default [large, small]."
    )


def test_restrictions_are_described_with_their_effect():
    split = {"split": {"small": 1, "large": 9}}
    before = build_support_config(default=split)
    after = build_support_config(
        default=split | {"allow_degraded": False, "irreversible": True, "fallback": []}
    )
    after["models"]["small"]["capabilities"] = ["tools", "documents", "structured_output"]
    assert [sentence.partition(". ")[2] for sentence in describe_changes(before, after)] == [
        "A request that needs images or audio now skips it.",
        "A request fails rather than get a weaker model or a template.",
        "If the first choice fails, no other model is tried.",
        "No request is degraded, split or scored.",
    ]
    assert [sentence.partition(". ")[2] for sentence in describe_changes(after, before)] == [
        "",
        "This no longer rules out a weaker model or a template.",
        "",
        "Only a request that says so is irreversible.",
    ]
