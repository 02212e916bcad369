"""Plays recorded chat exchanges to the agent and the gateway, and checks output, tokens and fault.

The file is JSON Lines, or gzipped. A row has `format`, `vendor`, `request`, `status`, `headers` and `body`
(JSON or server-sent events, as text). Expected results are derived here, with none of the product's parsing.
"""

import asyncio
import gzip
import json
import logging
import math
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import click

from runtime_agent import Agent, CallFailed
from runtime_agent.testing import FakeProvider, Raw
from tests.runtime_agent.api_formats import join_chat_output, parse_events, read_chat_tokens
from tests.runtime_agent.gateway.process import GatewayProcess

STYLES = ("complete", "acomplete", "stream", "astream", "gateway", "gateway-stream")
# Prices for one token, far enough apart that the cost shows an error in any count.
INPUT_PRICE, CACHED_PRICE, WRITE_PRICE, OUTPUT_PRICE = 1.0, 0.001, 1.25, 7.0
MODEL = {
    "provider": "cloud",
    "max_retries": 0,
    "breaker": {"consecutive_failures": 10_000, "window_failures": 10_000},
    "input_cost_per_k": INPUT_PRICE * 1000,
    "cached_input_cost_per_k": CACHED_PRICE * 1000,
    "cache_write_cost_per_k": WRITE_PRICE * 1000,
    "output_cost_per_k": OUTPUT_PRICE * 1000,
}
CONFIG = {"models": {"recorded": MODEL}, "default": {"target": "recorded", "budget": {"per_day": 10**9}}}
FAULTS_BY_STATUS = {400: "bad_request", 401: "auth", 404: "not_found", 422: "bad_request", 429: "throttled"}


class Output(NamedTuple):
    text: str = ""
    tool_calls: tuple = ()  # (name, arguments) pairs
    fault: str | None = None


def load_rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return list(map(json.loads, file))


def extract_output(bodies):
    return Output(*join_chat_output(bodies))


def compute_cost(tokens):
    uncached = tokens.input - tokens.cached - tokens.written
    input_cost = uncached * INPUT_PRICE + tokens.cached * CACHED_PRICE + tokens.written * WRITE_PRICE
    return input_cost + tokens.output * OUTPUT_PRICE


def compute_expected(row):
    """Return the right output, and the right cost or None where the provider reported no usage."""
    try:
        bodies = parse_events(row["body"]) or [json.loads(row["body"])]
    except ValueError:
        bodies = [{}]
    cost = compute_cost(tokens) if (tokens := read_chat_tokens(bodies)) else None
    error = next((body["error"] for body in bodies if body.get("error")), None)
    if error and error.get("code") == "tool_use_failed":
        return Output(fault="invalid"), cost
    if row["status"] != 200:
        return Output(fault=FAULTS_BY_STATUS.get(row["status"], "server")), 0.0
    if error or not any("choices" in body for body in bodies):
        return Output(fault="server" if error else "unreadable"), cost
    output = extract_output(bodies)
    messages = [choice.get("message") or {} for body in bodies for choice in body["choices"]]
    has_other_output = any(message.get("audio") or message.get("function_call") for message in messages)
    is_empty = not (output.text.strip() or output.tool_calls or has_other_output)
    return (Output(fault="empty") if is_empty else output), cost


def call_agent(agent, style, request):
    async def collect_chunks():
        async with agent.astream(request) as stream:
            return [chunk async for chunk in stream], stream.reply

    try:
        if style.endswith("complete"):
            reply = agent.complete(request) if style == "complete" else asyncio.run(agent.acomplete(request))
            return extract_output([reply.body])
        if style == "stream":
            with agent.stream(request) as stream:
                chunks, reply = list(stream), stream.reply
        else:
            chunks, reply = asyncio.run(collect_chunks())
    except CallFailed as error:
        return Output(fault=error.attempts[-1].fault)
    output = extract_output(chunks)
    return (
        output
        if output == extract_output([reply.body])
        else Output(fault="stream.reply differs from the chunks")
    )


def call_gateway(gateway, style, request):
    response = gateway.post_chat(request | {"model": "auto", "stream": style == "gateway-stream"})
    bodies = parse_events(response.data.decode()) or [response.json()]
    if "error" not in bodies[-1]:
        return extract_output(bodies)
    attempts = bodies[-1]["gearplane"].get("attempts") or [{"fault": "bad_request"}]
    return Output(fault=attempts[-1]["fault"])


@contextmanager
def start_callers(directory, provider):
    """Yield a function that makes a call in one style, and returns its output and its cost."""
    providers = {"cloud": provider.binding}
    with (
        GatewayProcess(directory, providers, CONFIG) as gateway,
        Agent.from_file(gateway.config_path, providers=providers, cache_dir=gateway.cache_directory) as agent,
    ):

        def make_call(style, request):
            account = agent.ledger.get_account("default")  # shared with the gateway
            spend = account.get_spend(canary=False)
            call, target = (call_gateway, gateway) if style.startswith("gateway") else (call_agent, agent)
            return call(target, style, request), account.get_spend(canary=False) - spend

        yield make_call


def check_exchanges(rows, directory):
    """Yield each row with each style, and what was wrong or else None."""
    with FakeProvider() as provider, start_callers(directory, provider) as make_call:
        for row in rows:
            expected, expected_cost = compute_expected(row)
            provider.script("recorded", Raw(row["body"], row["status"], headers=row["headers"]))
            for style in STYLES:
                output, cost = make_call(style, row["request"])
                problem = None
                if output != expected:
                    problem = f"expected {expected}, got {output}"
                elif expected_cost is not None and not math.isclose(cost, expected_cost, abs_tol=1e-4):
                    problem = f"expected a cost of {expected_cost}, got {cost}"
                yield row, style, problem


@click.command()
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(path):
    """Check the chat exchanges in PATH, and exit with 1 if any result is wrong."""
    logging.getLogger("gearplane").setLevel(logging.ERROR)
    rows = [row for row in load_rows(path) if row["format"] == "chat"]
    right_counts = Counter()
    with tempfile.TemporaryDirectory() as directory:
        for row, style, problem in check_exchanges(rows, Path(directory)):
            right_counts[style] += problem is None
            if problem:
                click.echo(f"{row['vendor']} {row.get('case', '')} ({style}): {problem[:300]}")
    click.echo(f"Expected faults: {dict(Counter(compute_expected(row)[0].fault for row in rows))}")
    for style in STYLES:
        click.echo(f"{style}: {right_counts[style]} of {len(rows)} right")
    raise SystemExit(right_counts.total() < len(rows) * len(STYLES))


if __name__ == "__main__":
    main()
