import os
import sys

import psutil
import pytest

from tests.support.ports import find_free_port


@pytest.fixture
def gunicorn(tmp_path):
    """A factory that starts three gunicorn workers from a master that creates its agent before forking."""
    (tmp_path / "service.py").write_text(
        "from runtime_agent import Agent\nagent = Agent.from_env()\ndef app(environ, start_response): ...\n"
    )
    masters = []

    def start_master(env):
        command = [
            sys.executable,
            "-m",
            "gunicorn",
            "--preload",
            "-w3",
            f"-b127.0.0.1:{find_free_port()}",
            "service:app",
        ]
        env = os.environ | env | {"GEARPLANE_CACHE_DIR": str(tmp_path), "HOME": str(tmp_path)}
        masters.append(psutil.Popen(command, cwd=tmp_path, env=env))
        return masters[-1]

    yield start_master
    for master in masters:
        master.terminate()
        master.wait(60)
