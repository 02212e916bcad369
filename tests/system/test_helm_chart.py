"""The Helm chart: `helm lint`, `helm template`, and its containers' commands as local processes."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import urllib3
import yaml

from runtime_agent.testing import FakeProvider
from tests.support.conda import find_helm
from tests.support.configs import build_support_config
from tests.support.gateway_keys import CHAT_REQUEST
from tests.support.ports import find_free_port
from tests.support.server import GEARPLANE_COMMAND, ApiTestClient
from tests.support.synchronization import wait_until

CHART = Path(__file__).parents[2] / "deploy/helm/gearplane"
REQUIRED = {"image": {"repository": "registry.example.com/gearplane"}, "secretName": "tokens"}
REPLICATED = {"replicas": 3, "postgres": True, "etcd": ["https://etcd-1:2379", "https://etcd-2:2379"]}
GATEWAY = {"enabled": True, "providers": {"cloud": {"base_url": "https://example.com/v1"}}}
SECRETS = {
    "tokens": {"GEARPLANE_ADMIN_TOKEN": "a" * 40, "GEARPLANE_AGENT_TOKEN": "b" * 40},
    "keys": {"GEARPLANE_GATEWAY_KEYS": "static-key"},
}


def run_helm(*arguments, **values):
    command = [find_helm(), *arguments, CHART, "--values=-"]
    return subprocess.run(
        command, input=json.dumps(REQUIRED | values), capture_output=True, text=True, check=False
    )


def render_chart(**values):
    result = run_helm("template", "gp", **values)
    assert result.returncode == 0, result.stderr
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(result.stdout)}


def get_pod(objects, name):
    return objects["Deployment", name]["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", [{}, {"server": REPLICATED, "gateway": GATEWAY}])
def test_chart_passes_lint(values):
    result = run_helm("lint", "--strict", **values)
    assert result.returncode == 0, result.stdout


def test_replicas_have_no_volume_and_the_gateway_has_time_to_drain():
    objects = render_chart(server=REPLICATED, gateway=GATEWAY | {"drainSeconds": 600})
    assert {kind for kind, _ in objects} == {"Deployment", "Service", "PodDisruptionBudget", "ConfigMap"}
    assert get_pod(objects, "gp-gateway")["terminationGracePeriodSeconds"] > 605
    assert (
        "--etcd=https://etcd-1:2379,https://etcd-2:2379"
        in get_pod(objects, "gp-server")["containers"][0]["command"]
    )
    for name in ("gp-server", "gp-gateway"):
        labels = objects["Deployment", name]["spec"]["template"]["metadata"]["labels"]
        assert objects["Service", name]["spec"]["selector"] == labels


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"server": {"replicas": 2}}, "needs server.postgres and server.etcd"),
        ({"secretName": ""}, "secretName is required"),
        ({"gateway": {"enabled": True}}, "gateway.providers is required"),
    ],
)
def test_unsafe_values_are_refused(values, message):
    assert message in run_helm("template", "gp", **values).stderr


@contextmanager
def run_container(container, directory, replacements):
    """Run the container's command with its variables, on loopback, until its probes pass."""
    port = find_free_port()
    replacements = replacements | {
        "0.0.0.0": "127.0.0.1",
        str(container["ports"][0]["containerPort"]): str(port),
    }
    replacements |= {
        mount["mountPath"]: str(directory / mount["name"]) for mount in container["volumeMounts"]
    }

    def localize_value(text):
        return next((text.replace(old, new) for old, new in replacements.items() if old in text), text)

    env = {
        name: value
        for source in container["envFrom"]
        for name, value in SECRETS[source["secretRef"]["name"]].items()
    }
    for variable in container["env"]:
        reference = variable.get("valueFrom", {}).get("secretKeyRef")
        env[variable["name"]] = (
            SECRETS[reference["name"]][reference["key"]] if reference else localize_value(variable["value"])
        )
    url = f"http://127.0.0.1:{port}"

    def pass_probes():
        assert process.poll() is None
        paths = [
            container[f"{name}Probe"]["httpGet"]["path"] for name in ("startup", "liveness", "readiness")
        ]
        with suppress(urllib3.exceptions.HTTPError):
            return {urllib3.request("GET", url + path, retries=False).status for path in paths} == {200}

    command = [*GEARPLANE_COMMAND, *map(localize_value, container["command"][1:])]
    with subprocess.Popen(command, env=os.environ | env) as process:
        try:
            wait_until(pass_probes, timeout_s=90)
            yield url
        finally:
            process.terminate()
    assert process.returncode == 0


def test_rendered_containers_serve_a_request(tmp_path):
    with FakeProvider() as provider, ExitStack() as stack:
        objects = render_chart(
            gateway={"enabled": True, "providers": {"cloud": provider.binding}, "secretName": "keys"}
        )
        assert ("PersistentVolumeClaim", "gp-server") in objects
        server, gateway = (get_pod(objects, name)["containers"][0] for name in ("gp-server", "gp-gateway"))
        server_url = stack.enter_context(run_container(server, tmp_path, {}))
        ApiTestClient(server_url, SECRETS["tokens"]["GEARPLANE_ADMIN_TOKEN"]).publish(build_support_config())
        (tmp_path / "providers").mkdir()
        for name, content in objects["ConfigMap", "gp-gateway"]["data"].items():
            (tmp_path / "providers" / name).write_text(content)
        url = stack.enter_context(run_container(gateway, tmp_path, {"http://gp-server:8700": server_url}))
        headers = {"authorization": "Bearer static-key"}
        response = urllib3.request("POST", f"{url}/v1/chat/completions", json=CHAT_REQUEST, headers=headers)
        assert response.headers["x-gearplane-model"] == "small"
