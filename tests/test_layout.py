"""The agent package must not depend on the server or its libraries."""

import ast
import subprocess
import sys
from pathlib import Path

import runtime_agent

SERVER_PACKAGES = {"control_plane", "migrations", "flask", "apiflask", "werkzeug", "sqlalchemy", "alembic"}


def iter_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module


def get_top_level_packages(modules):
    return {module.partition(".")[0] for module in modules}


def test_agent_source_imports_no_server_package():
    files = Path(runtime_agent.__file__).parent.rglob("*.py")
    imported = get_top_level_packages(module for path in files for module in iter_imported_modules(path))
    assert "urllib3" in imported
    assert not imported & SERVER_PACKAGES


def test_running_agent_loads_no_server_package(tmp_path):
    path = tmp_path / "routing.yaml"
    path.write_text("models: {a: {provider: p, priority: 1}}")
    program = (
        "import sys; from runtime_agent import Agent;"
        "Agent.from_file(sys.argv[1]).route(); print(*sys.modules)"
    )
    loaded = get_top_level_packages(
        subprocess.check_output([sys.executable, "-c", program, path], text=True).split()
    )
    assert "runtime_agent" in loaded
    assert not loaded & SERVER_PACKAGES
