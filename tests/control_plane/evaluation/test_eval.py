"""`gearplane eval`, against a fake provider on a real socket."""

import json
import logging
import random
import signal
import stat
import subprocess
import sys
import threading
import time
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner

from control_plane.cli import main
from runtime_agent.testing import Fail, FakeProvider, Hang, Say
from tests.support.judges import prefer_real_answer, read_judge_data
from tests.support.synchronization import wait_until

MODELS = {
    "judge": {"provider": "cloud", "priority": 1, "cost_per_k": 0.01, "max_retries": 0},
    "large": {"provider": "cloud", "priority": 2, "cost_per_k": 0.01},
    "small": {"provider": "cloud", "priority": 3, "cost_per_k": 0.001, "max_retries": 0},
}
COMMAND = ["eval", "draft.json", "--against=stable.json", "--cases=cases.jsonl", "--providers=providers.json"]


def write_json(name, data):
    Path(name).write_text(json.dumps(data))


def write_config(name, target, **route):
    routes = [{"name": "faq", "match": {"intent": "faq"}, "target": target, "fallback": "large", **route}]
    write_json(name, {"models": MODELS, "routes": routes, "default": {"target": "large"}})


def write_cases(*cases):
    Path("cases.jsonl").write_text("".join(json.dumps({"intent": "faq"} | case) + "\n" for case in cases))


def build_cases(count):
    return [{"prompt": f"Question {index}"} for index in range(count)]


def run_eval(*options, command=COMMAND):
    return CliRunner().invoke(main, [*command, *options], catch_exceptions=False)


@pytest.fixture(autouse=True)
def provider(tmp_path, monkeypatch):
    monkeypatch.setenv("GEARPLANE_CACHE_DIR", str(tmp_path / "cache"))
    with chdir(tmp_path), FakeProvider() as provider:
        provider.script("judge", prefer_real_answer)
        write_json("providers.json", {"cloud": provider.binding})
        write_config("stable.json", "large", criteria="Polite and exact.")
        write_config("draft.json", "small")
        write_cases(*build_cases(30))
        yield provider


def test_equal_model_passes_and_states_its_cost_first(provider):
    write_cases(*build_cases(30), {"prompt": "Unchanged", "intent": "other"})
    result = run_eval()
    assert result.exit_code == 0
    assert "Cases to run: 30; the same in both configs: 1. The judge is judge." in result.stderr
    assert result.stderr.index("Estimated cost: $") < result.stderr.index("30/30 cases")
    assert "Pass. On these 30 pairs the draft's net loss is 0.0 points" in result.stdout
    assert "too few to show that this holds" in result.stdout
    assert provider.calls == {"large": 30, "small": 30, "judge": 2 * (30 + 21)}
    judged = next(request for request in provider.requests if request.model == "judge")
    assert read_judge_data(judged)["criteria"] == "Polite and exact."
    assert stat.S_IMODE(Path("cases.eval.jsonl").stat().st_mode) == 0o600
    assert run_eval("--strict").exit_code == 3


def test_run_restores_the_log_level(caplog):
    caplog.set_level(logging.INFO, "gearplane")
    assert run_eval().exit_code == 0
    assert logging.getLogger("gearplane").level == logging.INFO


