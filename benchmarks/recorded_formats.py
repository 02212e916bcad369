"""Plays recorded exchanges through the gateway, in their own format and translated to the other two.

It reads the file that `recorded_traffic` does, whose rows may also have `request_headers`.
"""

import json
import math
import re
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import click
import pydantic

from benchmarks.recorded_traffic import MODEL, compute_cost, compute_expected, load_rows
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.testing import FakeProvider, Raw, Say
from tests.runtime_agent import api_formats
from tests.runtime_agent.api_formats import FORMAT_NAMES, parse_events, read_answer
from tests.runtime_agent.gateway.process import GatewayProcess

PATHS = api_formats.PATHS | {"embeddings": "/v1/embeddings"}
# Each format has a provider, a model and an intent of its name.
CONFIG = {
    "models": {name: MODEL | {"provider": name} for name in FORMAT_NAMES}
    | {"embeddings": {"provider": "chat", "kind": "embedding", "cost_per_k": 1000}},
    "routes": [
        {"name": name, "match": {"intent": name}, "target": name, "budget": {"per_day": 10**9}}
        for name in FORMAT_NAMES
    ],
    "default": {"target": "chat"},
}
# The fields that the gateway owns.
OWNED_REQUEST_FIELDS = ("model", "stream", "stream_options", "max_output_tokens", "max_tokens")
OWNED_REPLY_FIELDS = ("id", "gearplane")
SCRIPTED_REPLY = Say("It is sunny.", reasoning="Hm.", tool_calls=[("f", {"a": 1}), ("g", {})])


class WrongResultError(Exception):
    pass


def check_equal(subject, actual, expected):
    if actual != expected:
        raise WrongResultError(f"{subject}: expected {str(expected)[:200]}, got {str(actual)[:200]}")


def omit_fields(body, names):
    return {name: value for name, value in body.items() if name not in names}


def normalize_reply(text):
    """Return a body or the events of a stream, without keep-alives and the fields that the gateway owns."""
    events = [event for event in parse_events(text) if event.get("type") not in ("ping", "keepalive")]
    for event in events:
        for name in {"response", "message"} & event.keys():
            event[name] = omit_fields(event[name], OWNED_REPLY_FIELDS)
    return events or omit_fields(json.loads(text), OWNED_REPLY_FIELDS)


def is_failure(row):
    if row["format"] == "chat":
        return compute_expected(row)[0].fault is not None
    events = parse_events(row["body"])
    return row["status"] != 200 or any(event.get("type") in ("error", "response.failed") for event in events)


