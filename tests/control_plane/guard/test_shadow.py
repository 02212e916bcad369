"""Tests of shadow stages on a real server, whose agents' reports are sent through the API."""

import itertools
import json
import time

import pytest

from tests.control_plane.releases.test_approvals import create_user_api
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient, WebhookReceiver, invite_user
from tests.support.traffic import generate_steady_traffic, serve_requests

STABLE = build_support_config("large")
CHEAPER = build_support_config()
RULE = STABLE["routes"][0]["name"]
TO_EVERYONE = {"stages": [{"percent": 100}]}
CONTROLS = {"controls": {"wins": 20}}
EQUAL = CONTROLS | {"judged": {"wins": 50, "ties": 1400, "losses": 50}}
WORSE = CONTROLS | {"judged": {"wins": 5, "ties": 20, "losses": 175}, "loss_reasons": {"judge": 175}}

_batch_numbers = itertools.count(1)


@pytest.fixture(autouse=True)
def _publish_stable(api):
    api.publish(STABLE)


def send_report(api, instance="one", counts=None, demand=None, version=2, **status):
    status = {
        "release": api.get()["release"]["sequence"],
        "version": 1,
        "canary_version": version,
        "providers": ["cloud", "local"],
        "features": ["shadow"],
    } | status
    fields = {"instance": instance, "service": "chat", "host": "web", "pid": 1, "status": status}
    if counts:
        shadow = {"version": version, "rules": counts}
        fields["batches"] = [{"number": next(_batch_numbers), "sealed_at": time.time(), "shadow": shadow}]
    if demand:
        fields["shadow"] = {"version": version, "spent": demand[0], "requested": demand[1]}
    return api.post("reports", **fields)["shadow"]


def wait_for_rollout(api, predicate):
    return wait_until(lambda: predicate(rollout := api.get("rollout")) and rollout, 60)


def wait_for_alert(api):
    def find_alerts():
        return [event for event in api.get("audit")["events"] if event["action"] == "alert.guard_waiting"]

    (alert,) = wait_until(find_alerts, 60)
    return alert["details"]["reason"]


def write_config(tmp_path, config):
    (path := tmp_path / "config.json").write_text(json.dumps(config))
    return path


def test_shadow_serves_nobody_and_is_shown_as_a_shadow(api, server, tmp_path):
    result = api.run_cli("publish", write_config(tmp_path, CHEAPER), "-m", "Cheaper", "--shadow", 100)
    assert "Version 2 runs as a shadow, and serves nobody." in result.stdout, result.output
    assert api.get()["release"]["shadow"] == {"percent": 100, "judge": "large", "cap": 20}
    with server.create_agent(api.namespace) as agent:
        assert {agent.route(intent="faq", key=str(key)).model for key in range(200)} == {"large"}
    assert api.post("explain", features={"intent": "faq", "key": "someone"})["version"] == 1
    assert "Shadow     serves nobody" in api.run_cli("status").stdout
    assert "shadow" in api.run_cli("history").stdout

    assert "its judge" in api.run_cli("models", "disable", "large", "-m", "Outage").output
    assert api.get()["release"]["shadow"]["judge"] == "large"
    assert api.run_cli("canary", 5).exit_code == 0
    release = api.get()["release"]
    assert (release["canary_percent"], release["shadow"]) == (5, None)


def test_worse_shadow_is_ended_with_its_rule_and_model(api):
    api.publish(CHEAPER, shadow={}, guard=TO_EVERYONE)
    send_report(api, counts={RULE: WORSE})
    result = api.run_cli("canary", "--wait", "--timeout", 60)
    assert result.exit_code == 1
    assert f"The rule '{RULE}' calls 'small'" in result.stdout.replace('"', "'")
    assert "The shadow run of version 2 was ended by system:guard." in result.stdout
    assert "175: The judge preferred stable's answer" in result.stdout
    assert api.get()["stable"]["number"] == 1
    assert send_report(api, demand=(0, 1))["is_closed"]


@pytest.mark.parametrize(
    ("options", "expected_output", "expected_text"),
    [
        ((), "Ended the shadow run of version 3. Version 2 still", "Ended the shadow run of version 3"),
        (("--to", 1), "Rolled back. Version 1 takes all traffic.", "Rolled back to version 1"),
    ],
)
def test_only_a_change_of_live_traffic_is_announced_as_a_rollback(
    api, options, expected_output, expected_text
):
    api.publish(build_support_config("medium"))
    api.publish(CHEAPER, shadow={})
    with WebhookReceiver() as receiver:
        api.post("/webhooks", name="chat", url=receiver.url, namespace=api.namespace)
        assert expected_output in api.run_cli("rollback", *options).stdout
        (payload,) = wait_until(receiver.get_payloads)
    assert payload["type"] == "release.rollback"
    assert expected_text in payload["text"]


