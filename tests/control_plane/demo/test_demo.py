"""Runs `gearplane demo`, and follows what it prints."""

import itertools
import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.ports import find_free_port
from tests.support.server import ApiTestClient
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient

COMMAND = [sys.executable, "-u", "-m", "control_plane"]
# A canary stage would take half a minute, and latency depends on the load of the machine.
OVERRIDES = ["--stages", "shadow,100", "--tolerate", "slow=off", "--timeout", "120"]


@contextmanager
def run_demo(**options):
    """Yield the demo's instructions."""
    arguments = [*COMMAND, "demo", "--port", str(find_free_port())]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **options) as demo:
        try:
            yield "".join(itertools.takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
        finally:
            demo.terminate()


def create_api_client(instructions):
    lines = Path(re.search(r"cat (\S+)\)", instructions)[1]).read_text().split()
    variables = dict(line.split("=", 1) for line in lines)
    return ApiTestClient(variables["GEARPLANE_URL"], variables["GEARPLANE_TOKEN"])


class TestRunningDemo:
    @pytest.fixture(scope="class")
    @staticmethod
    def instructions():
        with run_demo() as text:
            yield text

    @pytest.fixture(scope="class")
    @staticmethod
    def console(instructions):
        client = ConsoleHttpClient(create_api_client(instructions).url)
        client.get(re.search(r"http://\S+", instructions)[0])
        return client

    def test_each_printed_page_shows_its_feature(self, instructions, console):
        _, *urls = re.findall(r"http://\S+", instructions)
        expected_texts = (
            "Observed share",
            "<td>large</td>",
            "task_id=ticket-",
            "Summarize with mini",
            "Log file",
        )
        for url, text in zip(urls, expected_texts, strict=True):
            wait_until(lambda url=url, text=text: text in console.get(url).text, 60)

    def test_traffic_map_orders_rules_as_their_intents_not_by_name(self, console):
        def list_mapped_rules():
            rules = re.findall(r"rule=(reply-drafts|quick-answers)", console.get("/n/default").text)
            return rules if len(rules) == 2 else None

        assert wait_until(list_mapped_rules, 60) == ["reply-drafts", "quick-answers"]

    def test_sample_log_is_profiled(self, instructions):
        result = create_api_client(instructions).run_cli("profile", re.search(r"\S+log.csv", instructions)[0])
        assert result.exit_code == 0, result.output
        assert "troubleshoot" in result.stdout

    def test_gateway_trace_is_a_task_of_two_steps(self, instructions):
        api = create_api_client(instructions)
        last_steps = wait_until(
            lambda: api.get("requests", key="support-bot", intent="draft")["requests"], 60
        )
        trace_id = last_steps[0]["task_id"]
        assert re.fullmatch("[0-9a-f]{32}", trace_id)
        steps = api.get("requests", task_id=trace_id)["requests"]
        assert [step["intent"] for step in steps] == ["faq", "draft"]

    @pytest.mark.parametrize(("topic", "gear"), [("my refund", "slow"), ("my avatar", "fast")])
    def test_trained_scorer_chooses_the_gear_by_topic(self, instructions, topic, gear):
        options = ("--intent", "troubleshoot", "--prompt", f"Why does {topic} fail?")
        explanation = create_api_client(instructions).run_cli("explain", *options).stdout
        assert f"Gear:  {gear}" in explanation
        assert "by the route's scorer" in explanation

    def test_nonsense_model_is_stopped_and_good_cheaper_one_is_promoted(self, instructions):
        api = create_api_client(instructions)
        nonsense, good = (
            api.run_cli(*shlex.split(command), *OVERRIDES)
            for command in re.findall(r"gearplane (publish .*)", instructions)
        )
        assert nonsense.exit_code == 1, nonsense.output
        assert 'The rule "ticket-summaries" calls "bargain"' in nonsense.stdout
        assert good.exit_code == 0, good.output
        assert "Version 3 was promoted by system:guard" in good.stdout


def test_demo_needs_no_train_or_otel_extra_and_reports_a_gateway_that_fails_to_start(tmp_path):
    for package in ("granian", "sklearn", "scipy", "opentelemetry"):
        (tmp_path / f"{package}.py").write_text(f"raise ImportError('{package} is broken')")
    log_path, env = tmp_path / "stderr", os.environ | {"PYTHONPATH": str(tmp_path)}
    with log_path.open("w") as log, run_demo(stderr=log, env=env) as instructions:
        assert "This link signs you in" in instructions
        wait_until(lambda: "The demo's gateway exited with status 1" in log_path.read_text(), 60)
    assert "granian is broken" in log_path.read_text()