def test_nonsense_model_fails_and_the_report_shows_each_loss_as_text(provider):
    provider.script("small", Say("asdf <script>alert(1)</script>"))
    result = run_eval("--json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["verdict"], summary["total"]["quality"]["losses"]) == (1, "fail", 30)
    report = Path("cases.eval.html").read_text()
    assert report.count("asdf &lt;script&gt;") == report.count("Hello from large.") == 30
    assert "<script" not in report
    provider.reset()
    assert run_eval(command=["eval", "--show=cases.eval.jsonl", "--report=again.html"]).exit_code == 1
    assert Path("again.html").read_text().count("asdf &lt;script&gt;") == 30
    assert not provider.calls


@pytest.mark.parametrize(
    ("expected", "answer", "is_right"),
    [
        ("Paris", "It is **paris**.", True),
        ("Paris", "Comparison", False),
        (4, "So the answer is 4.", True),
        (4, "14, -4, 4.5 or 0.4", False),
        (1200, "It costs $1,200.00", True),
        ("A", "a fine question: B", False),
        (["Peking", "北京"], "首都是北京市", True),
        (False, "That is false.", True),
        ({"equals": "yes"}, " Yes.\n", True),
        ({"equals": "yes"}, "Yes and no", False),
        ({"regex": r"^\d{4}-\d\d$"}, "2027-01", True),
        ({"tool": "search"}, "I would search", False),
    ],
)
def test_expected_answer_is_matched(provider, expected, answer, is_right):
    write_cases({"prompt": "?", "expected": expected})
    provider.script("small", Say(answer))
    total = json.loads(run_eval("--json", "--no-judge").stdout)["total"]
    assert (total["draft"]["accuracy"], total["quality"]["wins"]) == (is_right, is_right)
    assert "judge" not in provider.calls


@pytest.mark.parametrize("verdict", [Fail(500), Say("Both have merit."), Say("Verdict: A")])
def test_useless_judge_is_no_pass_and_a_second_run_repeats_no_answer(provider, verdict):
    write_cases(*build_cases(8))
    provider.script("judge", verdict)
    result = run_eval()
    assert (result.exit_code, "No evidence. The judge" in result.stdout) == (3, True)
    provider.script("judge", prefer_real_answer)
    assert run_eval().exit_code == 0
    assert (provider.calls["large"], provider.calls["small"]) == (8, 8)


def test_dead_draft_does_not_pass_by_its_fallback_and_stops_the_run(provider):
    write_cases(*build_cases(200))
    provider.script("small", Fail(404, "The model small does not exist."))
    result = run_eval()
    assert result.exit_code == 1
    assert "the draft model 'small' failed 20 calls in a row" in result.stderr
    assert "The model small does not exist." in result.stderr
    assert provider.calls["large"] == provider.calls["small"] < 40


def test_small_rule_that_loses_fails_the_run(provider):
    routes = [{"name": name, "match": {"intent": name}, "target": "small"} for name in ("faq", "legal")]
    write_json("draft.json", {"models": MODELS, "routes": routes})
    write_cases(*build_cases(150), *[{"prompt": "Sue?", "intent": "legal", "expected": "large"}] * 6)
    result = run_eval()
    assert result.exit_code == 1
    assert 'On the rule "legal" the draft lost 6 of 6 pairs' in result.stdout


def test_cases_that_miss_the_changed_rule_are_no_evidence(provider):
    write_cases({"prompt": "?", "intent": "FAQ"})
    result = run_eval()
    assert (result.exit_code, 'No case tests the change of model on "faq".' in result.stdout) == (3, True)
    assert run_eval("--against=draft.json").exit_code == 0


def test_dead_stable_is_no_baseline(provider):
    write_cases(*build_cases(5))
    provider.script("large", Fail(401))
    result = run_eval()
    assert (result.exit_code, "Stable answered too few cases" in result.stdout) == (3, True)


def test_slow_and_rate_limited_calls_stay_within_the_limit_and_lose_nothing(provider):
    rng, lock, running = random.Random(1), threading.Lock(), [0, 0]

    def answer_slowly(request):
        with lock:
            running[0] += 1
            running[1] = max(running)
            is_throttled = rng.random() < 0.1
        time.sleep(0.03)
        with lock:
            running[0] -= 1
        return Fail(429, headers={"retry-after-ms": "20"}) if is_throttled else Say("The same")

    provider.reset()
    provider.default = answer_slowly
    write_json("providers.json", {"cloud": provider.binding | {"max_concurrent": 3}})
    quality = json.loads(run_eval("--json", "--concurrency=16").stdout)["total"]["quality"]
    assert (quality["ties"], running[1]) == (30, 3)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_resumes(provider, signal_number):
    provider.script("small", *[Say()] * 12, Hang())
    # A test run that was started in the background inherits an ignored SIGINT.
    command = ["env", "--default-signal=INT", sys.executable, "-m", "control_plane", *COMMAND]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        partial = Path("cases.eval.partial")
        wait_until(lambda: partial.exists() and partial.read_text().count("\n") == 12, timeout_s=60)
        process.send_signal(signal_number)
    with partial.open("a") as file:
        file.write('{"pair_format":1,"ti')
    provider.reset()
    provider.script("judge", prefer_real_answer)
    result = run_eval()
    assert (result.exit_code, provider.calls["small"], partial.exists()) == (0, 18, False)
    assert "finished earlier: 12" in result.stderr
    assert "these 30 pairs" in result.stdout


def test_dry_run_and_cost_limit_bound_the_spend(provider):
    assert json.loads(run_eval("--dry-run", "--json").stdout)["estimated_cost"] > 0
    assert not provider.calls
    result = run_eval("--max-cost=0.02", "--concurrency=1")
    assert (result.exit_code, provider.calls["small"]) == (1, 2)
    assert "has spent its --max-cost of 0.02" in result.stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "cases.csv",
            '\ufeffOur cases\r\n\r\nPrompt;Intent;Expected;Owner\r\n"a;\r\nb";faq;large;ed\r\n;;;\r\n',
        ),
        ("cases.yaml", "- prompt: |-\n    a;\n    b\n  intent: faq\n  expected: large\n"),
        ("cases.json", '[{"request": {"model": "faq", "input": "a;\\nb"}, "expected": "large"}]'),
    ],
)
def test_each_file_format_gives_the_same_case(provider, name, content):
    Path(name).write_bytes(content.encode())
    assert run_eval(f"--cases={name}").exit_code == 1
    pair = json.loads(Path("cases.eval.jsonl").read_text())
    assert (pair["prompt"], pair["result"]) == ("a;\nb", {"outcome": "loss", "reason": "expected"})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "a"', "whole JSON object"),
        ('{"prompt": "a", "expect": "b"}', 'unknown field "expect"'),
        ('{"question": "a"}', 'needs one of "prompt", "messages" and "request", got "question"'),
        ('{"prompt": ""}', '"prompt" must be text'),
        ('{"messages": "a"}', "messages"),
        ('{"prompt": "a", "expected": {"regex": "("}}', '"expected" is invalid'),
        ('{"prompt": "a", "expected": ""}', '"expected" is empty'),
        ('{"prompt": "a", "labels": ["x"]}', "labels"),
        ('{"request": {"input": "a", "tools": [{"type": "web_search"}]}}', "cannot be compared"),
        ("[1]", "expected an object"),
    ],
)
def test_malformed_case_is_refused_with_its_line_before_any_call(provider, line, message):
    Path("cases.jsonl").write_text(f'{{"prompt": "fine", "intent": "faq"}}\n\n{line}\n')
    result = run_eval()
    assert (result.exit_code, provider.calls) == (1, {})
    assert "cases.jsonl, line 3: " in result.stderr
    assert message in result.stderr


def test_unknown_judge_and_unbound_provider_are_named(provider):
    assert 'got "lage"' in run_eval("--judge=lage").stderr
    write_json("providers.json", {"other": provider.binding})
    assert 'does not bind the provider "cloud"' in run_eval().stderr
