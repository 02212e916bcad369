"""A Flask service with one agent, which each of gunicorn's workers inherits.

GEARPLANE_PROVIDERS=providers.yaml gunicorn --preload --workers 2 examples.flask_service:app
curl localhost:8000/ask -d question=Hello -d user=7
"""

import math
import os
from pathlib import Path

from flask import Flask, request
from flask.typing import ResponseReturnValue

from runtime_agent import Agent, Unavailable

app = Flask(__name__)
if os.environ.get("GEARPLANE_ETCD"):
    agent = Agent.from_env()
else:
    agent = Agent.from_file(Path(__file__).with_name("routing.yaml"))


@app.post("/ask")
def answer_question() -> ResponseReturnValue:
    messages = [{"role": "user", "content": request.form["question"]}]
    reply = agent.complete({"messages": messages}, key=request.form.get("user"), deadline_ms=25_000)
    return {"answer": reply.text, "model": reply.model, "degraded": reply.degraded, "worker": os.getpid()}


@app.errorhandler(Unavailable)
def handle_unavailable(error: Unavailable) -> ResponseReturnValue:
    return {"error": error.message}, 503, {"Retry-After": str(math.ceil(error.retry_after or 1))}