def test_passed_shadow_is_promoted_with_no_canary(api):
    api.publish(CHEAPER, shadow={}, guard=TO_EVERYONE)
    send_report(api, counts={RULE: EQUAL})
    assert api.run_cli("canary", "--wait", "--timeout", 60).exit_code == 0
    assert api.get()["stable"]["number"] == 2


def test_passed_shadow_with_no_stage_waits_and_its_verdict_is_final(api):
    api.publish(CHEAPER, shadow={})
    send_report(api, counts={RULE: EQUAL})
    assert "the draft won 50 and lost 50" in wait_for_alert(api)
    assert send_report(api, counts={RULE: WORSE | {"judge_cost": 3}}, demand=(0, 1))["is_closed"]
    rollout = wait_for_rollout(api, lambda rollout: rollout["shadow"]["spent"] == 3)
    assert (rollout["state"], rollout["judgement"]["verdict"]) == ("running", "safe")


def build_totals(cost, latency_step):
    return {"calls": 1500, "cost": cost, "latencies": {latency_step: 1500}}


@pytest.mark.parametrize(
    ("counts", "expected_text"),
    [
        (EQUAL | {"stable": build_totals(1, 30), "draft": build_totals(2, 30)}, "cost per call"),
        (EQUAL | {"stable": build_totals(1, 30), "draft": build_totals(1, 40)}, "latency"),
        ({"unjudged": 10_000}, "limit of 10,000 pairs"),
    ],
)
def test_shadow_that_cannot_justify_promotion_waits(api, counts, expected_text):
    api.publish(CHEAPER, shadow={}, guard=TO_EVERYONE)
    send_report(api, counts={RULE: counts})
    assert expected_text in wait_for_alert(api)
    assert api.run_cli("canary", "--wait", "--timeout", 60).exit_code == 3
    assert api.get()["stable"]["number"] == 1


def test_rule_whose_requests_were_all_skipped_blocks_the_next_stage(api):
    api.publish(CHEAPER | {"default": {"target": "small"}}, shadow={}, guard=TO_EVERYONE)
    send_report(api, counts={RULE: EQUAL, "default": {"skipped": {"irreversible": 500}}})
    assert "were skipped, so their quality is unknown" in wait_for_alert(api)


def test_grants_stay_within_the_cap_and_leave_some_for_others(api):
    api.publish(CHEAPER, shadow={"cap": 8})
    grants = {"greedy": send_report(api, "greedy", demand=(0, 1000))["amount"]}
    assert send_report(api, "greedy", demand=(0, 1000))["amount"] == grants["greedy"] == 4
    assert send_report(api, "modest", demand=(0, 1))["amount"] == 1
    assert send_report(api, "modest", demand=(0, 0))["amount"] == 0
    for instance in ["a", "b", "c"] * 6:  # "greedy" is dead, and keeps its grant
        grants[instance] = send_report(api, instance, demand=(grants.get(instance, 0), 1000))["amount"]
        assert sum(grants.values()) <= 8
    assert sum(grants.values()) > 7.99


def test_spent_cap_is_reported_and_can_be_raised(api):
    api.publish(CHEAPER, shadow={"cap": 1})
    send_report(api, counts={RULE: {"skipped": {"spending_cap": 1}}}, demand=(0.95, 1.1))
    assert "cap of $1.00 is all but spent" in wait_for_alert(api)
    send_report(api, counts={RULE: {"checked": {"ties": 1}}})
    rollout = wait_for_rollout(api, lambda rollout: rollout["shadow"]["quality"]["scopes"][0]["ties"])
    assert rollout["judgement"]["needs_manual_promotion"]
    assert "must be at least 1" in api.run_cli("canary", "--shadow-cap", 0.5).output
    assert api.run_cli("canary", "--shadow-cap", 3).exit_code == 0
    assert not api.get("rollout")["judgement"]["needs_manual_promotion"]
    assert send_report(api, demand=(0.95, 1.1))["amount"] == 1.1


@pytest.mark.parametrize(
    ("report", "expected_text"),
    [
        ({"features": []}, "too old"),
        ({"counts": {RULE: {"stable_failures": 1}}}, "stable's model fails"),
        ({"providers": None}, "only route requests"),
        ({"counts": {RULE: {"skipped": {"judge_unbound": 1}}}}, "not bound the judge's provider"),
    ],
)
def test_rollout_says_why_no_pair_arrives(api, report, expected_text):
    api.publish(CHEAPER, shadow={})
    send_report(api, **report)
    wait_for_rollout(api, lambda rollout: expected_text in rollout["judgement"]["reason"])


