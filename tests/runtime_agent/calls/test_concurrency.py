import asyncio
import gc
import multiprocessing
import select
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from runtime_agent import Unavailable
from runtime_agent.testing import Drop, Fail, Hang, Raw, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import write_json
from tests.support.forking import expect_fork_warning
from tests.support.synchronization import wait_until


@pytest.fixture
def agent(agent_factory, provider):
    provider.script("echo", lambda request: Say(request.body["messages"][0]["content"]))
    return agent_factory(build_chain_config(echo={"max_retries": 0}))


def check_echoes(agent, name, round_count=5):
    """Return whether each embedded call style receives the echo of its own prompt."""

    def build_request(number):
        return {"messages": [{"role": "user", "content": f"{name} says {number}"}]}

    async def call_async(number):
        reply = await agent.acomplete(build_request(number))
        return [reply.text, "".join([delta async for delta in agent.astream(build_request(number)).text()])]

    async def run_concurrently():
        return await asyncio.gather(*map(call_async, range(round_count)))

    blocking_texts = [
        [agent.complete(build_request(number)).text, "".join(agent.stream(build_request(number)).text())]
        for number in range(round_count)
    ]
    return (
        blocking_texts
        == asyncio.run(run_concurrently())
        == [[f"{name} says {number}"] * 2 for number in range(round_count)]
    )


def test_threads_with_separate_event_loops_receive_their_own_replies(agent):
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda name: check_echoes(agent, name), range(12)))


def test_async_calls_work_without_epoll(agent, monkeypatch):
    monkeypatch.delattr(select, "epoll")
    assert check_echoes(agent, "client")


def test_concurrent_calls_have_independent_deadlines(agent_factory, provider):
    provider.script("only", Hang())
    agent, expired_deadlines = agent_factory(build_chain_config(only={"max_retries": 0})), []

    async def call_until_deadline(deadline_ms):
        with pytest.raises(Unavailable):
            await agent.acomplete(CHAT_REQUEST, deadline_ms=deadline_ms)
        expired_deadlines.append(deadline_ms)

    async def run_concurrently():
        long_call = asyncio.create_task(call_until_deadline(600_000))
        await asyncio.gather(*map(call_until_deadline, (1500, 50, 700)))
        assert not long_call.done()
        long_call.cancel()

    asyncio.run(run_concurrently())
    assert sorted(expired_deadlines) == [50, 700, 1500]


def test_request_is_sent_before_another_task_blocks_event_loop(agent, provider):
    async def block_loop():
        wait_until(lambda: len(provider.requests) == 2, 20)

    async def run_concurrently():
        await agent.acomplete(CHAT_REQUEST)  # opens the connection
        reply, _ = await asyncio.gather(agent.acomplete(CHAT_REQUEST), block_loop())
        return reply.model

    assert asyncio.run(run_concurrently()) == "echo"


def test_close_during_call_releases_connection_after_call_ends(agent_factory, provider):
    provider.script("only", Say(delay_s=0.1))
    agent = agent_factory(build_chain_config(only={}))

    def list_connections():
        port = int(provider.binding["base_url"].split(":")[2].split("/")[0])
        return {
            connection.laddr
            for connection in psutil.Process().net_connections()
            if connection.raddr and connection.raddr.port == port
        }

    async def close_during_call():
        initial_connections = list_connections()
        call = asyncio.create_task(agent.acomplete(CHAT_REQUEST))
        await asyncio.to_thread(wait_until, lambda: provider.requests)
        agent.close()
        assert (await call).model == "only"
        await asyncio.to_thread(wait_until, lambda: list_connections() <= initial_connections, 20)

    asyncio.run(close_during_call())


def test_forked_children_do_not_share_parent_connections(agent, provider):
    assert check_echoes(agent, "parent")
    context = multiprocessing.get_context("fork")
    children = [
        context.Process(target=lambda index=index: sys.exit(not check_echoes(agent, f"child{index}")))
        for index in range(2)
    ]
    with expect_fork_warning():
        for child in children:
            child.start()
    assert check_echoes(agent, "parent")
    for child in children:
        child.join()
        assert child.exitcode == 0
    senders_by_connection = {}
    for request in provider.requests:
        senders_by_connection.setdefault(request.connection, set()).add(
            request.body["messages"][0]["content"].split()[0]
        )
    assert max(map(len, senders_by_connection.values())) == 1


def test_connections_are_reused(agent, provider):
    async def send_async_calls():
        for _ in range(5):
            await agent.acomplete(CHAT_REQUEST)

    for _ in range(5):
        agent.complete(CHAT_REQUEST)
    asyncio.run(send_async_calls())
    assert len({request.connection for request in provider.requests}) == 2


def test_closing_event_loop_or_agent_closes_its_connections(agent, provider):
    def count_connections():
        client_ports = {request.connection for request in provider.requests}
        return sum(connection.laddr.port in client_ports for connection in psutil.Process().net_connections())

    agent.complete(CHAT_REQUEST)
    for _ in range(10):
        asyncio.run(agent.acomplete(CHAT_REQUEST))
    assert count_connections() == 2
    agent.close()
    assert count_connections() == 0


def test_package_import_loads_no_http_client_or_asyncio():
    script = "import sys, runtime_agent; assert not {'pycurl', 'asyncio', 'granian'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


BLOCKING_CALLS_SCRIPT = """
import sys
from runtime_agent import Agent

agent = Agent.from_file(sys.argv[1], providers={"cloud": eval(sys.argv[2])})
imported, request = set(sys.modules), {"messages": [{"role": "user", "content": "Hello"}]}
assert agent.complete(request).text == "".join(agent.stream(request).text())
assert set(sys.modules) == imported, set(sys.modules) - imported
print("asyncio" in imported)
"""


def test_blocking_calls_import_no_modules_and_do_not_require_asyncio(provider, tmp_path):
    """A fork during an import in another thread can deadlock the child."""

    def run_script(binding):
        command = [
            sys.executable,
            "-c",
            BLOCKING_CALLS_SCRIPT,
            write_json(tmp_path / "routing.json", build_chain_config(only={})),
            binding,
        ]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    assert run_script(repr(provider.binding)) == "False"
    assert run_script("lambda request: 'Hi'")


@pytest.mark.parametrize("failure", [Fail(503), Drop(), Raw("<html>")])
def test_request_is_freed_by_reference_counting_after_fallback(agent_factory, provider, failure):
    class Request(dict):
        pass

    provider.script("first", failure)
    agent, references = agent_factory(build_chain_config(first={"max_retries": 0}, second={})), []
    gc.disable()
    try:
        for call in (agent.complete, agent.stream, lambda request: asyncio.run(agent.acomplete(request))):
            references.append(weakref.ref(request := Request(CHAT_REQUEST)))
            assert call(request).model == "second"
        del request
        wait_until(lambda: not any(reference() for reference in references), 10)
    finally:
        gc.enable()
