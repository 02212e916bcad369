"""Soak test that tracks the gateway's memory and file descriptors. Run: python -m benchmarks.gateway_soak

Calls are slow, in every pair of formats, and have a unique routing key and label. Some stream, fall back,
fail, break in mid-stream or disconnect. The gateway checks an issued key's limits, watches etcd and sends
reports while releases are published. A wrong reply, a lost count or growth fails the run.
"""

import asyncio
import itertools
import random
import time
from collections import Counter
from contextlib import closing
from typing import NamedTuple

import click
import uvloop

from benchmarks.speed import inputs, replies
from benchmarks.speed.harness import LOAD_CORE, Harness, isolate_process, list_process_tree, pin_to_cores
from benchmarks.speed.http_client import encode_request, open_connection
from benchmarks.speed.inputs import PATHS, Pace
from benchmarks.speed.launcher import KEY_LIMITS, Gateway, Scenario
from tests.support.server import GEARPLANE_COMMAND
from tests.support.synchronization import wait_until

CALLS_PER_CONNECTION, SAMPLE_COUNT = 200, 20
MAX_MEMORY_GROWTH = 1.05
# The weight of each kind of call, per 1,000.
KINDS = {
    "plain": 700,
    "stream": 249,
    "long stream": 1,
    "agent turn": 10,
    "fallback": 30,
    "failed": 5,
    "cut": 5,
}


class Call(NamedTuple):
    kind: str
    format_name: str
    chunk_count: int
    request: bytes


class Sample(NamedTuple):
    rss_mib: float
    descriptor_count: int
    thread_count: int


def build_config(revision):
    """Route the intent of each format's name to a provider of that format, and other intents by gears."""
    settings = {"cost_per_k": 0.001, "max_retries": 0, "timeout_ms": 120_000 + revision}
    settings["breaker"] = {"window_failures": 10_000}
    models = {
        f"{role}_{name}": settings | {"provider": name} for role in ("first", "backup") for name in PATHS
    }
    routes = [
        {"name": name, "match": {"intent": name}, "target": f"first_{name}", "fallback": f"backup_{name}"}
        for name in PATHS
    ]
    routes[0]["budget"] = {"per_day": 10**6}
    default = {"gears": {"fast": "first_chat", "slow": "first_messages"}, "fallback": "backup_responses"}
    return {"models": models, "routes": routes, "default": default}


def build_call(generator, number, headers, kind=None):
    kind = kind or generator.choices(list(KINDS), list(KINDS.values()))[0]
    format_name = generator.choice(("chat", "messages") if kind == "agent turn" else list(PATHS))
    chunk_count = 100 if kind == "long stream" else 0
    if kind in ("stream", "cut") or (
        kind in ("agent turn", "fallback", "failed") and generator.random() < 0.5
    ):
        chunk_count = generator.randint(2, 6)
    text = Pace(generator.randint(50, 500), chunk_count, 20).directive + {
        "fallback": f"@fail({generator.choice(('500', '503', 'reset'))},first)",
        "failed": "@fail(500,)",
        "cut": "@fail(cut,)",
    }.get(kind, "Where is my parcel?")
    build_body = inputs.build_agent_turn if kind == "agent turn" else inputs.build_request
    headers = headers | {
        "x-gearplane-intent": generator.choice((*PATHS, f"new-{number}")),
        "x-gearplane-key": f"user-{number}",
        "x-gearplane-labels": f"l{number}=v{number}",
    }
    body = build_body(format_name, text, chunk_count > 0)
    return Call(kind, format_name, chunk_count, encode_request(PATHS[format_name], headers, body))


def is_expected(call, response):
    if call.kind == "failed":
        return response.status == 503
    is_complete = replies.is_complete(call.format_name, response.body, call.chunk_count)
    if call.kind == "cut":
        return response.status == 200 and not is_complete and b'"error"' in response.body
    role = b"backup" if call.kind == "fallback" else b"first"
    return response.status == 200 and is_complete and b"x-gearplane-model: " + role in response.head


async def run_client(gateway, call_numbers, generator, counts):
    """Send calls until `call_numbers` is exhausted. Each connection ends by abandoning a call."""
    await asyncio.sleep(generator.uniform(0, 0.3))
    for first_number in call_numbers:
        with closing(await open_connection(gateway.port)) as connection:
            for number in itertools.chain(
                [first_number], itertools.islice(call_numbers, CALLS_PER_CONNECTION)
            ):
                call = build_call(generator, number, gateway.headers)
                response = await connection.send_request(call.request)
                assert is_expected(call, response), f"{call[:3]}: {response.head!r} {response.body[-1000:]!r}"
                counts[call.kind] += 1
            connection.send_request(
                build_call(generator, first_number, gateway.headers, "long stream").request
            ).cancel()
            await asyncio.sleep(generator.uniform(0, 0.6))  # before or after the first chunk
            counts["disconnected"] += 1


