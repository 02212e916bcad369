"""An agent on another machine joins a server that listens beyond loopback."""

import json
import os
import subprocess

from tests.support.configs import build_support_config
from tests.support.network import create_machine_pair
from tests.support.remote_agent import run_agent_process
from tests.support.server import GEARPLANE_COMMAND, ServeProcess
from tests.support.synchronization import wait_until


def test_agent_env_works_on_both_machines(tmp_path):
    def publish_config(model, *options):
        (path := tmp_path / "routing.yaml").write_text(json.dumps(build_support_config(model)))
        command = [*server_machine.prefix, *GEARPLANE_COMMAND, "publish", path, "-m", "a test", *options]
        subprocess.run(command, env=os.environ | server.read_env("admin"), check=True)

    with create_machine_pair() as (server_machine, other_machine):
        server = ServeProcess(tmp_path, "--host", "0.0.0.0", database="sqlite")
        server.command = [*server_machine.prefix, *server.command]
        with server:
            agent_env = server.read_env("agent")
            assert agent_env["GEARPLANE_URL"].startswith(f"http://{server_machine.address}:")
            two_variables = {name: agent_env[name] for name in ("GEARPLANE_URL", "GEARPLANE_TOKEN")}
            publish_config("small")
            with (
                run_agent_process(two_variables, tmp_path / "a", prefix=other_machine.prefix) as minimal,
                run_agent_process(agent_env, tmp_path / "b", prefix=other_machine.prefix) as remote,
                run_agent_process(agent_env, tmp_path / "c", prefix=server_machine.prefix) as local,
            ):
                agents = minimal, remote, local
                assert [agent("agent.status().version") for agent in agents] == [1, 1, 1]
                publish_config("large", "--base", "1")
                wait_until(
                    lambda: {agent("agent.route(intent='faq').model") for agent in agents} == {"large"}
                )
                assert [agent("agent.status().source_fault") for agent in agents] == [None, None, None]
                is_watching = "any(t.name == 'gearplane-etcd' for t in __import__('threading').enumerate())"
                assert [agent(is_watching) for agent in agents] == [False, False, True]
