"""Finds a supported etcd, or installs conda-forge's into the user's cache."""

import asyncio
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import platformdirs
from filelock import FileLock
lazy import rattler  # slow to import, and needed only once per machine

from runtime_agent.common.background import log
from runtime_agent.errors import GearplaneError

# 3.3 lacks the flags that the server passes.
_SUPPORTED_SERIES = ("3.4", "3.5", "3.6")
SUPPORTED_VERSIONS = f"{_SUPPORTED_SERIES[0]} to {_SUPPORTED_SERIES[-1]}"
_VERSION_TIMEOUT_S = 30
_ARCHITECTURE_VARIABLE = "ETCD_UNSUPPORTED_ARCH"


class EtcdUnavailableError(GearplaneError):
    """No etcd can run on this machine."""


def find_etcd() -> Path:
    """Return the path of a supported etcd, installing it if needed. `etcdctl` is in the same directory.

    Raises EtcdUnavailableError if there is none.
    """
    path_problem = "etcd is not on PATH"
    if on_path := shutil.which("etcd"):
        try:
            return _check_version(Path(on_path))
        except EtcdUnavailableError as error:
            path_problem = str(error)
    try:
        binary = _check_version(_find_cached_etcd(path_problem))
    except EtcdUnavailableError as error:
        raise EtcdUnavailableError(f"{path_problem}, and {error}") from None
    if on_path:
        log.warning("%s; using %s", path_problem, binary)
    return binary


def build_environment() -> dict[str, str]:
    """Return the environment for an etcd process."""
    # etcd fails to start when an ETCD_ variable duplicates a flag.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ETCD_") or name == _ARCHITECTURE_VARIABLE
    }
    if platform.machine() in ("arm64", "aarch64"):
        environment.setdefault(_ARCHITECTURE_VARIABLE, "arm64")  # 3.4 refuses to run without it
    return environment


def _check_version(binary: Path) -> Path:
    try:
        output = subprocess.run(
            [binary, "--version"],
            env=build_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERSION_TIMEOUT_S,
            check=False,
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EtcdUnavailableError(f"{binary} cannot run ({getattr(error, 'strerror', error)})") from None
    if (match := re.search(r"etcd Version: (\d+\.\d+)\S*", output)) is None:
        raise EtcdUnavailableError(f"`{binary} --version` prints no version")
    if match[1] not in _SUPPORTED_SERIES:
        raise EtcdUnavailableError(f"{binary} is version {match[1]}, outside {SUPPORTED_VERSIONS}")
    return binary


def _find_cached_etcd(path_problem: str) -> Path:
    cache = platformdirs.user_cache_path("gearplane")
    prefix = cache / "etcd"
    marker_file = prefix / ".installed"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "etcd.lock"):
            if not marker_file.exists():
                log.info("%s; installing conda-forge's into %s", path_problem, prefix)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install_etcd(prefix))
                marker_file.touch()
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise EtcdUnavailableError(
            f"conda-forge's etcd could not be installed for {platform.machine()} ({cause})"
        ) from error
    return prefix / "bin" / "etcd"


async def _install_etcd(prefix: Path) -> None:
    specification = f"etcd {'|'.join(f'{series}.*' for series in _SUPPORTED_SERIES)}"
    packages = await rattler.solve(
        ["conda-forge"], [specification], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=True)
