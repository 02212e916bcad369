import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from werkzeug import Response

from control_plane.cli import main
from tests.support.configs import build_support_config
from tests.support.server import ApiTestClient
from tests.support.terminal import run_on_terminal
from tests.support.wsgi import serve_wsgi_app

INVALID_CONFIG = "models:\n  small: {provider: cloud}\ndefault:\n  targett: small\n"


@pytest.fixture
def config_writer(tmp_path):
    def write_config(content):
        path = tmp_path / "routing.yaml"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write_config


def assert_success(result):
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_failure(result):
    assert result.exit_code == 1, result.output
    return result.stderr


def test_publish_canary_promote_and_rollback_workflow(api, config_writer):
    assert_success(api.run_cli("publish", config_writer(build_support_config()), "-m", "Start"))
    text = "# 更好的回答\n" + json.dumps(build_support_config("large"))
    published = assert_success(
        api.run_cli("publish", config_writer(text), "-m", "Better answers", "--canary", "5%")
    )
    assert "Route questions: target changes from small to large." in published
    assert "Canary     5% on version 2" in assert_success(api.run_cli("status"))
    assert "25% of users" in assert_success(api.run_cli("canary", 25))
    assert_success(api.run_cli("promote"))
    assert assert_success(api.run_cli("export", "--no-base")) == text
    assert json.loads(assert_success(api.run_cli("export", 1, "--json"))) == build_support_config()
    assert "from large to small" in assert_success(api.run_cli("diff", 2, 1))

    assert_success(api.run_cli("rollback", "-m", "Too costly"))
    status = json.loads(assert_success(api.run_cli("status", "--json")))
    assert (status["stable"]["number"], status["release"]["reason"]) == (1, "Too costly")
    assert [line.split()[:2] for line in assert_success(api.run_cli("history")).splitlines()[1:]] == [
        ["2", "rolled"],
        ["1", "live"],
    ]


def test_invalid_config_error_is_identical_in_cli_and_api(api, config_writer):
    path = config_writer(INVALID_CONFIG)
    error = api.post_expecting_error("publish", config=INVALID_CONFIG, reason="x")
    assert error["message"] == 'line 4, column 3: default.targett: unknown field; did you mean "target"?'
    for command in (["validate", path], ["publish", path, "-m", "x"], ["explain", path]):
        assert assert_failure(api.run_cli(*command)) == f"{path}: {error['message']}\n"
        assert json.loads(api.run_cli(*command, "--json").stdout) == {"error": error}
    assert api.get()["release"] is None


def test_validate_prints_lint_findings_and_succeeds(api, config_writer):
    config = build_support_config()
    config["routes"].append({"name": "hidden", "match": {"intent": "faq"}, "target": "large"})
    output = assert_success(api.run_cli("validate", config_writer(config)))
    assert "warning: line 1" in output
    assert "routes[2]" in output


def test_replacing_another_authors_version_requires_matching_base(api, config_writer):
    api.create_client("editor", "colleague").publish(build_support_config(), "Theirs")
    path = config_writer(build_support_config("large"))
    assert "by token:colleague (Theirs)" in assert_failure(api.run_cli("publish", path, "-m", "Mine"))
    assert "did not start from it" in assert_failure(api.run_cli("publish", path, "-m", "Mine", "--base", 0))
    assert api.get()["stable"]["number"] == 1
    assert_success(api.run_cli("publish", path, "-m", "Mine", "--base", 1))
    assert api.get()["stable"]["number"] == 2


def test_rollback_to_rolled_back_version_publishes_new_version(api):
    api.publish(build_support_config())
    stale_sequence = api.publish(build_support_config("large"))["release"]["sequence"]
    assert_success(api.run_cli("rollback", "--expect", stale_sequence))
    error_text = assert_failure(api.run_cli("rollback", "--expect", stale_sequence))
    assert "Nothing was changed" in error_text
    assert "The latest is a rollback by" in error_text
    assert "-m" in assert_failure(api.run_cli("rollback", "--to", 2))
    republished = api.run_cli("rollback", "--to", 2, "-m", "It was fine")
    assert "Version 3" in assert_success(republished)
    assert "rolled back" in republished.stderr


def test_explain_output_is_identical_for_file_and_server(api, config_writer):
    api.publish(build_support_config())
    flags = ["--intent", "report", "--input-tokens", 500, "--json"]
    live, offline = (
        json.loads(assert_success(api.run_cli("explain", *file, *flags)))
        for file in ([], [config_writer(build_support_config())])
    )
    assert live == offline | {"version": 1}
    assert (live["model"], live["estimated_cost"]) == ("large", 0.03)
    assert 'needs intent "faq"; the request has "report"' in assert_success(
        api.run_cli("explain", *flags[:-1])
    )


def test_explain_reads_the_intent_from_the_request(api, config_writer):
    api.publish(build_support_config())
    request = json.dumps({"model": "report", "messages": [{"role": "user", "content": "Hello"}]})
    for file in ([], [config_writer(build_support_config())]):
        assert "yes  reports" in assert_success(
            api.run_cli("explain", *file, "--request", "-", stdin=request)
        )


