"""Ranges of dates, each model's use, split comparisons, and links to stored requests."""

import html
import re
import shlex
from datetime import timedelta

import pytest
import sqlalchemy as sa

from control_plane.db.engine import Database, get_utc_now
from control_plane.telemetry.rollups import DAY
from control_plane.telemetry.tables import Rollup
from runtime_agent import Agent
from runtime_agent.protocol.shards import ShardCounters
from runtime_agent.protocol.splits import SplitKey
from runtime_agent.testing import Fail, FakeProvider, Say
from tests.control_plane.telemetry.reports import build_row, store_rows
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient, make_unique_name

REQUEST = {"messages": [{"role": "user", "content": "Hello"}]}


def format_day(days_ago):
    return str(get_utc_now().date() - timedelta(days=days_ago))


def build_split_config(**weights):
    config = build_support_config()
    config["routes"][0] = {"name": "questions", "match": {"intent": "faq"}, "split": weights}
    config["models"]["small"] |= {"provider": "broken", "max_retries": 0}
    return config


def get_verdicts(split):
    return {item["metric"]: item["verdict"] for item in split["pairs"][0]["differences"]}


@pytest.fixture
def create_agent(server, api, tmp_path):
    env = server.read_env("agent") | {
        "GEARPLANE_NAMESPACE": api.namespace,
        "GEARPLANE_CACHE_DIR": str(tmp_path),
    }
    with (
        FakeProvider(Say("Hi", input_tokens=900, output_tokens=100)) as cloud,
        FakeProvider(Fail(500)) as broken,
    ):
        yield lambda: Agent.from_env(env, providers={"cloud": cloud.binding, "broken": broken.binding})


def test_range_covers_whole_utc_days_and_is_compared_with_the_days_before(api):
    store_rows(
        api, *(build_row(calls=2**index, age_s=days * DAY) for index, days in enumerate(range(39, 45)))
    )
    api.publish(build_support_config())
    dates = {"since": format_day(41), "until": format_day(40)}
    result = api.get("insights", **dates)
    assert (result["lines"][0]["requests"], result["period_before"]["requests"]) == ([4, 2], 24)
    assert (result["rows"][0]["requests_before"], result["releases"]) == (24, [])
    output = api.run_cli("insights", "--since", dates["since"], "--until", dates["until"]).output
    assert f"from {dates['since']} to {dates['until']}, UTC" in output
    assert "requests -75%" in output
    assert "each step is a day" in output
    assert [api.get("insights", period=period)["total"]["requests"] for period in ("14d", "90d")] == [0, 63]
    notes = " ".join(api.get("insights", since="0001-01-01", until="9999-12-31")["notes"])
    assert f"starts on {format_day(799)}" in notes
    assert "nothing is compared" in notes


def test_invalid_range_names_its_cause(api):
    for query, cause in (
        ({"since": "2026-02-30"}, 'since must be a calendar date in the form YYYY-MM-DD, got "2026-02-30"'),
        ({"since": format_day(1), "until": "03/04/2026"}, "until must be a calendar date"),
        ({"since": format_day(1), "until": format_day(2)}, "is after until"),
        ({"since": format_day(-2)}, "is in the future"),
        ({"since": "2001-01-01", "until": "2001-02-01"}, "kept for 800 days"),
        ({"since": format_day(1), "period": "7d"}, "either period"),
    ):
        assert cause in api.send_request("GET", "insights", fields=query).json()["error"]["message"]


def test_model_usage_has_top_intents_and_mean_tokens_and_states_missing_history(api, server):
    store_rows(
        api,
        build_row(calls=30, input_tokens=6000.0, output_tokens=300.0),
        build_row(intent="refund", calls=10, input_tokens=2000.0, output_tokens=100.0),
        build_row(calls=10, input_tokens=1000.0, output_tokens=200.0, age_s=20 * DAY),
    )
    output = api.run_cli("insights", "models", "--period", "14d").output
    assert "small 40 (+300%) 200 (+100%) 10 (-50%) faq 75.0% (was 100.0%), refund" in " ".join(output.split())

    database = Database(server.database_url)
    with database.begin_write() as session:
        session.execute(sa.delete(Rollup).filter_by(namespace=api.namespace, dimension="model_intent"))
    database.close()
    report = api.get("insights/models", period="14d")
    assert [(usage["mean_input_tokens"], usage["top_intents"]) for usage in report["models"]] == [(200, [])]
    assert "missing for 40 requests of this period and 10 of the period before" in report["notes"][-1]


