"""Runs each framework's example through the gateway. The first vendor fails between the two steps.

The argument is a Python interpreter that has the `frameworks` dependency group.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from runtime_agent.testing import Fail, FakeProvider, Say
from tests.runtime_agent.gateway.process import GATEWAY_KEY, GatewayProcess

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "frameworks").glob("*.py"))
ANSWER = "It arrives on Friday."
CONFIG = {
    "models": {
        "large": {"provider": "openai", "priority": 1, "max_retries": 0},
        "small": {"provider": "anthropic", "priority": 2},
    },
    "routes": [{"name": "support", "match": {"intent": "support"}, "target": "large", "fallback": "small"}],
}


def run_example(path, python, gateway, provider):
    provider.reset()
    provider.script(
        "large", Say(reasoning="Look it up.", tool_calls=[("track_parcel", {"parcel": "P-1042"})]), Fail(503)
    )
    provider.script("small", Say(ANSWER))
    env = os.environ | {"OPENAI_BASE_URL": f"{gateway.url}/v1", "OPENAI_API_KEY": GATEWAY_KEY}
    output = subprocess.check_output([python, path], env=env, text=True)
    print(f"{path.name} ({', then '.join(request.api for request in provider.requests)}):\n{output}")
    first_step, second_step, answer = output.splitlines()[-3:]
    assert ("gp1_" in first_step, "degraded" in first_step) == (True, False)
    assert "degraded_small_gp1_" in second_step
    assert answer == ANSWER
    assert "P-1042 arrives on Friday" in json.dumps(provider.requests[-1].body)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, FakeProvider() as provider:
        providers = {
            "openai": provider.binding | {"api": ["chat", "responses"]},
            "anthropic": provider.binding | {"api": "messages"},
        }
        with GatewayProcess(Path(directory), providers, CONFIG) as gateway:
            for path in EXAMPLES:
                run_example(path, sys.argv[1], gateway, provider)
