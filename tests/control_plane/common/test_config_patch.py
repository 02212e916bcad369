"""In-place edits of a config's text."""

import copy
import json
import random

import pytest
import yaml

from control_plane.common.config_patch import patch_document
from runtime_agent.rules.document import parse_document
from tests.support.configs import build_support_config

SOURCE = """\
# 路由 🚀
x-shared: &shared {target: small, fallback: [large]}
routes:
  # Questions
  - name: a   # first
    match: {intent: faq}
    template: |
      Sorry,
      try again.
    fallback: &chain
      - large  # strongest
      - medium

  - {name: b, match: {intent: 'no'}, target: small}  # second

  # Reports
  - name: c
    <<: *shared
  -
    name: d
    fallback: *chain
    match:
      intent:
      - one
      - two
default: {target: large}  # the rest"""


def patch_routes(text, edit_routes):
    data = json.loads(json.dumps(parse_document(text)))
    edit_routes(data["routes"])
    return patch_document(text, data)


@pytest.mark.parametrize(
    ("edit_routes", "old", "new"),
    [
        (lambda routes: routes[0]["match"].update(intent=["faq", "on"]), "faq}", '[faq, "on"]}'),
        (lambda routes: routes[2].update(target="large"), "*shared\n", "*shared\n    target: large\n"),
        (lambda routes: routes[3]["match"]["intent"].append("3"), "- two\n", '- two\n      - "3"\n'),
        (
            lambda routes: routes.pop(1),
            "  - {name: b, match: {intent: 'no'}, target: small}  # second\n\n",
            "",
        ),
        (
            lambda routes: routes.append({"name": "e", "match": {"intent": "a: b"}}),
            "- two\n",
            '- two\n  - name: e\n    match: {intent: "a: b"}\n',
        ),
    ],
)
def test_edit_changes_only_its_own_text(edit_routes, old, new):
    assert patch_routes(SOURCE, edit_routes) == SOURCE.replace(old, new)


def test_alias_keeps_its_value_when_its_anchor_is_removed():
    patched = patch_routes(SOURCE, lambda routes: routes.pop(0))
    assert "    fallback: [large, medium]\n" in patched
    assert "  # Questions\n" in patched


@pytest.mark.parametrize(
    "text",
    [
        SOURCE,
        json.dumps(build_support_config(escape_message="🚀")),
        json.dumps(build_support_config(), indent="\t"),
        yaml.safe_dump(build_support_config()),
        "routes: [\n  {name: a},  # one\n  {name: b},\n]\n",
    ],
    ids=["commented", "json", "indented json", "indentless", "flow"],
)
def test_random_edits_give_the_expected_data(text):
    generator = random.Random(1)
    values = ["x", "# y", 2.5, None, [], ["large", "z"], {"k": {"n": ["1"]}}]
    for _ in range(150):
        data = json.loads(json.dumps(parse_document(text)))
        for _ in range(generator.randint(1, 3)):
            container = data
            while generator.random() < 0.8:
                children = container.values() if isinstance(container, dict) else container
                container = generator.choice(
                    [*(c for c in children if isinstance(c, dict | list))] or [container]
                )
            keys = list(container if isinstance(container, dict) else range(len(container)))
            value, action = copy.deepcopy(generator.choice(values)), generator.random()
            if keys and action < 0.35:
                del container[generator.choice(keys)]
            elif keys and action < 0.7:
                container[generator.choice(keys)] = value
            elif isinstance(container, dict):
                container["added"] = value
            else:
                container.insert(generator.randint(0, len(keys)), value)
        patched = patch_document(text, data)
        assert (json.loads if text.startswith("{") else parse_document)(patched) == data
