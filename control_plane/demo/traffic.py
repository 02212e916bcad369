"""Simulated services and providers, which communicate over HTTP on loopback."""

import json
import random
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from control_plane.demo.questions import EASY_QUESTIONS, HARD_QUESTIONS
from runtime_agent import Agent, GearplaneError
from runtime_agent.common.background import BackgroundLoop
from runtime_agent.shadow.judge import INSTRUCTIONS
from runtime_agent.testing import Fail, FakeProvider, ReceivedRequest, Say

FAILURE_MESSAGE = "A simulated failure."
_SERVICES = ("simulated-chat", "simulated-help-centre", "simulated-ticketing")
_CALLERS_PER_SERVICE = 6
_TASK_INTERVAL_S = 0.05
_STOP_TIMEOUT_S = 2
_USER_COUNT = 20_000
# The intents of a task's steps, and the weight of that kind of task.
_TASK_WEIGHTS = {
    ("faq",): 20,
    ("faq", "summarize"): 40,
    ("faq", "troubleshoot", "draft", "summarize"): 35,
    ("translate", "summarize"): 15,
}
_QUESTIONS = (*EASY_QUESTIONS, *HARD_QUESTIONS)
_MEDIAN_DELAY_S = {"small": 0.03, "medium": 0.07, "large": 0.12, "mini": 0.04, "bargain": 0.03}
_FAILURE_RATE = 0.005
_RATED_SHARE = 0.1
_NONSENSE_MODEL = "bargain"
_JUDGE_ERROR_RATE = 0.1


@contextmanager
def run_simulated_providers() -> Iterator[dict[str, Any]]:
    """Yield the bindings of the config's providers. `cloud` is a pool of two endpoints."""
    with ExitStack() as stack:
        local, *pool = (stack.enter_context(FakeProvider(_simulate_reply)).binding for _ in range(3))
        yield {"local": local, "cloud": {"endpoints": pool}}


@contextmanager
def run_simulated_services(agent_env: Mapping[str, str], providers: Mapping[str, Any]) -> Iterator[None]:
    """Generate traffic until the block exits, from agents configured by `agent_env`."""
    with ExitStack() as stack:
        tasks = []
        for service in _SERVICES:
            env = {**agent_env, "GEARPLANE_SERVICE": service}
            agent = stack.enter_context(Agent.from_env(env, providers=providers))
            tasks += [partial(_run_task, agent)] * _CALLERS_PER_SERVICE
        stack.enter_context(run_callers(tasks))
        yield


@contextmanager
def run_callers(steps: Iterable[Callable[[], float]]) -> Iterator[None]:
    """Repeat each of `steps` in its own thread until the block exits, and wait for their last calls."""
    loops = [BackgroundLoop("simulated-caller", step) for step in steps]
    try:
        for loop in loops:
            loop.start()
        yield
    finally:
        for loop in loops:
            loop.stop()
        for loop in loops:
            loop.join(_STOP_TIMEOUT_S)


def _simulate_reply(request: ReceivedRequest) -> Say | Fail:
    if random.random() < _FAILURE_RATE:
        return Fail(503, FAILURE_MESSAGE)
    delay_s = _MEDIAN_DELAY_S.get(request.model, 0.07) * random.lognormvariate(0, 0.4)
    messages = request.body["messages"]
    if messages[0]["content"] == INSTRUCTIONS:
        verdict = _simulate_verdict(json.loads(messages[1]["content"]))
        return Say(f"A simulated reason.\nVerdict: {verdict}", output_tokens=40, delay_s=delay_s)
    text = (
        "asdf qwer garbage"
        if request.model == _NONSENSE_MODEL
        else f"A simulated answer from {request.model}."
    )
    return Say(text, output_tokens=round(random.lognormvariate(5, 0.5)), delay_s=delay_s)


def _simulate_verdict(data: Mapping[str, str]) -> str:
    """Prefer the answer that is not nonsense. An error is a random verdict that favours the first answer."""
    if random.random() < _JUDGE_ERROR_RATE:
        return random.choice("AAB")
    sensible = [name for name in "AB" if "asdf" not in data[f"answer_{name}"]]
    return sensible[0] if len(sensible) == 1 else "tie"


def _run_task(agent: Agent) -> float:
    (intents,) = random.choices(list(_TASK_WEIGHTS), list(_TASK_WEIGHTS.values()))
    user, question = random.randrange(_USER_COUNT), random.choice(_QUESTIONS)
    task_id = f"ticket-{secrets.token_hex(4)}"
    with suppress(GearplaneError):  # the agent has already counted and reported the failure
        for intent in intents:
            _send_request(agent, intent, question, user, task_id)
    return _TASK_INTERVAL_S


def _send_request(agent: Agent, intent: str, question: str, user: int, task_id: str) -> None:
    context = "word " * round(random.lognormvariate(6.3, 0.8))
    request = {"messages": [{"role": "system", "content": context}, {"role": "user", "content": question}]}
    labels = {"plan": "enterprise" if user % 10 == 0 else "free"}
    reply = agent.complete(
        request, intent=intent, key=f"user-{user}", labels=labels, tools_count=user % 5, task_id=task_id
    )
    if random.random() < _RATED_SHARE:
        is_underpowered = intent == "troubleshoot" and reply.model == "small" and question in HARD_QUESTIONS
        bad_share = 0.9 if is_underpowered or reply.model == _NONSENSE_MODEL else 0.04
        agent.feedback(reply.id, good=random.random() > bad_share)
