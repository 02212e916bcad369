"""Advice that becomes a draft, through the API and the CLI."""

import random
import shlex
from datetime import timedelta

import sqlalchemy as sa

from control_plane.db.engine import Database, get_utc_now
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry.rollups import DAY, HOUR
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.routing import Arm, Features, decide_route
from runtime_agent.rules import load_config
from tests.control_plane.telemetry.reports import build_row, store_rows
from tests.support.configs import build_support_config

SOURCE = """\
models:  # prices from the contract
  large:  {provider: cloud, priority: 1, cost_per_k: 0.02}
  medium: {provider: cloud, priority: 2, cost_per_k: 0.005}
  small:  {provider: cloud, priority: 3, cost_per_k: 0.001}

routes:
  - name: questions
    match: {intent: faq}
    target: small  # cheap
    fallback: medium
  - name: reports
    match: {intent: report}
    target: large
  - name: audits
    match: {intent: audit}
    target: large

default: {target: medium, fallback: small}
"""


def get_remedies(api, **query):
    return {item["id"]: item["remedy"] for item in api.get("insights/advice", **query)["advice"]}


def store_advice_traffic(api):
    """Publish `SOURCE`, with a rule that keeps falling back and a large unmatched intent."""
    api.publish(SOURCE)
    fallbacks = {"fallbacks": 50, "fallback_reasons": {"timeout": 50}}
    store_rows(
        api,
        *(build_row(calls=100, age_s=hours * HOUR, **fallbacks) for hours in range(3)),
        build_row("default", "refund", "medium", calls=200),
        build_row("default", "greeting", "medium", calls=20),
        samples={
            rule: [RequestSample(intent=intent, key="1", input_tokens=1000, output_tokens=0, weight=weight)]
            for rule, intent, weight in (("questions", "faq", 300), ("default", "refund", 200))
        },
    )


def test_each_remedy_edits_only_its_own_lines_and_has_a_replayed_cost(api):
    store_advice_traffic(api)
    viewer = api.create_client("viewer")
    costs = {
        advice_id: (remedy["requests"], round(remedy["cost_before"], 6), round(remedy["cost_after"], 6))
        for advice_id, remedy in get_remedies(viewer).items()
    }
    assert costs == {
        "falling_back:questions": (300, 0.3, 1.5),
        "unmatched_intent:refund": (200, 1, 1),
        "mergeable:reports": (0, 0, 0),
    }
    moved, added, merged = (api.get("insights/remedy", id=advice_id)["source"] for advice_id in costs)
    assert moved == SOURCE.replace(
        "small  # cheap\n    fallback: medium", "medium  # cheap\n    fallback: small"
    )
    route = "  - name: refund\n    match: {intent: refund}\n    target: medium\n    fallback: small\n"
    assert added == SOURCE.replace("\ndefault:", f"{route}\ndefault:")
    assert merged == SOURCE.replace("{intent: report}", "{intent: [report, audit]}").replace(
        "  - name: audits\n    match: {intent: audit}\n    target: large\n", ""
    )
    assert api.get()["stable"]["number"] == 1


def test_cli_writes_a_new_file_that_names_its_base(api, tmp_path):
    store_advice_traffic(api)
    path = tmp_path / "draft.yaml"
    command = next(
        line for line in api.run_cli("insights", "advice").output.splitlines() if "=unmatched" in line
    )
    arguments = [*shlex.split(command)[1:-1], str(path)]
    assert "cost $1.00 now and $1.00 after" in api.run_cli(*arguments).output
    text = path.read_text()
    assert text.startswith(f"# x-gearplane-base: {api.namespace}@1/")
    assert "File exists" in api.run_cli(*arguments).output
    assert path.read_text() == text
    api.publish(text, base=1)
    assert "No advice with the id" in api.run_cli(*arguments).output


def test_rule_is_dead_only_if_it_is_old_and_unused_in_ample_recent_traffic(api, server):
    config = build_support_config()
    api.publish(config)
    store_rows(api, *(build_row(calls=2000, age_s=days * DAY) for days in range(6)))
    assert get_remedies(api) == {"rarely_hit:reports": None}

    database = Database(server.database_url)
    with database.begin_write() as session:
        update = sa.update(ReleaseRow).where(ReleaseRow.namespace == api.namespace)
        session.execute(update.values(created_at=get_utc_now() - timedelta(days=20)))
    database.close()
    config["routes"].append({"name": "new", "match": {"intent": "new"}, "target": "medium"})
    api.publish(config, base=1)
    (advice_id,) = get_remedies(api)
    draft = api.get("insights/remedy", id=advice_id)
    assert [route["name"] for route in load_config(draft["source"]).data["routes"]] == ["questions", "new"]
    assert draft["base"] == 2

    store_rows(api, build_row("reports", age_s=25 * DAY))
    assert get_remedies(api) == {"rarely_hit:reports": None}


def test_merges_and_deletions_never_change_a_route(api):
    generator, intents = random.Random(3), list("abcdefghijkl")
    requests = [
        Features(intent=intent, labels={"tier": tier}, est_input_tokens=size)
        for intent in intents
        for tier in "xyz"
        for size in (1, 500)
    ]

    def list_chains(config):
        return [decide_route(Arm(config.rules), features).chain for features in requests]

    kinds = set()
    for version in range(6):
        extras = [{}, {}, {"labels": {"tier": "x"}}, {"labels": {"tier": "y"}}, {"est_input_tokens_lt": 100}]
        routes = [
            {
                "name": f"rule-{index}",
                "match": {"intent": generator.sample(intents, generator.randint(1, 2))}
                | generator.choice(extras),
                "target": generator.choice(["small", "large"]),
            }
            | ({"priority": index} if generator.random() < 0.2 else {})
            for index in range(14)
        ]
        api.publish(build_support_config(routes=routes), base=version)
        expected = list_chains(load_config(api.get(f"versions/{version + 1}")["source"]))
        for advice_id in get_remedies(api):
            kinds.add(advice_id.partition(":")[0])
            assert list_chains(load_config(api.get("insights/remedy", id=advice_id)["source"])) == expected
    assert kinds == {"mergeable", "unreachable"}


def test_rules_whose_names_key_a_budget_or_a_split_are_not_merged(api):
    settings = [{"target": "small", "budget": {"per_day": 5}}, {"split": {"small": 50, "large": 50}}] * 2
    routes = [
        {"name": name, "match": {"intent": name}} | fields
        for name, fields in zip("abcd", settings, strict=True)
    ]
    api.publish(build_support_config(routes=routes))
    assert get_remedies(api) == {}
