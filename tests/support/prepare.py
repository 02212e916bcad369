"""Installs the programs that the tests run: etcd, PostgreSQL, PgBouncer, iproute2, Helm and Chromium."""

import os
import shutil
import subprocess
import sys

from control_plane.server.etcd_binary import find_etcd
from tests.support.conda import find_helm
from tests.support.first_release import install_first_release
from tests.support.pgbouncer import find_pgbouncer
from tests.support.postgres import find_postgres


def find_chromium():
    """Return the path of a system Chromium, or None to use Playwright's build."""
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    return next((path for name in names if name and (path := shutil.which(name))), None)


def install_debian_package(name):
    """Install the package and return True, or return False without apt or root."""
    if not (shutil.which("apt-get") and os.geteuid() == 0):
        return False
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    subprocess.run(["apt-get", "install", "-y", "-qq", name], check=True)
    return True


def install_chromium():
    if not install_debian_package("chromium"):
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)


if __name__ == "__main__":
    print("etcd:", find_etcd())
    print("PostgreSQL:", find_postgres())
    print("Helm:", find_helm())
    print("Release 0.1.0:", install_first_release())
    for package, path in (("pgbouncer", find_pgbouncer()), ("iproute2", shutil.which("ip"))):
        if not (path or install_debian_package(package)):
            print(f"{package} is not installed, so the tests that use it will fail.")
    if not find_chromium():
        install_chromium()
