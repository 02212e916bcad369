"""Runs `gearplane` commands in the test process."""

import json
import re

from click.testing import CliRunner

from control_plane.cli import main

ETCD_USERS = {
    "GEARPLANE_ETCD_USER": "server",
    "GEARPLANE_ETCD_PASSWORD": "server-secret",
    "GEARPLANE_AGENT_ETCD_USER": "agents",
    "GEARPLANE_AGENT_ETCD_PASSWORD": "agents-secret",
}
ETCD_ROOT = {"GEARPLANE_ETCD_ROOT_PASSWORD": "root-secret"}


def run_command(*arguments, env=None, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), env=env, input=stdin, catch_exceptions=False)


def run_successfully(*arguments, **options):
    result = run_command(*arguments, **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_expecting_failure(*arguments, **options):
    result = run_command(*arguments, **options)
    assert result.exit_code == 1, result.output
    return result.stderr


def get_server_options(server):
    """Return the options for a command that runs on the server's host."""
    database_url = server.database_env.get("GEARPLANE_DATABASE_URL")
    return ["--data-dir", server.data_dir, *(["--database-url", database_url] if database_url else [])]


def run_doctor(*arguments, env=None):
    """Run the doctor, and return one line per problem or warning, except that on etcd's version."""
    result = run_command("doctor", "--json", *arguments, env=env)
    findings = [finding for finding in json.loads(result.stdout)["findings"] if finding["level"] != "ok"]
    assert all(finding["advice"] for finding in findings)
    assert result.exit_code == any(finding["level"] == "problem" for finding in findings)
    findings = [finding for finding in findings if not re.match(r"etcd \d", finding["text"])]
    return "\n".join("{level} {area}: {text} -> {advice}".format(**finding) for finding in findings)
