"""`gearplane profile`: the figures, the column suggestions and the starter config."""

import csv
import gzip
import io
import json
import random
import shlex

import pytest
from click.testing import CliRunner

from control_plane.analysis.lint import lint
from control_plane.analysis.profile.aggregation import MAX_INTENTS
from control_plane.cli import main
from runtime_agent.rules import load_config

LARGE = {"provider": "cloud", "priority": 1, "context_window": 200_000, "cost_per_k": 0.01}
MEDIUM = {"provider": "cloud", "priority": 2, "context_window": 200_000, "cost_per_k": 0.002}
SMALL = {"provider": "local", "priority": 3, "context_window": 4000, "cost_per_k": 0.0001}
POOL = {"large": LARGE, "medium": MEDIUM, "small": SMALL}
HEADER = ("intent", "input_tokens", "output_tokens", "tools_count")
ROWS = [("faq", 100, 20, 0)] * 60 + [("summary", 5000, 300, 0)] * 30 + [("agent", 900, 200, 4)] * 10


def format_csv(rows, header=HEADER):
    csv.writer(text := io.StringIO()).writerows([header, *rows])
    return text.getvalue()


def format_json_lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.fixture
def run_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GEARPLANE_URL", raising=False)

    def run_command(content, *options, models=None):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        if models:
            (tmp_path / "pool.json").write_text(json.dumps({"models": models}))
            options += ("--models", "pool.json", "--output", "starter.yaml")
        return CliRunner().invoke(main, ["profile", "log", *options], catch_exceptions=False)

    return run_command


