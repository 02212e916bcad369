"""The README's installation works with whichever dependency versions are the latest today."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from tests.support.synchronization import wait_until
from tests.system import main_job

ROOT = Path(__file__).parents[2]
REQUEST_COUNT = 8000


def build_wheel(output_directory):
    """Build from a copy, so that no stale file of the checkout's build directory is packaged."""
    source_directory = output_directory / "source"
    for package in ("control_plane", "runtime_agent", "migrations", "schemas"):
        shutil.copytree(ROOT / package, source_directory / package)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source_directory)
    command = [sys.executable, "-m", "build", "--wheel", "--outdir", output_directory, source_directory]
    subprocess.run(command, check=True)
    return next(output_directory.glob("*.whl"))


def write_config(path, target):
    models = {
        name: {"provider": "cloud", "priority": rank} for rank, name in enumerate(("large", "small"), 1)
    }
    path.write_text(json.dumps({"models": models, "default": {"target": target}}))
    return path


@pytest.mark.timeout(900)
def test_wheel_installed_without_constraints_runs_the_main_job(tmp_path):
    wheel_path = build_wheel(tmp_path / "wheel")
    bin_directory = main_job.install_in_new_environment(tmp_path / "venv", f"{wheel_path}[server,gateway]")
    trace_path = tmp_path / "trace.csv"
    trace_path.write_text("ContextTokens,GeneratedTokens\n" + "400,50\n" * REQUEST_COUNT)
    configs = write_config(tmp_path / "stable.json", "large"), write_config(tmp_path / "canary.json", "small")

    with main_job.run_server(bin_directory, tmp_path) as (url, _):
        for language, label in (("en", "Sign in"), ("zh-CN", "登录")):
            assert label in urllib3.request("GET", url, headers={"Accept-Language": language}).data.decode()
        initial, canary, promoted, rolled_back = main_job.route_trace_through_releases(
            bin_directory, tmp_path, *configs, trace_path
        )

        def get_reported_count():
            output = main_job.run_command(bin_directory, tmp_path, "insights", "--json")
            return json.loads(output)["total"]["requests"]

        wait_until(lambda: get_reported_count() == REQUEST_COUNT, 60)
        assert "--providers" in main_job.run_command(bin_directory, tmp_path, "gateway", "--help")

    assert (initial.keys(), promoted.keys(), rolled_back.keys()) == (
        {(1, "large")},
        {(2, "small")},
        {(1, "large")},
    )
    assert canary.keys() == {(1, "large"), (2, "small")}
    assert 0.01 < canary[2, "small"] / canary.total() < 0.1
