"""The three-way merge of a draft with the live version."""

import json
import random
import re
from copy import deepcopy
from itertools import combinations

import pytest

from control_plane.common.errors import InvalidInputError
from control_plane.drafts.merge import Sides
from control_plane.drafts.source_merge import merge_sources
from runtime_agent.rules import load_config
from runtime_agent.rules.document import parse_document
from tests.support.editor import SOURCE

CHAT = "  - {name: chat, match: {intent: chat}, target: medium}\n"
QUESTIONS = SOURCE[SOURCE.index("  # Most") : SOURCE.index("  - name: reports")]


def merge_all(sources, choose_side):
    """Resolve every conflict with `choose_side`, and return the text and the conflicts."""
    choices, conflicts = {}, []
    while (merged := merge_sources(sources, choices)).source is None:
        conflicts += merged.conflicts
        choices |= {conflict.id: choose_side() for conflict in merged.conflicts}
    return merged.source, conflicts


def append_route(name, match, source=SOURCE):
    return source.replace(CHAT, f"{CHAT}  - {{name: {name}, match: {match}, target: small}}\n")


def swap_first_routes(source):
    return source.replace(QUESTIONS, "").replace(CHAT, QUESTIONS + CHAT)


def rename_small(source):
    return source.replace("small", "tiny").replace("  tiny:\n", "  tiny:\n    model: small\n")


EDITS = {
    "swap": swap_first_routes,
    "append": lambda source: append_route("rest", "{tools_count_gt: 0}", source),
    "rename a model": rename_small,
    "change a price": lambda source: source.replace("1e-3", "0.002"),
    "rename a route": lambda source: source.replace("name: reports", "name: audits"),
    "change a target": lambda source: source.replace("target: large", "target: medium"),
    "add comments": lambda source: source.replace("default:", "# Last.\ndefault:").replace(
        "target: medium}", "target: medium}  # busy"
    ),
    "reword a comment": lambda source: source.replace("support team", "platform team"),
}


@pytest.mark.parametrize(("first", "second"), list(combinations(EDITS, 2)))
def test_independent_edits_give_the_text_with_both(first, second):
    edited = EDITS[first](SOURCE), EDITS[second](SOURCE)
    order = (second, first) if second in ("append", "add comments") else (first, second)
    expected = EDITS[order[1]](EDITS[order[0]](SOURCE))
    if {first, second} == {"swap", "add comments"} or {first, second} == {"append", "add comments"}:
        expected = EDITS["add comments"](EDITS[first](SOURCE))
    for mine, theirs in (edited, edited[::-1]):
        merged = merge_sources(Sides(SOURCE, mine, theirs), {})
        assert merged.conflicts == []
        assert parse_document(merged.source) == parse_document(expected)
        assert list_commented_lines(merged.source) == list_commented_lines(expected), merged.source


def list_commented_lines(source):
    """Return each comment with the key of its line, or of the next line if it has one of its own."""
    return re.findall(r"(\w+):.*  (#.*)|(#.*)\s+(?:- )?\{?(\w+)", source)


@pytest.mark.parametrize(
    ("mine", "theirs", "expected_conflict"),
    [
        (append_route("new", "{intent: a}"), append_route("new", "{tools_count_gt: 0}"), ("routes", "new")),
        (append_route("a", "{intent: a}"), append_route("b", "{tools_count_gt: 0}"), ("order", "")),
        (
            SOURCE.replace("target: large", "target: small"),
            SOURCE.replace("target: large", "split: {large: 1, medium: 1}"),
            ("routes", "reports"),
        ),
        (
            SOURCE.replace("lt: 2000", "lt: 500"),
            SOURCE.replace("intent: faq", "intent: help"),
            ("routes", "questions"),
        ),
        (SOURCE.replace(QUESTIONS, ""), SOURCE.replace("name: questions", "name: q"), ("routes", "q")),
        (
            SOURCE.replace("chat}, target: medium", "chat}, target: large"),
            re.sub(r"  large:.*\n", "", SOURCE).replace("target: large", "target: small"),
            ("models", "large"),
        ),
    ],
)
def test_incompatible_edits_are_a_conflict_that_either_side_can_win(mine, theirs, expected_conflict):
    sources = Sides(SOURCE, mine, theirs)
    assert [(item.subject, item.name) for item in merge_sources(sources, {}).conflicts] == [expected_conflict]
    my_result, their_result = (merge_all(sources, lambda side=side: side)[0] for side in ("mine", "theirs"))
    assert parse_document(my_result) != parse_document(their_result)
    if expected_conflict[0] == "routes":
        assert parse_document(my_result) == parse_document(mine)
        assert parse_document(their_result) == parse_document(theirs)
        assert re.findall("#.*", their_result) == re.findall("#.*", theirs)


@pytest.mark.parametrize("mine", ["routes: [", "", "[]", SOURCE.replace("name: chat", "name: reports")])
def test_malformed_draft_is_rejected(mine):
    with pytest.raises(InvalidInputError, match="Fix the draft first"):
        merge_sources(Sides(SOURCE, mine, SOURCE), {})


def test_json_draft_and_first_version_are_merged():
    mine = json.dumps(parse_document(SOURCE) | {"currency": "EUR"}, indent=2)
    for base in (SOURCE, ""):
        source = merge_sources(Sides(base, mine, SOURCE + "# theirs\n"), {}).source
        assert load_config(source).data == parse_document(mine)
        assert "# theirs" in source