def parse_result(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def get_chains(profile):
    return {route["name"]: [route["target"], *route["fallback"]] for route in profile["starter"]["routes"]}


def test_gzipped_log_gives_each_intents_figures(run_profile):
    rows = [("faq", size, 10, 0 if size % 4 else 2, 0.5, "$0.01") for size in range(1, 1001)]
    content = format_csv([*rows, *[("plan", 7, "", 0, "", "")] * 250], (*HEADER, "Latency S", "cost"))
    profile = parse_result(run_profile(gzip.compress(content.encode()), "--json"))
    faq, plan = profile["groups"]
    assert (faq["share"], faq["tools_share"], faq["latency_ms"]["p50"]) == (0.8, 0.25, 500)
    expected = {"p50": 500, "p90": 900, "p95": 950, "p99": 990, "mean": 500.5, "max": 1000}
    assert faq["input_tokens"] == pytest.approx(expected, rel=0.01)
    assert (faq["cost"], plan["cost"], plan["output_tokens"]) == (pytest.approx(10), None, None)
    assert profile["warnings"] == ["The cost of 20.0% of requests is unknown, and is left out."]


def test_log_without_intents_is_grouped_by_size_and_names_what_is_absent(run_profile):
    output = run_profile("input_tokens\n100\n200\n9000\n").stdout
    assert "(0–499 tokens)" in output
    assert "(8,000–31,999 tokens)" in output
    assert "not mapped: intent, output_tokens, tools_count, latency, cost" in output
    assert "too few rows" in output


def test_intents_that_differ_only_in_spelling_get_a_warning(run_profile):
    assert '"faq" and "FAQ." differ only in spelling' in run_profile("intent\nfaq\nFAQ.\n").stdout


def test_model_column_is_priced_by_the_pool_and_then_by_list_prices(run_profile):
    rows = [("a", 1000, 0, "large"), ("b", 1000, 0, "openai/gpt-4o"), ("c", 1000, 0, "private")] * 10
    profile = parse_result(run_profile(format_csv(rows, (*HEADER[:3], "model")), "--json", models=POOL))
    assert [group["cost"] for group in profile["groups"]] == [pytest.approx(0.1), pytest.approx(0.025), None]
    assert any('No price is known for "private"' in warning for warning in profile["warnings"])


OPENAI_RECORD = {
    "meta": {"app.task": "faq"},
    "request": {"max_tokens": 900, "tools": [{}, {}]},
    "calls": [{"usage": {"prompt_tokens": 70, "completion_tokens": 5, "total_tokens": 75}}],
}
ANTHROPIC_USAGE = {"input_tokens": 60, "cache_read_input_tokens": 10, "output_tokens": 5}


@pytest.mark.parametrize(
    "content",
    [
        format_json_lines({"error": "timeout"}, OPENAI_RECORD),
        format_json_lines({"usage": ANTHROPIC_USAGE}),
        format_json_lines({"usageDetails": {"input": 70, "output": 5}, "input": "Hello"}),
        format_csv([("2027-01-01", 70, 5)], ("TIMESTAMP", "ContextTokens", "GeneratedTokens")),
        format_csv([(1, json.dumps({"usage": ANTHROPIC_USAGE}))], ("id", "Full response")),
    ],
)
def test_suggested_options_can_be_pasted(run_profile, content):
    result = run_profile(content)
    assert result.exit_code == 1
    options = next(line for line in result.stderr.splitlines() if line.startswith("  --column"))
    total = parse_result(run_profile(content, *shlex.split(options), "--json"))["total"]
    assert (total["input_tokens"]["max"], total["output_tokens"]["max"]) == (70, 5)


@pytest.mark.parametrize("path", ["meta.app.task", 'meta["app.task"]'])
def test_paths_reach_dotted_keys_and_list_items_and_count_lists(run_profile, path):
    columns = [f"intent={path}", "tools_count=request.tools", "input_tokens=calls.-1.usage.prompt_tokens"]
    content = format_json_lines(OPENAI_RECORD, OPENAI_RECORD | {"request": {}})
    [group] = parse_result(run_profile(content, *(f"--column={text}" for text in columns), "--json"))[
        "groups"
    ]
    assert (group["name"], group["tools_share"], group["input_tokens"]["p50"]) == ("faq", 0.5, 70)


def test_replay_reads_paths_from_a_gzipped_log(run_profile, tmp_path):
    run_profile(format_csv(ROWS), models=POOL)
    (tmp_path / "nested").write_bytes(gzip.compress(format_json_lines(OPENAI_RECORD).encode()))
    options = ["--traffic", "nested", "--column", "intent=meta.app.task", "--json"]
    replay = parse_result(CliRunner().invoke(main, ["replay", "starter.yaml", *options]))
    assert list(replay["after"]["rules"]) == ["light"]


def test_ambiguous_columns_are_explained_and_not_read(run_profile):
    rows = [(name, 5, 2, 0.1, 0.2) for name in ("chat", "search")] * 10
    content = format_csv(rows, ("kind", "input_tokens", "latency", "spend", "total_cost"))
    profile = parse_result(run_profile(content, "--json"))
    assert {"intent", "latency", "cost"} <= set(profile["absent"])
    assert {item["name"]: item["cause"] for item in profile["suggestions"] if item["is_ambiguous"]} == {
        "intent": "This is suggested by the column's values, and not by its name.",
        "latency": '"latency" could be in milliseconds or in seconds.',
        "cost": 'Several columns could hold it: "spend" and "total_cost".',
    }


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (format_json_lines(OPENAI_RECORD), ["--column", "intent=meta.tsk"], 'no column "meta.tsk"'),
        ('intent,usage\na,"{""n"": 1}"\n', ["--column", "cost=usage.m"], 'did you mean "usage.n"'),
        (gzip.compress(format_csv(ROWS).encode())[:-12], [], "gzip data is damaged or incomplete"),
        (format_csv(ROWS[:3]), [], "needs at least 20 rows, and the log has 3"),
        ("intent\n" + "faq\n" * 50, [], "needs the requests' sizes"),
    ],
)
def test_unusable_log_names_the_cause_and_writes_nothing(run_profile, tmp_path, content, options, expected):
    result = run_profile(content, *options, models=POOL)
    assert (result.exit_code, expected in result.stderr) == (1, True), result.output
    assert not (tmp_path / "starter.yaml").exists()


def test_starter_has_three_tiers_that_fit_and_no_lint_finding(run_profile, tmp_path):
    profile = parse_result(run_profile(format_csv(ROWS), "--json", models=POOL))
    assert get_chains(profile) == {
        "light": ["small", "medium", "large"],
        "standard": ["medium", "large"],  # "small" cannot hold a summary
        "heavy": ["large", "medium", "small"],
        "default": ["large", "medium"],
    }
    config = load_config((tmp_path / "starter.yaml").read_bytes())
    assert lint(config) == []
    assert all(route["note"] for route in config.data["routes"])


