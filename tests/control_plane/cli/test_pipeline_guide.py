"""Runs the files of docs/guides/config-in-git.md, with a shorter canary stage, in a git repository."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.server import ApiTestClient, ServeProcess
from tests.support.synchronization import wait_until
from tests.support.traffic import generate_steady_traffic


def test_pipeline_checks_a_pull_request_and_releases_a_merge(tmp_path, pytestconfig):
    guide = (pytestconfig.rootpath / "docs/guides/config-in-git.md").read_text()
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", guide, re.DOTALL):
        (tmp_path / name).write_text(content.replace(":10m", ":1s"))
    config_file = tmp_path / "routing.yaml"

    def run_script(command, client):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "GEARPLANE_URL": client.url, "GEARPLANE_TOKEN": client.token}
        return subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)

    with ServeProcess(tmp_path / "server") as server:
        for name in ("staging", "production"):
            server.api.post("/namespaces", name=name)
        viewer, editor = (server.api.create_client(role, role) for role in ("viewer", "editor"))
        production = ApiTestClient(server.url, server.api.token, "production")
        assert run_script("sh first-release.sh", editor).returncode == 0
        original = config_file.read_text()

        with server.create_agent("production") as agent, generate_steady_traffic(agent):
            config_file.write_text(original.replace("tier: free", "tier: Free"))
            result = run_script("sh check.sh", viewer)
            assert (result.returncode, "Free users get the small model" in result.stdout) == (1, True)

            wait_until(lambda: production.post("review", config=original)["replay"], 60)
            config_file.write_text(original.replace("cost_per_k: 0.01,", "cost_per_k: 0.02,"))
            assert run_script("sh check.sh", viewer).returncode == 1
            assert "failed: --max-cost-increase" in (tmp_path / "plan.md").read_text()

            change = ("faq}, target: large, fallback: small", "faq}, target: small, fallback: large")
            config_file.write_text(original.replace(*change))
            assert run_script("sh check.sh", viewer).returncode == 0, (tmp_path / "plan.md").read_text()
            commit = "git -c user.name=ada -c user.email=ada@example.com commit -qm 'Cheaper questions'"
            result = run_script(f"git init -q && git add routing.yaml && {commit} && sh release.sh", editor)
            assert result.returncode == 3, result.stdout + result.stderr
            assert "with no evidence on quality" in result.stdout
            production.post_release_action("promote")
            wait_until(lambda: (agent.status().version, agent.status().canary_version) == (2, None))
            assert agent.route(intent="faq").model == "small"
        assert production.get()["stable"]["reason"].endswith(" Cheaper questions")

        assert run_script("sh release.sh", editor).returncode == 0
        production.post_release_action("rollback")
        assert run_script("sh check.sh", viewer).returncode == 1
        result = run_script("sh release.sh", editor)
        assert (result.returncode, "--reapply" in result.stderr) == (1, True)
        assert production.get()["stable"]["number"] == 1