def test_publish_by_admin_creates_missing_namespace(server, api):
    new_namespace_api = ApiTestClient(server.url, api.token, "quz-qwwy")
    assert "no namespace" in assert_failure(new_namespace_api.run_cli("status"))
    for flags in (["--canary", 5], ["--base", 3]):
        result = new_namespace_api.run_cli(
            "publish", "-", "-m", "Start", *flags, stdin=json.dumps(build_support_config())
        )
        assert "no namespace" in assert_failure(result)
    assert "no namespace" in assert_failure(new_namespace_api.run_cli("status"))
    assert_success(
        new_namespace_api.run_cli("publish", "-", "-m", "Start", stdin=json.dumps(build_support_config()))
    )
    assert new_namespace_api.get()["stable"]["number"] == 1


def test_control_characters_in_reason_are_replaced(api):
    api.publish(build_support_config(), "\x1b]0;title\x07\u202e")
    assert "\ufffd]0;title\ufffd\ufffd" in assert_success(api.run_cli("history"))


@pytest.mark.parametrize(
    ("status", "expected_text"), [(503, "its proxy returned HTTP 503"), (200, "not Gearplane's API")]
)
def test_non_api_response_is_reported(status, expected_text):
    with serve_wsgi_app(Response("<html>", status)) as url:
        assert expected_text in assert_failure(ApiTestClient(url, "token").run_cli("status"))


def test_missing_settings_unreachable_server_and_invalid_token_are_reported(api):
    assert "admin.env" in assert_failure(CliRunner().invoke(main, ["status"]))
    assert "no response from" in assert_failure(
        ApiTestClient("http://127.0.0.1:9", "token").run_cli("status")
    )
    assert (
        json.loads(ApiTestClient(api.url, "wrong").run_cli("status", "--json").stdout)["error"]["code"]
        == "invalid_token"
    )


def test_missing_extra_is_named_in_error():
    program = (
        "import sys; sys.modules['sqlalchemy'] = None; from control_plane.cli import main; main(['serve'])"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 1
    assert '".[server]"' in result.stderr


def test_explain_skips_model_above_per_request_budget(api, config_writer):
    config = build_support_config()
    config["routes"][1]["budget"] = {"per_request": 0.01}
    explanation = json.loads(
        assert_success(api.run_cli("explain", config_writer(config), "--intent", "report", "--json"))
    )
    assert (explanation["chain"], [skipped["name"] for skipped in explanation["skipped_models"]]) == (
        ["medium"],
        ["large"],
    )


def test_version_published_during_confirmation_prompt_is_not_overwritten(api, config_writer):
    api.publish(build_support_config())
    api.publish(build_support_config("large"))
    api.post_release_action("rollback")
    with run_on_terminal(
        api, "publish", config_writer(build_support_config("large")), "-m", "Again"
    ) as terminal:
        terminal.wait_for_text("Publish it anyway?")
        api.publish(build_support_config("medium"))
        terminal.send_line("y")
        terminal.wait_for_text("target changes from small to medium")
        assert terminal.process.wait(60) == 1
    assert api.get()["stable"]["number"] == 3


def test_interactive_publish_prompts_before_creating_namespace(server, api, config_writer):
    mistyped_api = ApiTestClient(server.url, api.token, "jjkkmm")
    with run_on_terminal(
        mistyped_api, "publish", config_writer(build_support_config()), "-m", "Start"
    ) as terminal:
        terminal.wait_for_text("Create it?")
        terminal.send_line("n")
        assert terminal.process.wait(60) == 1
    assert "no namespace" in assert_failure(mistyped_api.run_cli("status"))


def test_rollback_suggests_expect_to_replace_another_authors_version(api):
    api.create_client("editor", "colleague").publish(build_support_config())
    api.publish(build_support_config("large"), base=1)
    live = api.post_release_action("rollback")["release"]["sequence"]
    assert f"--expect {live}" in assert_failure(api.run_cli("rollback", "--to", 2, "-m", "It was fine"))
    assert_success(api.run_cli("rollback", "--to", 2, "-m", "It was fine", "--expect", live))


def test_wait_prints_progress_and_reports_timeout_as_json(api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"), canary_percent=5)
    with run_on_terminal(api, "canary", "--wait") as terminal:
        terminal.wait_for_text("Waiting at 5%: no calls reported yet")
    timed_out = api.run_cli("canary", "--wait", "--timeout", 0, "--json")
    assert (timed_out.exit_code, json.loads(timed_out.stdout)["error"]["code"]) == (3, "timed_out")


@pytest.mark.parametrize("command", [["explain"], ["replay", "-"]])
def test_errors_are_json_with_json_option(api, command):
    result = api.run_cli(*command, "-n", "absent", "--json", stdin=json.dumps(build_support_config()))
    assert (result.exit_code, json.loads(result.stdout)["error"]["code"]) == (1, "no_namespace")
