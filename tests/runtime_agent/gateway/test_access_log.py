"""The gateway's access log."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from runtime_agent.testing import Say
from tests.runtime_agent.call_styles import build_chain_config
from tests.runtime_agent.gateway.process import GATEWAY_KEY, GatewayProcess
from tests.support.synchronization import wait_until

CONFIG = build_chain_config(first={"max_retries": 0})
REQUEST = {"model": "faq", "user": "ana@example.com", "messages": [{"role": "user", "content": "tangerine"}]}
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.startswith("{")]


def test_each_request_has_one_line_with_no_text_or_secret(provider, tmp_path):
    provider.script("first", Say(input_tokens=700, output_tokens=300), Say("a b c", cut="drop", cut_after=2))
    with GatewayProcess(tmp_path, {"cloud": provider.binding}, CONFIG) as gateway:
        reply = gateway.post_chat(REQUEST, {"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"})
        gateway.post_chat(REQUEST | {"stream": True, "model": 'a"\nb'}, {"x-gearplane-task-id": "task%201"})
        gateway.send_request("GET", "/v1/models?key=hidden", {"authorization": "Bearer wrong-key"})
    answered, broken, refused = read_lines(gateway.log_path)
    assert answered.pop("time").endswith("Z")
    assert answered.pop("client").startswith("127.0.0.1:")
    assert answered.pop("duration_ms") > 0
    assert answered == {
        "method": "POST",
        "path": "/v1/chat/completions",
        "status": 200,
        "trace_id": TRACE_ID,
        "task_id": TRACE_ID,
        "id": reply.headers["x-request-id"],
        "intent": "faq",
        "version": int(reply.headers["x-gearplane-version"]),
        "rule": "cloud",
        "model": "first",
        "outcome": "answered",
        "attempts": 1,
        "input_tokens": 700,
        "output_tokens": 300,
        "cost": 1,
    }
    assert [broken[name] for name in ("status", "outcome", "task_id")] == [200, "failed", "task 1"]
    assert [refused[name] for name in ("status", "error", "path")] == [401, "invalid_api_key", "/v1/models"]
    text = gateway.log_path.read_text()
    assert not any(secret in text for secret in ("tangerine", "ana@", GATEWAY_KEY, "wrong-key", "hidden"))


def test_task_id_that_equals_the_key_is_hashed(provider, tmp_path):
    with GatewayProcess(tmp_path, {"cloud": provider.binding}, CONFIG, "--workers=1") as gateway:
        gateway.post_chat(REQUEST, {"x-gearplane-task-id": REQUEST["user"]})
    assert read_lines(gateway.log_path)[0]["task_id"].startswith("hash:")


def test_workers_share_a_file_that_can_be_rotated(provider, tmp_path):
    path = tmp_path / "access.jsonl"
    flags = "--workers=2", f"--access-log={path}"
    with GatewayProcess(tmp_path, {"cloud": provider.binding}, CONFIG, *flags) as gateway:
        with ThreadPoolExecutor(8) as pool:
            ids = set(pool.map(lambda _: gateway.post_chat(REQUEST).headers["x-request-id"], range(100)))
        wait_until(lambda: path.read_text().count("\n") == 100)
        rotated = path.rename(tmp_path / "access.1")
        last_id = gateway.post_chat(REQUEST).headers["x-request-id"]
    assert {line["id"] for line in read_lines(rotated)} == ids
    assert [line["id"] for line in read_lines(path)] == [last_id]
    assert read_lines(gateway.log_path) == []


def test_output_that_nobody_reads_blocks_neither_requests_nor_the_exit(provider, tmp_path):
    gateway = GatewayProcess(tmp_path, {"cloud": provider.binding}, CONFIG)
    gateway.log_path.touch()
    with subprocess.Popen(gateway.command, env=gateway.env, stdout=subprocess.PIPE) as gateway.process:
        try:
            gateway.wait_until_ready()
            assert {gateway.send_request("GET", "/" + "x" * 200).status for _ in range(600)} == {404}
        finally:
            gateway.__exit__()
    assert gateway.process.returncode == 0


def test_unwritable_file_is_named_at_the_start(provider, tmp_path):
    gateway = GatewayProcess(tmp_path, {"cloud": provider.binding}, CONFIG, "--access-log=missing/access.log")
    result = subprocess.run(gateway.command, env=gateway.env, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "cannot write the access log missing/access.log: No such file or directory" in result.stderr