def test_review_sizes_the_cap_from_traffic_and_warns_of_a_new_provider(api, server):
    stable = build_support_config("large")
    stable["models"]["outsider"] = {"provider": "elsewhere", "cost_per_k": 0.1}
    with server.create_agent(api.namespace) as agent:
        serve_requests(agent, range(100))
    plan = wait_until(lambda: (plan := api.post("review", config=CHEAPER)["shadow"])["cost"] and plan)
    # 600 tokens on small, and 2.2 calls of 1,050 tokens on large.
    assert plan["cost"] == pytest.approx(1500 * (0.0006 + 2.2 * 0.021))
    assert (plan["cap"], plan["rules"], plan["warnings"]) == (140, [RULE], [])

    outcome = api.publish(CHEAPER | {"models": stable["models"]}, shadow={"judge": "outsider"})
    assert "would reach the provider" in outcome["warnings"][0]


def build_private_config(target, report_target="large"):
    config = build_support_config(target)
    config["models"] |= {
        "private": {"provider": "local", "priority": 4},
        "private-mini": {"provider": "local", "priority": 5},
    }
    config["routes"][0]["fallback"] = []
    config["routes"][1]["target"] = report_target
    return config


def test_default_judge_keeps_prompts_at_the_providers_of_their_rule(api):
    api.publish(build_private_config("private"))
    config = build_private_config("private-mini", "small")
    error = api.post_expecting_error("publish", config=config, reason="Two providers", shadow={})
    assert error["code"] == "judge_required"
    assert f'"{RULE}" would reach the provider "cloud"' in error["message"]
    outcome = api.publish(build_private_config("private-mini"), shadow={})
    assert (outcome["release"]["shadow"]["judge"], outcome["warnings"]) == ("private", [])


def change_route(**fields):
    route = {name: value for name, value in STABLE["routes"][0].items() if name != "target"}
    return STABLE | {"routes": [route | fields, *STABLE["routes"][1:]]}


def change_model(**fields):
    return STABLE | {"models": STABLE["models"] | {"large": STABLE["models"]["large"] | fields}}


GEARS = {"fast": "small", "slow": "large"}


@pytest.mark.parametrize(
    ("before", "after", "moves_traffic"),
    [
        (STABLE, change_model(timeout_ms=999, cost_per_k=1), False),
        (STABLE, change_model(model="another"), True),
        (STABLE, change_model(params={"temperature": 2}), True),
        (STABLE, change_route(target="large", name="renamed"), False),
        (change_route(split={"small": 1, "large": 1}), change_route(split={"small": 5, "large": 5}), False),
        (change_route(split={"small": 1, "large": 1}), change_route(split={"small": 2, "large": 1}), True),
        (change_route(gears=GEARS), change_route(gears=GEARS | {"high": 0.9}), True),
        (change_route(gears=GEARS), change_route(gears=GEARS, max_latency_ms=5000), False),
    ],
)
def test_review_suggests_a_shadow_only_if_traffic_moves(api, before, after, moves_traffic):
    api.publish(before)
    assert bool(api.post("review", config=after)["shadow"]) == moves_traffic


@pytest.mark.parametrize(
    ("config", "options", "expected_text"),
    [
        (CHEAPER, ["--shadow", 5, "--judge", "larg"], "must be a chat model"),
        (CHEAPER, ["--shadow", 101], "from 0.01 to 100"),
        (CHEAPER, ["--shadow", 5, "--shadow-cap", "nan"], "an amount above 0"),
        (CHEAPER, ["--shadow", 5, "--canary", 5], "not both"),
        (CHEAPER, ["--stages", "5,shadow"], "must be the first stage"),
        (CHEAPER, ["--judge", "large"], "need --shadow"),
        (change_model(timeout_ms=999), ["--stages", "shadow,100"], "nothing to compare"),
    ],
)
def test_invalid_shadow_is_refused(api, tmp_path, config, options, expected_text):
    result = api.run_cli("publish", write_config(tmp_path, config), "-m", "Try", *options)
    assert expected_text in result.output
    assert result.exit_code != 0
    assert api.get()["release"]["action"] == "publish"


def test_shadow_stage_is_skipped_if_no_model_changes(api):
    outcome = api.publish(change_model(timeout_ms=999), shadow={}, guard={"stages": [{"percent": 5}]})
    assert outcome["release"]["canary_percent"] == 5
    assert "It starts as a canary" in outcome["warnings"][0]


