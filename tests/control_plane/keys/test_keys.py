"""Gateway keys and teams, through the CLI and the API."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest


def run_json(api, command):
    result = api.run_cli(*command.split(), "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_key_is_shown_once_and_each_change_is_audited(api):
    options = "--team 客服 --label plan=pro --budget 100/month --rpm 60 --allow faq --expires 90d"
    secret = run_json(api, f"keys create bot {options}")["key"]
    key = run_json(api, "keys edit bot --rpm none --tpm 5000 --budget 5/day --label plan= --label region=eu")
    assert {name: key[name] for name in ("team", "labels", "budgets", "rpm", "tpm", "intents")} == {
        "team": "客服",
        "labels": {"region": "eu"},
        "budgets": {"month": 100, "day": 5},
        "rpm": None,
        "tpm": 5000,
        "intents": ["faq"],
    }
    assert "$5.00/day, $100.00/month, 5,000 tpm" in api.run_cli("keys", "list").stdout
    assert run_json(api, "teams set 客服 --budget 500/month")["key_count"] == 1
    assert "$500.00/month" in api.run_cli("teams", "list").stdout
    new_secret = api.run_cli("keys", "rotate", "bot", "--overlap", "1h").stdout.strip()
    assert new_secret.startswith("gpk_")
    assert run_json(api, "keys revoke bot")["state"] == "revoked"
    events = api.get("audit")["events"]
    actions = ["key.revoke", "key.rotate", "team.budget", "key.change", "key.create"]
    assert [event["action"] for event in events[:5]] == actions
    assert not any(text in json.dumps([events, api.get("keys")]) for text in (secret, new_secret))
    assert api.post_expecting_error("keys", name="bot")["code"] == "key_exists"
    assert api.post_expecting_error("keys/bot/rotate")["code"] == "key_revoked"


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--budget=100", "AMOUNT/month"),
        ("--budget=1,000/month", "'1,000'"),
        ("--rpm=0", "rpm must be from 1"),
        ("--tpm=999999999999", "tpm must be from 1"),
        ("--label=plan", "NAME=VALUE"),
        ("--label=team=finance", "Set the team instead"),
        ("--team=\x1b[2J", "printable"),
        ("--expires=2020-01-01", "in the future"),
        ("--expires=soon", "90d"),
    ],
)
def test_an_invalid_setting_is_refused_with_its_cause(api, option, cause):
    result = api.run_cli("keys", "create", "bot", option)
    assert (result.exit_code, api.get("keys")["keys"]) == (1, [])
    assert cause in result.stderr


def test_one_of_concurrent_edits_succeeds(api):
    api.post("keys", name="bot")

    def edit_key_and_team(value):
        team = {"name": "support", "revision": 0, "budgets": {"day": value}}
        return (
            api.send_request("PATCH", "keys/bot", json={"revision": 1, "rpm": value}).status,
            api.send_request("POST", "teams", json=team).status,
        )

    with ThreadPoolExecutor(4) as pool:
        key_statuses, team_statuses = zip(*pool.map(edit_key_and_team, range(1, 5)), strict=True)
    assert sorted(key_statuses) == sorted(team_statuses) == [200, 409, 409, 409]
    assert api.get("keys/bot")["rpm"] == key_statuses.index(200) + 1


def test_keys_are_filtered_and_paged(api):
    for name, team in (("a_1", "red"), ("ab", "blue"), ("c", "red")):
        api.post("keys", name=name, team=team)
    api.post("keys/c/revoke")

    def list_names(**query):
        return [key["name"] for key in api.get("keys", **query)["keys"]]

    assert [list_names(search="A_"), list_names(team="red", state="active")] == [["a_1"], ["a_1"]]
    assert list_names(limit=2) + list_names(after=list_names(limit=2)[-1]) == list_names()
