"""Schemathesis against a real server. Run: python -m tests.system.fuzzing --help

`schemathesis` must be on PATH, from an environment of its own: it needs an older jsonschema-rs than ours.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tests.support import postgres
from tests.support.configs import build_support_config
from tests.support.server import ServeProcess
from tests.support.traffic import serve_requests

# Generated names would all return 404, so most requests use existing ones.
SETTINGS = """
[dictionaries.namespaces]
values = ["default"]

[dictionaries.numbers]
values = [1, 2, 3]

[parameters]
"path.namespace" = { dictionary = "namespaces", probability = 0.95 }
"path.number" = { dictionary = "numbers", probability = 0.7 }
"path.before" = { dictionary = "numbers", probability = 0.7 }
"path.after" = { dictionary = "numbers", probability = 0.7 }
"""
# The server would call a webhook's generated address, and a revoked token would end the run early.
EXCLUDED_PATHS = re.compile(r"webhook|sso|\{token_id\}")


def remove_excluded_paths(description):
    """Return the OpenAPI description without EXCLUDED_PATHS, so that Schemathesis cannot call them."""
    paths = {path: item for path, item in description["paths"].items() if not EXCLUDED_PATHS.search(path)}
    return description | {"paths": paths}


def run_schemathesis(directory, examples, seed, phases):
    """Return the completed Schemathesis process and the server's log."""
    with ServeProcess(directory) as server:
        api = server.api
        api.publish(build_support_config())
        api.publish(build_support_config("large"))
        api.publish(build_support_config("medium"), canary_percent=50)
        with server.create_agent() as agent:
            serve_requests(agent, range(200))
        (directory / "schemathesis.toml").write_text(SETTINGS)
        (directory / "openapi.json").write_text(json.dumps(remove_excluded_paths(api.get("/openapi.json"))))
        command = [
            "schemathesis",
            "run",
            "openapi.json",
            f"--url={server.url}",
            f"--header=Authorization: Bearer {api.token}",
            "--checks=not_a_server_error,response_schema_conformance,content_type_conformance",
            f"--phases={phases}",
            f"--max-examples={examples}",
            f"--seed={seed}",
            "--max-redirects=0",
            "--request-timeout=120",
            "--generation-database=none",
            "--suppress-health-check=all",
            "--continue-on-failure",
            "--no-color",
        ]
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=3600)
        assert api.get("/webhooks") == {"webhooks": []}  # also verifies that the token is still valid
        return process, server.output


@click.command(context_settings={"show_default": True})
@click.option("--examples", default=50, help="For each operation.")
@click.option("--seed", default=1)
@click.option("--phases", default="coverage,fuzzing,stateful")
def main(examples, seed, phases):
    with tempfile.TemporaryDirectory() as temporary_directory:
        process, log = run_schemathesis(Path(temporary_directory), examples, seed, phases)
    postgres.close_shared_server()
    print(
        process.stdout, process.stderr, *(line for line in log.splitlines() if " INFO " not in line), sep="\n"
    )
    sys.exit(process.returncode or "Traceback" in log)


if __name__ == "__main__":
    main()
