"""Load test of one replica with a large fleet of agents. Run: python -m benchmarks.large_fleet --help"""

import asyncio
import gc
import statistics
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import click
import psutil
import uvloop

from benchmarks.simulated_agent import Fleet, SimulatedAgent
from benchmarks.speed.console import create_admin_session
from benchmarks.speed.harness import Harness, get_cpu_s, isolate_process, measure_wall_s
from tests.support.configs import build_support_config
from tests.support.etcd import EtcdServer
from tests.support.postgres import PostgresServer
from tests.support.server import ServeProcess

PAGES = ("", "/live", "/fleet", "/history", "/insights")
STEADY_PERIOD_S, PHASE_TIMEOUT_S = 15, 600


def time_console_pages(session, url):
    timings = {}
    for page in PAGES:
        started_at = time.monotonic()
        response = session.get(f"{url}/n/default{page}", allow_redirects=False, timeout=120)
        assert response.status_code == 200, (page, response.status_code)
        timings[f"page {page or '/'}"] = time.monotonic() - started_at
    return timings


def print_timings(title, timings):
    click.echo(title)
    for name, samples in timings.items():
        p95 = sorted(samples)[int(len(samples) * 0.95)]
        columns = (f"{seconds * 1000:8.0f}" for seconds in (statistics.median(samples), p95, max(samples)))
        click.echo(f"  {name:22} median, p95, worst in ms: {' '.join(columns)}   of {len(samples)}")


class FleetTest:
    def __init__(self, server, fleet, console_pool, surge_count):
        self._surge_count = surge_count
        self._server, self._fleet, self._console_pool = server, fleet, console_pool
        self._session = create_admin_session(server)
        self._processes = {
            "replica": psutil.Process(server.process.pid),
            "etcd": next(child for child in psutil.Process().children() if child.name().startswith("etcd")),
        }

    async def run_phases(self, agent_count):
        await self._observe_phase("With no agents", asyncio.sleep(3))
        async with asyncio.TaskGroup() as tasks:
            agents = await self._observe_phase("While agents start", self._start_agents(agent_count, tasks))
            await self._observe_phase(f"With {agent_count:,} agents", asyncio.sleep(STEADY_PERIOD_S))
            delays = await self._observe_phase("During the rollback", self._roll_back(agents))
            print_timings("From the start of the rollback", delays)
            await self._observe_phase("While agents stop", self._run_rolling(agents, SimulatedAgent.close))

    async def _observe_phase(self, title, coroutine):
        """Return the result of `coroutine`, and print the console's latency and the load while it runs."""
        task, timings, started_at = asyncio.create_task(coroutine), defaultdict(list), time.monotonic()
        initial_own_cpu_s = time.process_time()
        initial_cpu_s = {name: get_cpu_s(process) for name, process in self._processes.items()}
        while not task.done():
            page_timings = self._console_pool.submit(time_console_pages, self._session, self._server.url)
            for page, seconds in (await asyncio.wrap_future(page_timings)).items():
                timings[page].append(seconds)
            await asyncio.wait([task], timeout=1)
        elapsed_s = time.monotonic() - started_at
        print_timings(f"{title} ({elapsed_s:.0f} s)", timings)
        shares = (
            f"{name} {(get_cpu_s(process) - initial_cpu_s[name]) / elapsed_s:.0%}"
            for name, process in self._processes.items()
        )
        shares = [*shares, f"simulator {(time.process_time() - initial_own_cpu_s) / elapsed_s:.0%}"]
        memory_mib = self._processes["replica"].memory_info().rss >> 20
        click.echo(f"  share of a core: {', '.join(shares)}; the replica has {memory_mib} MiB")
        click.echo(f"  requests to the replica: {dict(sorted(self._fleet.outcomes.items()))}")
        self._fleet.outcomes.clear()
        return task.result()

    async def _start_agents(self, agent_count, tasks):
        agents = [SimulatedAgent(self._fleet, number, number % 2 == 0) for number in range(agent_count)]
        await self._run_rolling(agents, lambda agent: agent.start(tasks))
        return agents

    async def _roll_back(self, agents):
        api = self._server.api
        expected_sequence = (await asyncio.to_thread(api.get))["release"]["sequence"]
        started_at = time.monotonic()
        acknowledged_s = await asyncio.to_thread(
            measure_wall_s, lambda: api.post("rollback", expect=expected_sequence)
        )
        async with asyncio.timeout(PHASE_TIMEOUT_S):
            for agent in agents:
                while agent.release is None or agent.release.sequence <= expected_sequence:
                    await asyncio.sleep(0.5)
        delays = {"acknowledged": [acknowledged_s], "applied, with etcd": [], "applied, HTTP alone": []}
        for agent in agents:
            name = "applied, with etcd" if agent.watches_etcd else "applied, HTTP alone"
            delays[name].append(agent.applied_at - started_at)
        return delays

    async def _run_rolling(self, agents, run_step):
        """Await `run_step` for each agent, `surge_count` at a time, as a rolling deployment does."""
        remaining = iter(agents)

        async def run_steps():
            for agent in remaining:
                await run_step(agent)

        async with asyncio.timeout(PHASE_TIMEOUT_S):
            await asyncio.gather(*(run_steps() for _ in range(self._surge_count)))


def wait_for_stored_count(api):
    """Return the number of stored calls, once the aggregation of reports no longer changes it."""
    counts = []
    while len(counts) < 4 or len(set(counts[-4:])) > 1:
        time.sleep(1)
        counts.append(api.get("insights", period="1h")["total"]["calls"])
    return counts[-1]


@click.command(context_settings={"show_default": True})
@click.option("--agents", "agent_count", default=10_000, type=click.IntRange(2, 20_000))
@click.option(
    "--surge", "surge_count", default=14, type=click.IntRange(1), help="Agents that start or stop at once."
)
@click.option("--database", default="postgres", type=click.Choice(["postgres", "sqlite"]))
def main(agent_count, surge_count, database):
    """Start simulated agents, half of them over HTTP alone, roll back a release, and stop them.

    Fails unless each call is stored exactly once. etcd has no authentication, since logins take minutes.
    """
    isolate_process()
    with Harness() as harness, ProcessPoolExecutor(1) as console_pool:
        etcd = EtcdServer(harness.directory / "etcd").start()
        harness.callback(etcd.stop)
        if database == "postgres":
            database = harness.enter_context(PostgresServer(fsync=True)).create_database()
        server = harness.enter_context(
            ServeProcess(harness.directory / "server", "--etcd", etcd.url, database=database)
        )
        for model in ("medium", "large"):
            server.api.publish(build_support_config(model))
        fleet = Fleet(server.url, server.read_env("agent")["GEARPLANE_TOKEN"], etcd.url)
        gc.set_threshold(100_000)  # a collection pauses every agent at once
        uvloop.run(FleetTest(server, fleet, console_pool, surge_count).run_phases(agent_count))
        stored_count = wait_for_stored_count(server.api)
        click.echo(f"Calls made: {fleet.call_count:,}; stored: {stored_count:,}")
        if stored_count != fleet.call_count or "Traceback" in server.output:
            raise click.ClickException(
                f"the counts differ, or the server logged an error:\n{server.output[-2000:]}"
            )


if __name__ == "__main__":
    main()