@pytest.mark.parametrize("intents", [("a", "b", "c", ""), ("",)])
def test_saving_equals_a_replay_of_the_written_file(run_profile, intents):
    rng = random.Random(1)
    rows = []
    for _ in range(2000):
        index = rng.randrange(len(intents))
        size = int(rng.lognormvariate(5.5 + index, 1.2))
        rows.append((intents[index], size, rng.randrange(400), int(rng.random() < 0.02), "large"))
    small = SMALL | {"capabilities": []}
    content = format_csv(rows, (*HEADER, "model"))
    starter = parse_result(run_profile(content, "--json", models=POOL | {"small": small}))["starter"]
    replay = parse_result(CliRunner().invoke(main, ["replay", "starter.yaml", "--traffic", "log", "--json"]))
    saving = starter["savings"][0]
    assert saving["cost"] == pytest.approx(replay["after"]["total"]["cost"])
    assert saving["baseline"] == "log"
    assert saving["baseline_cost"] == pytest.approx(sum(row[1] + row[2] for row in rows) / 1000 * 0.01)
    assert saving["share"] > 0


@pytest.mark.parametrize(
    ("models", "expected_targets", "expected_warning"),
    [
        ({"large": LARGE}, ["large"] * 3, "Every tier has the same model"),
        ({"large": LARGE, "medium": MEDIUM}, ["medium", "large", "large"], ""),
        (
            {"a": {"provider": "p", "cost_per_k": 0.1}, "b": {"provider": "p", "cost_per_k": 1}},
            ["a", "b", "b"],
            "a higher price is taken to mean stronger",
        ),
        (
            {"a": {"provider": "p", "priority": 2}, "b": {"provider": "p", "priority": 1}},
            ["a", "b", "b"],
            "The saving is unknown",
        ),
        ({"a": {"provider": "p"}, "b": {"provider": "p"}}, ["a"] * 3, '"b" can only be a fallback'),
    ],
)
def test_small_unranked_and_unpriced_pools(run_profile, models, expected_targets, expected_warning):
    profile = parse_result(run_profile(format_csv(ROWS), "--json", models=models))
    assert [get_chains(profile)[tier][0] for tier in ("light", "standard", "heavy")] == expected_targets
    assert expected_warning in " ".join(profile["starter"]["warnings"])


def test_intent_stays_on_the_cheaper_model_that_already_serves_it(run_profile):
    content = format_csv([("agent", 900, 200, 4, "medium")] * 50, (*HEADER, "model"))
    [route, _] = parse_result(run_profile(content, "--json", models=POOL))["starter"]["routes"]
    assert (route["target"], "already serves" in route["note"]) == ("medium", True)


def test_awkward_intents_survive_yaml_or_go_to_the_default(run_profile, tmp_path):
    routable = [
        "no",
        "1e3",
        "0o7",
        "null",
        "a: b # c",
        "[x], *y",
        "翻译",
        "'\"\\",
        "a\u2028b",
        "<<",
        "😀",
        "a?b",
    ]
    intents = [*routable, " padded", "line\nbreak", "\x1b[31m", "x" * 500]
    content = format_json_lines(*[{"intent": name, "input_tokens": 9} for name in intents] * 5)
    assert "\x1b" not in run_profile(content, models=POOL).stdout
    [route] = load_config((tmp_path / "starter.yaml").read_bytes()).data["routes"]
    assert route["match"]["intent"] == routable


def test_intents_are_bounded_with_no_row_lost_and_a_late_large_one_is_kept(run_profile):
    rows = [(f"rare-{index}", 10, 1, 0) for index in range(3 * MAX_INTENTS)] + [("late", 10, 1, 0)] * 500
    profile = parse_result(run_profile(format_csv(rows), "--json", models=POOL))
    assert len(profile["groups"]) <= MAX_INTENTS + 1
    assert sum(group["rows"] for group in profile["groups"]) == len(rows)
    assert (profile["groups"][0]["name"], profile["groups"][0]["rows"]) == ("late", 500)
    assert profile["starter"]["savings"][0]["baseline_cost"] == pytest.approx(len(rows) * 11 / 1000 * 0.01)


def test_existing_output_is_overwritten_only_with_force(run_profile, tmp_path):
    (path := tmp_path / "starter.yaml").write_text("mine")
    assert "--force" in run_profile(format_csv(ROWS), models=POOL).stderr
    assert path.read_text() == "mine"
    assert run_profile(format_csv(ROWS), "--force", models=POOL).exit_code == 0
    assert "routes:" in path.read_text()