class Player:
    def __init__(self, gateway, provider):
        self._gateway, self._provider = gateway, provider
        self._ledger = SpendLedger(gateway.cache_directory, gateway.config_path.name, "default")

    def send_request(self, caller_format, endpoint_format, body, behaviour, headers=None):
        """Return the response, its cost, and the request that the provider received, if any."""
        self._provider.reset()
        self._provider.default, account = behaviour, self._ledger.get_account(endpoint_format)
        spend = account.get_spend(canary=False)
        response = self._gateway.send_request(
            "POST", PATHS[caller_format], headers, json=body | {"model": endpoint_format}
        )
        received = next(iter(self._provider.requests), None)
        return response, account.get_spend(canary=False) - spend, received

    def check_pass_through(self, row):
        name, headers = row["format"], row.get("request_headers") or {}
        headers = {key: value for key, value in headers.items() if key.lower().startswith("anthropic-")}
        response, cost, received = self.send_request(name, name, row["request"], build_replay(row), headers)
        if received is None and response.status == row["status"] == 400:
            return "refused as malformed, as the vendor did"
        check_equal("a provider was called", received is not None or response.data, True)
        check_equal(
            "request", *(omit_fields(body, OWNED_REQUEST_FIELDS) for body in (received.body, row["request"]))
        )
        check_equal("headers", {key: received.headers.get(key.lower()) for key in headers}, headers)
        text = response.data.decode()
        if is_failure(row):
            check_equal("an error", "error" in (parse_events(text) or [json.loads(text)])[-1], True)
            return "failure passed on"
        check_equal("status", response.status == 200 or text, True)
        if name == "embeddings":
            check_equal("vectors", response.json()["data"], json.loads(row["body"])["data"])
            return "same"
        expected = read_answer(name, row["body"])
        check_equal("answer", read_answer(name, text)[:2], expected[:2])
        if name != "chat" and bool(parse_events(text)) == bool(parse_events(row["body"])):
            check_equal("reply", normalize_reply(text), normalize_reply(row["body"]))
        check_cost(cost, expected.tokens)
        return "same"

    def check_translated_request(self, row, endpoint_format):
        name = row["format"]
        response, _, received = self.send_request(name, endpoint_format, row["request"], SCRIPTED_REPLY)
        if received is None:
            message = response.json()["error"]["message"]
            if row["status"] == 400 and message.startswith("invalid"):
                return "refused as malformed, as the vendor did"
            reason = re.search(r"cannot carry (.*)\)|(refers to state)", message)
            check_equal("a stated reason", bool(reason) or message, True)
            return "skipped: " + re.sub(r" of type .*|(?<=tool) '.*", "", reason[1] or reason[2])
        api_formats.validate_request(endpoint_format, received.body)
        api_formats.validate_reply(name, text := response.data.decode())
        check_equal("answer", read_answer(name, text)[:2], (SCRIPTED_REPLY.text, SCRIPTED_REPLY.tool_calls))
        return "translated"

    def check_translated_reply(self, row, caller_format):
        expected = read_answer(row["format"], row["body"])
        for streamed in (False, True):
            request = api_formats.build_request(caller_format, streamed)
            response, cost, _ = self.send_request(caller_format, row["format"], request, build_replay(row))
            text = response.data.decode()
            if not (expected.text.strip() or expected.tool_calls):
                return "has no text or function call"
            check_equal("status", response.status == 200 or text, True)
            api_formats.validate_reply(caller_format, text)
            answer = read_answer(caller_format, text)
            check_equal("answer", answer[:2], expected[:2])
            if any(expected.tokens or ()):
                check_equal("tokens", answer.tokens, expected.tokens)
            check_cost(cost, expected.tokens)
        return "translated"


def build_replay(row):
    return Raw(row["body"], row["status"], headers=row["headers"])


def check_cost(cost, tokens):
    if tokens and any(tokens) and not math.isclose(cost, compute_cost(tokens), abs_tol=1e-3):
        raise WrongResultError(f"cost: expected {compute_cost(tokens)}, got {cost}")


@contextmanager
def start_player(directory):
    with FakeProvider() as provider:
        providers = {name: provider.binding | {"api": name} for name in FORMAT_NAMES}
        with GatewayProcess(directory, providers, CONFIG) as gateway:
            yield Player(gateway, provider)


def check_row(player, row):
    """Yield the name and the result of each check. A wrong result starts with "WRONG"."""
    name = row["format"]
    checks = {f"{name} unchanged": (player.check_pass_through,)}
    for other in (other for other in FORMAT_NAMES if name not in (other, "embeddings")):
        checks[f"{name} request to {other}"] = player.check_translated_request, other
        if not is_failure(row):
            checks[f"{name} reply to {other}"] = player.check_translated_reply, other
    for label, (check, *arguments) in checks.items():
        try:
            yield label, check(row, *arguments)
        except (WrongResultError, pydantic.ValidationError) as error:
            yield label, f"WRONG {error}"


@click.command()
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(path):
    """Check the exchanges in PATH, and exit with 1 if any result is wrong."""
    counts = Counter()
    with tempfile.TemporaryDirectory() as directory, start_player(Path(directory)) as player:
        for number, row in enumerate(load_rows(path), 1):
            for label, result in check_row(player, row):
                if result.startswith("WRONG"):
                    click.echo(f"line {number} ({row['vendor']}), {label}: {result[:500]!r}")
                counts[label, "WRONG" if result.startswith("WRONG") else result] += 1
    for (label, result), count in sorted(counts.items()):
        click.echo(f"{label}: {count} {result}")
    raise SystemExit(any(result == "WRONG" for _, result in counts))


if __name__ == "__main__":
    main()
