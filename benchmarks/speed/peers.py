"""Installs the peers in separate environments."""

import subprocess
import sys

from benchmarks.speed.harness import PACKAGE_DIRECTORY

INSTALL_DIRECTORY = PACKAGE_DIRECTORY.parents[1] / "build" / "peers"
BIN_DIRECTORY = INSTALL_DIRECTORY / "bin"
PORTKEY_PACKAGE = "@portkey-ai/gateway@1.15"
PORTKEY_SCRIPT = INSTALL_DIRECTORY / "node_modules/@portkey-ai/gateway/build/start-server.js"
# The router is written in Rust, but its launcher needs orjson, which has no build for Python 3.15.
VLLM_ROUTER_PACKAGE, VLLM_ROUTER_PYTHON = "vllm-router==0.2.*", "python3.14"
VLLM_ROUTER_DIRECTORY = INSTALL_DIRECTORY / "vllm-router"
NO_TELEMETRY_ENV = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOG": "ERROR",
    "TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1",
    "RUST_LOG": "error",
}


def install_peers():
    requirements_path, stamp_path = PACKAGE_DIRECTORY / "peers.txt", INSTALL_DIRECTORY / "installed"
    requirements = f"{requirements_path.read_text()}{PORTKEY_PACKAGE}\n{VLLM_ROUTER_PACKAGE}\n"
    if stamp_path.exists() and stamp_path.read_text() == requirements:
        return
    print(f"Installing the peers in {INSTALL_DIRECTORY}", file=sys.stderr)
    for command in (
        [sys.executable, "-m", "venv", INSTALL_DIRECTORY],
        [BIN_DIRECTORY / "pip", "install", "--quiet", "--requirement", requirements_path],
        [VLLM_ROUTER_PYTHON, "-m", "venv", VLLM_ROUTER_DIRECTORY],
        [VLLM_ROUTER_DIRECTORY / "bin" / "pip", "install", "--quiet", VLLM_ROUTER_PACKAGE],
        ["npm", "install", "--silent", "--ignore-scripts", "--prefix", INSTALL_DIRECTORY, PORTKEY_PACKAGE],
    ):
        subprocess.run(command, check=True)
    stamp_path.write_text(requirements)
