"""One agent process of `test_spend_agreement`: `python -m tests.system.spend_workload SEED ENDING`.

It makes seeded calls in every style against a faulty provider, prints what it saw as JSON, and ends.
"""

import asyncio
import json
import os
import random
import signal
import sys
from contextlib import suppress

import msgspec

from runtime_agent import Agent, GearplaneError
from runtime_agent.testing import Drop, Fail, FakeProvider, Hang, Say

CALL_COUNT = 60
REQUEST = {"messages": [{"role": "user", "content": "Where is my order? " * 20}], "max_tokens": 500}


def choose_behaviour(generator):
    usage = {
        "input_tokens": generator.randint(100, 2000),
        "cached_tokens": generator.randint(0, 100),
        "output_tokens": generator.randint(1, 500),
    }
    text = "one two three four"
    faults = [
        Say("", **usage),
        Say("rejected", **usage),
        Say(text, usage=False),
        Say(text, input_tokens=5_000_000_000, output_tokens=5_000_000_000),
        Say(text, finish_reason="content_filter", **usage),
        Say(
            text, cut=generator.choice(["error", "drop", "hang"]), cut_after=generator.randint(0, 2), **usage
        ),
        Fail(generator.choice([400, 429, 500, 503]), headers={"retry-after-ms": "5"}),
        Drop(),
        Hang(),
    ]
    return generator.choice(faults) if generator.random() < 0.55 else Say(text, gap_s=0.002, **usage)


async def make_call(agent, generator):
    """Make one call in a random style, and return its complete reply if it has one."""
    features = {"intent": generator.choice(["faq", "report", "other"]), "key": generator.randrange(1000)}
    style = generator.choice(["complete", "acomplete", "stream", "astream", "abandon", "cancel", "record"])
    options = features | {"deadline_ms": generator.choice([50, 5000, 5000])}
    if generator.random() < 0.5:
        options["validate"] = lambda reply: reply.text != "rejected"
    match style:
        case "complete":
            return await asyncio.to_thread(agent.complete, REQUEST, **options)
        case "acomplete":
            return await agent.acomplete(REQUEST, **options)
        case "stream" | "abandon":
            return await asyncio.to_thread(read_stream, agent, options, style == "abandon")
        case "astream":
            async with agent.astream(REQUEST, **options) as stream:
                async for _ in stream:
                    pass
            return stream.reply
        case "cancel":
            return await asyncio.wait_for(agent.acomplete(REQUEST, **options), generator.uniform(0.001, 0.01))
    decision = agent.route(REQUEST, **features)
    tokens = {"input_tokens": generator.randrange(10**5), "output_tokens": generator.randrange(500)}
    agent.record(
        decision, ok=generator.random() < 0.8, latency_ms=1, model=generator.choice(decision.chain), **tokens
    )
    return None


def read_stream(agent, options, is_abandoned):
    with agent.stream(REQUEST, **options) as stream:
        for _ in stream:
            if is_abandoned:
                return None
    return stream.reply


async def make_calls(agent, seed):
    """Make `CALL_COUNT` calls, several at a time, and return each complete reply's cost by its id."""
    semaphore, reply_costs = asyncio.Semaphore(6), {}

    async def run_call(index):
        async with semaphore:
            with suppress(GearplaneError, TimeoutError):
                if reply := await make_call(agent, random.Random(f"{seed}/{index}")):
                    reply_costs[reply.id] = reply.cost

    await asyncio.gather(*map(run_call, range(CALL_COUNT)))
    return reply_costs


def run_workload(seed, ending):
    generator, records = random.Random(seed), []
    provider = FakeProvider(lambda request: choose_behaviour(generator)).start()
    agent = Agent.from_env(providers={"cloud": provider.binding}, on_record=records.append)
    reply_costs = asyncio.run(make_calls(agent, seed))
    summaries = [
        {
            "id": record.id,
            "rule": record.decision.rule,
            "cost": record.cost,
            "outcome": record.outcome,
            "attempts": msgspec.to_builtins(record.attempts),
        }
        for record in records
    ]
    metrics = agent.metrics().text().decode()
    print(json.dumps({"reply_costs": reply_costs, "records": summaries, "metrics": metrics}), flush=True)
    if ending != "exit":
        os.kill(os.getpid(), signal.Signals[ending])


if __name__ == "__main__":
    run_workload(*sys.argv[1:])