def measure_resources(process):
    processes = list_process_tree(process)
    return Sample(
        sum(member.memory_info().rss for member in processes) / 2**20,
        sum(member.num_fds() for member in processes),
        sum(member.num_threads() for member in processes),
    )


async def run_soak_test(gateway, call_count, client_count):
    counts, samples, generator, started_at = Counter(), [], random.Random(7), time.monotonic()
    for step in range(SAMPLE_COUNT):
        if step % 2:
            gateway.api.post_release_action("promote")
        else:
            gateway.api.publish(build_config(step + 1), canary_percent=20, guard={"enabled": False})
        call_numbers = iter(range(call_count * step // SAMPLE_COUNT, call_count * (step + 1) // SAMPLE_COUNT))
        async with asyncio.timeout(600):
            await asyncio.gather(
                *(run_client(gateway, call_numbers, generator, counts) for _ in range(client_count))
            )
        await asyncio.sleep(0.5)
        samples.append(measure_resources(gateway.process))
        summary = "{:.1f} MiB, {} file descriptors, {} threads".format(*samples[-1])
        answered_count = counts.total() - counts["disconnected"]
        click.echo(f"{answered_count:>9,} calls, {time.monotonic() - started_at:4.0f} s: {summary}")
    return counts, samples


def start_gateway(harness):
    gateway = Gateway(harness, "Gearplane", Scenario(), api=harness.create_namespace("soak", build_config(0)))
    secret = gateway.api.post("keys", name="soak", team="soak", **KEY_LIMITS)["key"]
    gateway.headers = {"Authorization": f"Bearer {secret}"}
    providers = {name: {"base_url": f"{harness.upstream}/v1", "api": name} for name in PATHS}
    command = [*GEARPLANE_COMMAND, "gateway", "--port", gateway.port]
    command += ["--providers", harness.write_file("formats.json", providers)]
    gateway.start_process(command, harness.build_agent_env("soak"))
    wait_until(gateway.is_serving)
    return gateway


def list_growth(samples, client_count):
    """Compare the last sample with the second quarter, by which the tables of keys and intents are full."""
    baseline, final = samples[SAMPLE_COUNT // 4 : SAMPLE_COUNT // 2], samples[-1]
    rss_mib, descriptor_count, thread_count = map(max, zip(*baseline, strict=True))
    # The number of idle upstream connections varies with the concurrency just before a sample.
    limits = Sample(rss_mib * MAX_MEMORY_GROWTH, descriptor_count + client_count // 10 + 8, thread_count + 2)
    return [
        f"{name} grew to {value:.0f}, above {limit:.0f}"
        for name, value, limit in zip(Sample._fields, final, limits, strict=True)
        if value > limit
    ]


@click.command(context_settings={"show_default": True})
@click.option("--calls", "call_count", default=1_000_000, type=click.IntRange(SAMPLE_COUNT, 10_000_000))
@click.option("--clients", "client_count", default=800, type=click.IntRange(1, 5000))
def main(call_count, client_count):
    """Send slow, streamed and failing calls through one gateway worker. A million take about 14 minutes."""
    isolate_process()
    with pin_to_cores({LOAD_CORE}), Harness() as harness:
        gateway = start_gateway(harness)
        counts, samples = uvloop.run(run_soak_test(gateway, call_count, client_count))
        gateway.process.terminate()  # sends the final report
        gateway.process.wait(60)
        time.sleep(3)
        # The first call was the check that the gateway is serving.
        stored_count = gateway.api.get("insights", period="24h")["total"]["calls"] - 1
    click.echo(f"Calls by kind: {dict(counts.most_common())}")
    click.echo(f"Calls stored: {stored_count:,} of {counts.total():,}")
    problems = list_growth(samples, client_count)
    # A client may disconnect before its call begins.
    if not call_count <= stored_count <= counts.total():
        problems.append(f"the stored count is not between {call_count:,} and {counts.total():,}")
    if problems:
        raise click.ClickException("; ".join(problems))


if __name__ == "__main__":
    main()