class GeneratedConfig:
    """A config whose entries have stable ids, against which a merge by name is checked."""

    def __init__(self):
        self.models = {id: {"name": id, "cost": 1} for id in ("m0", "m1", "m2")}
        self.routes = {f"r{n}": {"name": f"r{n}", "to": ("m0",), "priority": None} for n in range(5)}
        self.comments = {"r1": ["# base 1"], "r3": ["# base 3"]}

    def edit_randomly(self, rng, side):
        for step in range(rng.randint(1, 3)):
            route_id, model_id = rng.choice(list(self.routes)), rng.choice(list(self.models))
            route, items = self.routes[route_id], list(self.routes.items())
            name = rng.choice(["shared", f"{side}{step}"])
            used_names = {entry["name"] for entry in (*self.routes.values(), *self.models.values())}
            match rng.choice(
                ["rename", "rename model", "price", "target", "priority", "move", "add", "delete"]
            ):
                case "rename" if name not in used_names:
                    route["name"] = name
                case "rename model" if name not in used_names:
                    self.models[model_id]["name"] = name
                case "price":
                    self.models[model_id]["cost"] = rng.randint(2, 4)
                case "target":
                    route["to"] = tuple(sorted(rng.sample(list(self.models), rng.randint(1, 2))))
                case "priority":
                    route["priority"] = rng.randint(1, 3)
                case "move":
                    items.remove((route_id, route))
                    items.insert(rng.randint(0, len(items)), (route_id, route))
                case "add" if name not in used_names:
                    added = {"name": name, "to": (model_id,), "priority": None}
                    items.insert(rng.randint(0, len(items)), (f"{side}-added{step}", added))
                case "delete":
                    items.remove((route_id, route))
            self.routes = dict(items)
            commented_id = rng.choice([*self.routes, *self.models])
            self.comments.setdefault(commented_id, []).append(f"# {side} {step}")
        return self

    def format_source(self):
        lines = [f"default: {{target: {self.models['m0']['name']}}}", "models:"]
        for id, model in self.models.items():
            lines += [f"  {comment}" for comment in self.comments.get(id, ())]
            lines += [f"  {model['name']}: {{provider: p, model: {id}, cost_per_k: {model['cost']}}}"]
        lines += ["routes:"]
        for id, route in self.routes.items():
            *above, inline = self.comments.get(id, [""])
            names = [self.models[model_id]["name"] for model_id in route["to"]]
            destination = f"split: {{{names[0]}: 1, {names[1]}: 1}}" if names[1:] else f"target: {names[0]}"
            lines += [f"  {comment}" for comment in above]
            lines += [f"  - name: {route['name']}", f"    match: {{intent: {id}}}"]
            lines += [f"    {destination}  {inline}".rstrip()]
            lines += [f"    priority: {route['priority']}"] if route["priority"] else []
        return "\n".join(lines) + "\n"

    @classmethod
    def parse_source(cls, source):
        config, data = cls(), load_config(source).data
        ids = {name: model["model"] for name, model in data["models"].items()}
        config.models = {
            id: {"name": name, "cost": data["models"][name]["cost_per_k"]} for name, id in ids.items()
        }
        config.routes = {
            route["match"]["intent"]: {
                "name": route["name"],
                "to": tuple(sorted(ids[name] for name in route.get("split") or [route["target"]])),
                "priority": route.get("priority"),
            }
            for route in data["routes"]
        }
        return config

    def list_facts(self):
        """Return each field's value, and for each pair of routes the one that is evaluated first."""
        entries = self.models | self.routes
        order = sorted(self.routes, key=lambda id: self.routes[id]["priority"] or 99)
        facts = {(id, key): value for id, entry in entries.items() for key, value in entry.items()}
        return facts | {tuple(sorted(pair)): pair[0] for pair in combinations(order, 2)}


def test_generated_merges_keep_every_change_and_comment_or_report_a_conflict():
    rng, base, clean_count = random.Random(1), GeneratedConfig(), 0
    for _ in range(400):
        sides = [deepcopy(base).edit_randomly(rng, side) for side in ("mine", "theirs")]
        sources = Sides(*(config.format_source() for config in (base, *sides)))
        source, conflicts = merge_all(sources, lambda: rng.choice(["mine", "theirs"]))
        context = "\n".join((*sources[1:], source))
        for side_source in sources[1:]:
            for comment in re.findall("# (?:mine|theirs).*", side_source):
                assert source.count(comment) == 1, context
        if conflicts:
            continue
        clean_count += 1
        merged = GeneratedConfig.parse_source(source)
        deleted_ids = {id for id in base.routes if not all(id in side.routes for side in sides)}
        assert set(merged.routes) == {id for side in sides for id in side.routes} - deleted_ids, context
        base_facts, merged_facts = base.list_facts(), merged.list_facts()
        side_facts = [side.list_facts() for side in sides]
        for key in side_facts[0] | side_facts[1]:
            changes = {facts[key] for facts in side_facts if key in facts} - {base_facts.get(key, ...)}
            is_pair = key[1] not in ("name", "to", "priority", "cost")
            if deleted_ids.isdisjoint(key) or (changes and not is_pair):
                assert {merged_facts.get(key)} == (changes or {base_facts[key]}), (key, context)
    assert clean_count > 250
