"""`gearplane train`, from files to the routing of the config that it writes."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from control_plane.cli import main
from control_plane.evaluation.pair_files import write_pairs
from runtime_agent.protocol.shadow import PairResult
from runtime_agent.routing import Arm
from runtime_agent.routing.gears import GearStateCache
from runtime_agent.rules import load_config
from runtime_agent.shadow.answers import Answer
from runtime_agent.shadow.model_calls import ModelResult
from runtime_agent.shadow.pairs import PAIR_FORMAT, Pair
from tests.runtime_agent.rules.configs import build_chat_request, route_request
from tests.support.outcomes import WEAK_SUBJECTS, build_rows

SOURCE = """\
# Support
models:
  small: {provider: p, cost_per_k: 0.001}
  large: {provider: p, cost_per_k: 0.01}   # dear

routes:
  - name: help
    gears: &pair
      fast: small  # cheap
      slow: large
      high: 0.9  # tuned
    fallback: []
  - {name: other, match: {intent: other}, gears: *pair}
default: {target: small}
"""
ROWS = build_rows(500)


@pytest.fixture(autouse=True)
def _use_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(SOURCE)


def run_training(*options, rows=ROWS, data="rows.jsonl", route="help"):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    arguments = ["train", "config.yaml", "--route", route, "--data", data, "--output", "new.yaml", *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def route_rows(rows, **features):
    arm, cache = Arm(load_config(Path("new.yaml").read_text()).rules), GearStateCache()
    return [route_request(arm, build_chat_request(row["prompt"]), cache, **features).gear for row in rows]


def build_pair(row, is_reversed, rule="help", models=("small", "large")):
    sides = [ModelResult(name, Answer("text"), input_tokens=1000) for name in models]
    gain = (row["slow"] - row["fast"]) * (-1 if is_reversed else 1)
    return Pair(
        pair_format=PAIR_FORMAT,
        time=0,
        rule=rule,
        prompt=row["prompt"],
        messages=[],
        stable=sides[is_reversed],
        draft=sides[not is_reversed],
        result=PairResult(("loss", "tie", "win")[gain + 1], "judge"),
        currency="USD",
    )


@pytest.mark.parametrize("percent", [10, 60])
def test_slow_share_results_on_new_prompts_with_or_without_a_key(percent):
    summary = json.loads(run_training("--slow-share", f"{percent}%", "--json").stdout)
    assert summary["is_better"]
    assert summary["apgr"] > 0.75 > summary["shipped_apgr"]
    rows = build_rows(1000, seed=1)
    gears = route_rows(rows)
    assert gears.count("slow") / 10 == pytest.approx(percent, abs=5)
    assert route_rows(rows, key="one user") == gears


def test_min_quality_is_kept_on_new_prompts():
    result, rows = run_training("--min-quality", "93"), build_rows(1000, seed=1)
    gears = route_rows(rows)
    quality = sum(row[gear] for row, gear in zip(rows, gears, strict=True)) / sum(row["slow"] for row in rows)
    assert quality == pytest.approx(0.93, abs=0.03)
    assert gears.count("slow") < 350
    assert "is better than the shipped one" in result.stdout
    report = Path("new.train.html").read_text()
    assert "<polyline" in report
    assert WEAK_SUBJECTS[0] not in report + Path("new.yaml").read_text()


def test_only_the_route_changes_and_comments_are_kept():
    Path("config.yaml").write_text(SOURCE, newline="\r\n")
    run_training()
    assert Path("new.yaml").read_bytes().startswith(b"# Support\r\n")
    text = Path("new.yaml").read_text()
    assert [line.partition("#")[2] for line in text.splitlines() if "#" in line] == [
        " Support",
        " dear",
        " cheap",
        " tuned",
    ]
    assert len(text.splitlines()) == len(SOURCE.splitlines()) + 3
    assert load_config(text).data["routes"][1] == load_config(SOURCE).data["routes"][1]


def test_duplicates_do_not_make_noise_look_learned():
    noise = [row | {"fast": other["fast"]} for row, other in zip(ROWS, build_rows(500, 2), strict=True)]
    rows = [
        row | {"prompt": f"#{index} {prompt}"}
        for index in range(3)
        for row in noise
        for prompt in (row["prompt"], row["prompt"].upper())
    ]
    result = run_training(rows=rows)
    assert "3,000 rows, 500 distinct prompts" in result.stdout
    assert "no better than the shipped one" in result.stdout


def test_csv_gives_the_same_config_as_json_lines():
    run_training()
    expected = Path("new.yaml").read_text()
    lines = [f"{row['prompt']};{row['fast']},0;{bool(row['slow'])}" for row in reversed(ROWS)]
    Path("rows.csv").write_text("\r\n".join(["Prompt;Fast;Slow", *lines]), encoding="utf-8-sig")
    assert run_training(data="rows.csv").exit_code == 0
    assert Path("new.yaml").read_text() == expected


def test_pairs_are_mapped_to_the_gears_in_either_order():
    pairs = [build_pair(row, index % 2 == 1) for index, row in enumerate(ROWS)]
    others = [build_pair(ROWS[0], False, rule="other"), build_pair(ROWS[0], False, models=("small", "x"))]
    write_pairs(Path("pairs.jsonl"), pairs + others)
    result = run_training("--slow-share", "25", "--json", data="pairs.jsonl")
    assert "1 that compare other models and 1 of other routes" in result.stderr
    assert json.loads(result.stdout)["cost"] == pytest.approx(0.75 * 0.001 + 0.25 * 0.01, rel=0.02)
    rows = [{"prompt": f"my {subject} from last week"} for subject in ("refund", "parcel")]
    assert route_rows(rows) == ["slow", "fast"]


def test_pairs_of_other_models_are_refused_by_name():
    write_pairs(Path("pairs.jsonl"), [build_pair(ROWS[0], False, models=("small", "medium"))])
    assert 'they compare "small" with "medium"' in run_training(data="pairs.jsonl").stderr


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "too few rows"),
        (ROWS[:9] * 50, "at least 50 distinct prompts, got 9 in 450 rows"),
        ([row | {"fast": 1, "slow": 1} for row in ROWS], "one class alone: slow is equal to fast"),
        ([row | {"fast": 0, "slow": 1} for row in ROWS], "one class alone: slow is better than fast"),
        ([row | {"fast": row["slow"], "slow": row["fast"]} for row in ROWS], "not swapped"),
        ([row | {"slow": 80} for row in ROWS], "different scales"),
        ([*ROWS, ROWS[0] | {"fast": "1,000"}], "line 501: fast must be a score"),
        ([ROWS[0] | {"slow": -1}], "line 1: slow must be a score >= 0"),
        ([{"question": "a", "fast": 1, "slow": 1}], 'lacks prompt; it has "question"'),
        ([ROWS[0] | {"Fast": 1}], "two fields have the same name"),
    ],
    ids=range(10),
)
def test_unusable_data_is_refused_with_its_cause(rows, cause):
    result = run_training(rows=rows)
    assert (result.exit_code, Path("new.yaml").exists()) == (1, False)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("route", "options", "cause"),
    [
        ("hepl", (), 'no route "hepl"'),
        ("default", (), "needs gears with two models"),
        ("help", ("--slow-share", "0.3"), "a percentage from 1 to 100"),
        ("help", ("--slow-share", "3", "--min-quality", "90"), "cannot be used with"),
        ("help", ("--output", "rows.jsonl"), "would overwrite rows.jsonl"),
    ],
)
def test_invalid_options_are_refused(route, options, cause):
    result = run_training(*options, route=route)
    assert result.exit_code
    assert cause in result.stderr
