"""An agent in another process, which may use another network namespace or another release of Gearplane."""

import json
import subprocess
import sys
from contextlib import contextmanager

_PROGRAM = """
import json, sys
from runtime_agent import Agent

with Agent.from_env(providers=json.loads(sys.argv[1])) as agent:
    for line in sys.stdin:
        print(json.dumps(eval(line)), flush=True)
"""


@contextmanager
def run_agent_process(env, directory, *, prefix=(), python=sys.executable, providers=None):
    """Yield a function that evaluates an expression on `agent`. `env` is the process's whole environment."""
    variables = env | {"HOME": str(directory)}
    command = [*prefix, "env", "-i", *(f"{name}={value}" for name, value in variables.items())]
    command += [python, "-c", _PROGRAM, json.dumps(providers)]
    directory.mkdir(exist_ok=True)
    with subprocess.Popen(
        command, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield evaluate
