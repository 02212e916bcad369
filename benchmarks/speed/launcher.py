"""Starts Gearplane's gateway, a peer or a baseline, with one worker on the target core."""

import secrets
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import psutil
import urllib3

from benchmarks.speed import inputs, peers, steady_load
from benchmarks.speed.harness import Harness, build_module_command
from tests.support.ports import find_free_port
from tests.support.server import GEARPLANE_COMMAND, ApiTestClient
from tests.support.synchronization import wait_until

# Limits that are checked on every request and never reached.
KEY_LIMITS = {"rpm": 10**9, "tpm": 2 * 10**9, "budgets": {"month": 10**9}}


class Scenario(NamedTuple):
    caller_format: str = "chat"
    upstream_format: str = "chat"
    uses_tls: bool = False  # to the upstream
    route_count: int = 10
    exports_traces: bool = False


@dataclass
class Gateway:
    harness: Harness
    name: str
    scenario: Scenario
    port: int = field(default_factory=find_free_port)
    process: psutil.Process | None = None
    headers: dict = field(default_factory=lambda: {"Authorization": f"Bearer {inputs.API_KEY}"})
    expected_header: bytes = b""  # in the head of every reply, in lower case
    can_stream: bool = True
    api: ApiTestClient | None = None  # of Gearplane's namespace

    @property
    def upstream(self):
        return self.harness.tls_upstream if self.scenario.uses_tls else self.harness.upstream

    def start_process(self, command, env=None):
        env, log_name = peers.NO_TELEMETRY_ENV | (env or {}), f"{self.name}-{self.port}"
        if self.scenario.uses_tls:
            env["SSL_CERT_FILE"] = str(self.harness.directory / "ca.pem")
        self.process = self.harness.start_process(log_name, command, env=env)
        self.harness.wait_until_listening(log_name, self.process, self.port)

    def is_serving(self):
        format_name = self.scenario.caller_format
        url = f"http://127.0.0.1:{self.port}{inputs.PATHS[format_name]}"
        body = inputs.build_request(format_name, "Hello")
        return urllib3.request("POST", url, json=body, headers=self.headers, timeout=60).status == 200


def start_gateway(harness, name, scenario=Scenario()):  # noqa: B008 - a Scenario is immutable
    """Start the gateway `name` of `LAUNCHERS`, and warm it up with plain and streamed requests."""
    gateway = Gateway(harness, name, scenario)
    if scenario.caller_format == "messages":
        gateway.headers["anthropic-version"] = "2023-06-01"
    LAUNCHERS[name](gateway)
    wait_until(gateway.is_serving, 120)
    for pace in [inputs.Pace(1), inputs.Pace(1, 5, 1)] if gateway.can_stream else [inputs.Pace(1)]:
        steady_load.run_steady_load(gateway, steady_load.Workload("Warm-up", False, pace, 4), 0.05)
    return gateway


def _launch_gearplane(gateway):
    harness, namespace = gateway.harness, f"gateway-{gateway.port}"
    gateway.api = harness.create_namespace(namespace, inputs.build_config(gateway.scenario.route_count))
    secret = gateway.api.post("keys", name="bench", team="bench", **KEY_LIMITS)["key"]
    gateway.headers["Authorization"] = f"Bearer {secret}"
    gateway.expected_header = b"x-gearplane-model: small"  # so that no fallback counts as a success
    env = harness.build_agent_env(namespace, gateway.upstream, gateway.scenario.upstream_format)
    if gateway.scenario.exports_traces:
        env["OTEL_EXPORTER_OTLP_ENDPOINT"] = harness.upstream  # which answers 200 on every path
    gateway.start_process([*GEARPLANE_COMMAND, "gateway", "--port", gateway.port], env)


def _launch_litellm(gateway, uses_rust):
    secret = f"sk-{secrets.token_hex(32)}"
    config = {
        "general_settings": {"master_key": secret},
        "model_list": inputs.build_litellm_deployments(gateway.upstream, gateway.scenario.upstream_format),
    }
    config_path = gateway.harness.write_file(f"litellm-{gateway.port}.yaml", config)
    gateway.headers["Authorization"] = f"Bearer {secret}"
    gateway.expected_header = b"x-litellm-gateway: rust" if uses_rust else b""
    gateway.start_process(
        [
            peers.BIN_DIRECTORY / "litellm",
            "--config",
            config_path,
            "--host=127.0.0.1",
            "--port",
            gateway.port,
        ],
        {"LITELLM_RUST_FIRST": str(int(uses_rust))},
    )


def _launch_portkey(gateway):
    gateway.can_stream = False  # on Node.js 26, it answers every stream with a 500: "TypeError: immutable"
    gateway.headers |= {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{gateway.upstream}/v1"}
    gateway.start_process(["node", peers.PORTKEY_SCRIPT, "--headless", f"--port={gateway.port}"])


def _launch_vllm_router(gateway):
    gateway.start_process(
        [
            *(
                peers.VLLM_ROUTER_DIRECTORY / "bin" / "vllm-router",
                "--host=127.0.0.1",
                f"--port={gateway.port}",
            ),
            *("--worker-urls", gateway.upstream, "--policy=round_robin", "--log-level=error"),
            *("--prometheus-host=127.0.0.1", f"--prometheus-port={find_free_port()}"),
        ]
    )


def _launch_relay(gateway, command):
    gateway.start_process([*command, gateway.port, gateway.upstream])


LAUNCHERS = {
    "Gearplane": _launch_gearplane,
    "vllm-router": _launch_vllm_router,
    "LiteLLM": partial(_launch_litellm, uses_rust=False),
    "LiteLLM-Rust": partial(_launch_litellm, uses_rust=True),
    "Portkey": _launch_portkey,
    "floor": partial(_launch_relay, command=build_module_command("floor", peers.BIN_DIRECTORY / "python")),
    "pass-through": partial(_launch_relay, command=build_module_command("pass_through")),
}
