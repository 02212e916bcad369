"""Release 0.1.0, as a wheel built from git history and installed with its own dependencies."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs
from filelock import FileLock

COMMIT = "33dcbf0"
_ROOT = Path(__file__).parents[2]


def install_first_release():
    """Return the Python of a virtual environment that has the wheel. It is kept in the user's cache."""
    cache = platformdirs.user_cache_path("gearplane-tests", ensure_exists=True)
    prefix = cache / f"{COMMIT}-{sys.implementation.cache_tag}"
    python, marker_file = prefix / "bin" / "python", prefix / ".installed"
    with FileLock(cache / f"{COMMIT}.lock"), TemporaryDirectory() as directory:
        if not marker_file.exists():
            archive = subprocess.check_output(["git", "archive", COMMIT], cwd=_ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
            subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
            # pip builds the wheel, and installs that.
            command = [python, "-m", "pip", "install", "--quiet", "-c", "constraints.txt", ".[server]"]
            subprocess.run(command, cwd=directory, check=True)
            marker_file.touch()
    return python
