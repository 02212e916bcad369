"""Installs programs from conda-forge."""

import asyncio
import shutil
from pathlib import Path

import platformdirs
from filelock import FileLock


def install_conda_package(name, directory):
    """Install the package under `directory` unless it is there, and return its bin directory."""
    import rattler

    async def install_packages():
        virtual_packages = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], [name], virtual_packages=virtual_packages)
        await rattler.install(packages, prefix, show_progress=False)

    directory.mkdir(parents=True, exist_ok=True)
    prefix = directory / name
    with FileLock(directory / f"{name}.lock"):
        if not (prefix / ".installed").exists():
            asyncio.run(install_packages())
            (prefix / ".installed").touch()
    return prefix / "bin"


def find_helm():
    """Return the path of Helm: on PATH, or installed from conda-forge."""
    if path := shutil.which("helm"):
        return Path(path)
    return install_conda_package("kubernetes-helm", platformdirs.user_cache_path("gearplane")) / "helm"