def test_split_counts_calls_and_ratings_under_the_assigned_model(api, create_agent):
    config = build_split_config(large=60, small=40)
    api.publish(config)
    with create_agent() as agent:
        for user in range(700):
            features = {"intent": "faq", "key": f"user-{user}"}
            reply = agent.complete(REQUEST, **features)
            agent.feedback(reply.id, good=agent.route(**features).first_choice == "large")

    def get_split():
        return api.get("insights/splits")["splits"][0]

    wait_until(
        lambda: sum(model["good_ratings"] + model["bad_ratings"] for model in get_split()["models"]) == 700
    )
    large, small = get_split()["models"]
    assert (large["weight"], large["fallback_rate"], large["good_ratings"]) == (0.6, 0, large["calls"])
    assert (small["fallback_rate"], small["bad_ratings"]) == (1, 700 - large["calls"])
    verdicts = get_verdicts(get_split())
    assert (verdicts["failures"], verdicts["fallbacks"], verdicts["bad_feedback"]) == (
        "within chance",
        "higher",
        "higher",
    )
    assert '"small" is worse than "large" in fallbacks' in api.run_cli("insights", "splits").output
    assert len(api.get("requests", fault="server", model="small")["requests"]) >= 3
    assert api.get("requests", fault="server", model="large")["requests"] == []

    config["default"]["target"] = "large"
    api.publish(config, base=1)
    assert get_split()["models"][0]["calls"] == large["calls"]
    api.publish(build_split_config(large=50, small=50), base=2)
    assert (get_split()["models"][0]["calls"], get_split()["pairs"]) == (0, [])


@pytest.mark.parametrize(
    ("user_count", "failing_users", "expected"),
    [(3, 3, "not enough evidence"), (12, 1, "within chance"), (60, 30, "higher")],
)
def test_split_certainty_depends_on_users_and_not_on_calls(api, user_count, failing_users, expected):
    api.publish(build_split_config(large=50, small=50))
    release = api.get()["release"]["sequence"]
    splits = [
        (
            SplitKey(release, "questions", index, user),
            ShardCounters(5000, 5000 * index * (user < failing_users)),
        )
        for index in (0, 1)
        for user in range(user_count)
    ]
    store_rows(api, build_row(), splits=splits)
    assert get_verdicts(api.get("insights/splits")["splits"][0])["failures"] == expected


def test_doubted_gear_leads_to_the_replies_that_were_rated_bad(api, server, create_agent):
    gears = {"fast": "medium", "slow": "large"}
    api.publish(build_support_config(default={"gears": gears}))
    store_rows(api, build_row("default", "old", gear="slow", scores={"low": [1, 0.1, 0, 0, 0, 0, 0]}))
    with create_agent() as agent:
        reply_ids = [agent.complete(REQUEST, **features).id for features in ({}, {}, {}, {"gear": "fast"})]
        for reply_id, good in zip(reply_ids, (False, True, None, False), strict=True):
            if good is not None:
                agent.feedback(reply_id, good=good)
    wait_until(lambda: any(item["stored_count"] for item in api.get("insights/gears")["doubts"]))
    output = api.run_cli("insights", "gears").output
    assert "default, old: these requests are no longer stored" in output
    command = next(line for line in output.splitlines() if "requests list" in line)
    listing = api.run_cli(*shlex.split(command)[1:]).output
    assert [reply_id in listing for reply_id in reply_ids] == [True, False, False, False]

    console = ConsoleHttpClient(server.url)
    user = api.post("/users", name=f"{make_unique_name('user')}@example.com", roles={api.namespace: "viewer"})
    console.accept_invitation(user["link"])
    page = console.get(f"/n/{api.namespace}/insights/gears").text
    listing = console.get(html.unescape(re.search(r'href="([^"]+)">See the requests', page)[1])).text
    assert [reply_id in listing for reply_id in reply_ids] == [True, False, False, False]
