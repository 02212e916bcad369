"""A process that runs agents under traffic until its standard input closes.

Each upstream model name has the form TAG/MODEL, and each config has a unique tag. The provider echoes that
name, so the history records which config and model served a request independently of what the agent reports.
"""

import itertools
import os
import sys
import threading
import time
from pathlib import Path

from runtime_agent import Agent
from runtime_agent.testing import FakeProvider, Say
from tests.chaos.history import History

_REQUEST_INTERVAL_S = 0.4
_REQUEST = {"messages": [{"role": "user", "content": "Hello"}]}


def run_agent(history, cache_directory, name, namespace, provider):
    identity = {"agent": name, "pid": os.getpid(), "namespace": namespace}
    env = os.environ | {"GEARPLANE_CACHE_DIR": str(Path(cache_directory, name))}
    history.add_event("creating", **identity)
    try:
        agent = Agent.from_env(env, namespace=namespace, providers={"cloud": provider.binding})
    except Exception as error:
        history.add_event("failed", **identity, error=f"could not start: {error!r}")
        return
    last_served = None
    for number in itertools.count(1):
        try:
            reply = agent.complete(_REQUEST, intent="faq", key=f"user-{number}")
        except Exception as error:
            history.add_event("failed", **identity, error=f"{error!r} {error}")
        else:
            tag, _, model = reply.text.partition("/")
            served = {
                "release": reply.decision.arm.release,
                "version": reply.version,
                "canary": reply.canary,
                "tag": tag,
                "model": model,
            }
            if served != last_served:
                history.add_event("served", **identity, **served)
            last_served = served
        if number % 20 == 0:
            history.add_event("requests", count=20)
        time.sleep(_REQUEST_INTERVAL_S)


def main(path, cache_directory, *agents):
    history = History(Path(path))
    provider = FakeProvider(lambda request: Say(request.model)).start()
    for agent in agents:
        arguments = (history, cache_directory, *agent.split("="), provider)
        threading.Thread(target=run_agent, args=arguments, daemon=True).start()
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
