"""`gearplane serve` with an etcd that is missing, unsupported or damaged."""

import os

from control_plane.server.etcd_binary import find_etcd
from runtime_agent import Agent
from tests.control_plane.operations.commands import get_server_options, run_doctor
from tests.support.configs import build_support_config
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until


def install_programs(directory, *, on_path, cached):
    """Return an environment in which the etcd on PATH and the one in the user's cache have these contents."""
    prefix = directory / "user-cache" / "gearplane" / "etcd"
    for path, content in ((directory / "bin" / "etcd", on_path), (prefix / "bin" / "etcd", cached)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        path.chmod(0o755)
    (prefix / ".installed").touch()
    search_path = f"{directory / 'bin'}:{os.environ['PATH']}"
    return {"PATH": search_path, "XDG_CACHE_HOME": str(directory / "user-cache")}


OLD_ETCD = "#!/bin/sh\necho 'etcd Version: 3.3.25'\n"
FOREIGN_BINARY = "\x7fELF for another architecture"


def build_working_etcd():
    return f'#!/bin/sh\nexec {find_etcd()} "$@"\n'


def test_server_delivers_over_http_until_an_etcd_is_added(tmp_path):
    env = install_programs(tmp_path, on_path=OLD_ETCD, cached=FOREIGN_BINARY)
    with ServeProcess(tmp_path, env=env) as server:
        for text in ("version 3.3, outside 3.4 to 3.6", "Exec format error", "To add etcd"):
            assert text in server.output
        assert set(server.read_env("agent")) == {"GEARPLANE_URL", "GEARPLANE_TOKEN"}
        assert server.api.publish(build_support_config())["delivered"]
        with server.create_agent() as agent:
            server.api.publish(build_support_config("large"), base=1)
            wait_until(lambda: agent.status().version == 2)
            assert server.api.get()["delivery_fault"] is None
            assert "etcd" not in run_doctor(*get_server_options(server))

            server.stop()
            install_programs(tmp_path, on_path=OLD_ETCD, cached=build_working_etcd())
            server.start()
            assert "GEARPLANE_ETCD" in server.read_env("agent")
            assert server.api.post_release_action("rollback")["delivered"]
            wait_until(lambda: agent.status().version == 1)


def test_data_is_kept_and_releases_are_pending_while_etcd_fails_for_another_cause(tmp_path):
    env = install_programs(tmp_path, on_path=build_working_etcd(), cached=FOREIGN_BINARY)
    with ServeProcess(tmp_path, env=env) as server:
        server.api.publish(build_support_config())
        server.stop()
        crashing_etcd = "#!/bin/sh\nprintf 'etcd Version: 3.5.0\\npanic: no memory\\ngoroutine 1'\nexit 2\n"
        install_programs(tmp_path, on_path=crashing_etcd, cached=FOREIGN_BINARY)
        server.start()
        assert ("panic: no memory" in server.output, "goroutine" in server.output) == (True, False)
        assert (server.data_dir / "etcd" / "data" / "member").exists()
        assert not server.api.publish(build_support_config("large"), base=1)["delivered"]
        with server.create_agent() as agent:
            assert agent.status().version == 2


def test_damaged_data_is_rebuilt_from_the_database(tmp_path):
    with ServeProcess(tmp_path) as server:
        server.api.publish(build_support_config())
        server.stop()
        (server.data_dir / "etcd" / "data" / "member" / "snap" / "db").write_bytes(b"damaged" * 10_000)
        server.start()
        assert ("rebuilt from the database" in server.output, "goroutine" in server.output) == (True, False)
        wait_until(lambda: "delivery.repair" in str(server.api.get("/audit")))
        env = server.read_env("agent") | {"GEARPLANE_URL": "", "GEARPLANE_CACHE_DIR": str(tmp_path / "cache")}
        with Agent.from_env(env) as agent:
            assert agent.status().version == 1