STAGES = [{"percent": 30, "least_s": 0}, {"percent": 100}]


def test_change_of_model_with_no_evidence_keeps_its_share(api, server):
    api.publish(CHEAPER, canary_percent=30, guard={"stages": STAGES})
    with server.create_agent(api.namespace) as agent, generate_steady_traffic(agent):
        assert "no evidence on quality" in wait_for_alert(api)
        assert api.run_cli("canary", "--wait", "--timeout", 60).exit_code == 3
    assert api.get()["release"]["action"] == "canary"


@pytest.mark.parametrize("evidence", ["shadow", "off"])
def test_canary_of_another_model_is_promoted_after_a_shadow_or_with_quality_off(api, server, evidence):
    if evidence == "shadow":
        api.publish(CHEAPER, shadow={}, guard={"stages": STAGES})
        send_report(api, counts={RULE: EQUAL})
    else:
        api.publish(CHEAPER, canary_percent=30, guard={"stages": STAGES, "tolerances": {"quality": None}})
    with server.create_agent(api.namespace) as agent, generate_steady_traffic(agent):
        wait_for_rollout(api, lambda rollout: rollout["state"] == "promoted")


def test_good_feedback_is_evidence_on_quality(api, server):
    api.publish(CHEAPER, canary_percent=30, guard={"stages": STAGES})
    with server.create_agent(api.namespace) as agent:
        for key in range(10_000):
            decision = agent.route(intent="faq", key=str(key))
            reply_id = agent.record(decision, ok=True, latency_ms=100, input_tokens=500, output_tokens=100)
            if key % 3 == 0:
                agent.feedback(reply_id, good=True)
        wait_for_rollout(api, lambda rollout: rollout["state"] == "promoted")


def test_shadow_does_not_cover_a_rule_that_had_no_traffic_until_the_canary(api, server):
    api.publish(CHEAPER | {"default": {"target": "small"}}, shadow={}, guard={"stages": STAGES})
    send_report(api, counts={"default": EQUAL})
    with server.create_agent(api.namespace) as agent, generate_steady_traffic(agent):
        assert f'The model changes on "{RULE}", with no evidence' in wait_for_alert(api)


def test_approval_starts_the_proposed_shadow(api):
    api.post("protection", protected=True)
    author, approver = create_user_api(api), create_user_api(api)
    proposal_id = author.publish(CHEAPER, base=1, shadow={"percent": 7, "judge": "medium"})["proposal"]
    assert "shadow" in approver.run_cli("proposals", "list").stdout
    page = sign_in_editor(api).get(f"/n/{api.namespace}/proposals/{proposal_id}").text
    assert "A shadow run, which serves nobody" in page
    assert "compares 7% of the requests" in approver.run_cli("proposals", "approve", proposal_id).stdout
    assert api.get()["release"]["shadow"] == {"percent": 7, "judge": "medium", "cap": 20}


def sign_in_editor(api):
    return ConsoleHttpClient(api.url).accept_invitation(invite_user(api, "editor")[1])


def test_console_warns_of_a_new_judge_then_starts_and_shows_the_shadow(api):
    console, path = sign_in_editor(api), f"/n/{api.namespace}"
    config = CHEAPER | {"models": CHEAPER["models"] | {"outsider": {"provider": "elsewhere"}}}
    form = {"source": json.dumps(config), "base": 1, "reason": "Try", "to": "shadow", "guard": "on"}
    form |= {"failures": 1, "shadow_judge": "outsider", "shadow_cap": 2, "reviewed_judge": "large"}
    review_url = console.post(f"{path}/publish", path, **form).headers["Location"]
    assert "would reach the provider" in console.get(review_url).text
    assert api.get()["canary"] is None
    console.post(f"{path}/publish", path, **form | {"reviewed_judge": "outsider"})
    assert api.get("rollout")["settings"]["tolerances"]["quality"] == 0.05

    for cap in ("nan", 6):
        console.post(f"{path}/shadow", path, cap=cap, expect=api.get()["release"]["sequence"])
    send_report(api, counts={"<i>rule</i>": {"checked": {"ties": 9}, "skipped": {"irreversible": 1}}})
    page = wait_until(lambda: "The request is irreversible" in (page := console.get(path).text) and page)
    assert "$0.00 / $6.00" in page
    assert "&lt;i&gt;rule" in page


def test_canary_with_twenty_users_advises_a_shadow(api, server):
    api.publish(CHEAPER, canary_percent=1, guard={"stages": STAGES})
    with server.create_agent(api.namespace) as agent:
        serve_requests(agent, list(range(20)) * 100)
    assert "publish with the stages shadow,100" in wait_for_alert(api)
