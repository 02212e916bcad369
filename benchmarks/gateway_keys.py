"""Measures 10,000 gateway keys against one: size, revocation, and the gateway's CPU and memory.

Run `python -m benchmarks.gateway_keys`. It needs `wrk`.
"""

import re
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from control_plane.db.engine import Database
from control_plane.keys.settings import KeySettings
from control_plane.keys.store import create_key
from tests.support.configs import build_support_config
from tests.support.etcd import EtcdServer
from tests.support.gateway_keys import KeyedGateway
from tests.support.ports import find_free_port
from tests.support.server import ApiTestClient, ServeProcess
from tests.support.team import ConsoleHttpClient, invite_user

KEY_COUNT = 10_000
WRK_SCRIPT = """
local body = '{"model": "faq", "messages": [{"role": "user", "content": "Hello"}]}'
local requests, index = {}, 0
function init()
  for key in io.lines("%s") do
    requests[#requests + 1] = wrk.format("POST", nil, {["x-api-key"] = key}, body)
  end
end
function request() index = index %% #requests + 1; return requests[index] end
"""


def create_keys(server, namespace, count):
    with closing(Database(server.database_url)) as database:
        secrets = []
        for start in range(0, count, 500):
            with database.begin_write() as session:
                for index in range(start, min(count, start + 500)):
                    settings = KeySettings(
                        team=f"team-{index % 200}", labels={"app": f"app-{index}"}, intents=["faq"]
                    )
                    secrets.append(create_key(session, namespace, f"key-{index}", settings, "benchmark").key)
    return secrets


def measure_cpu_us(gateway, secrets):
    keys_path, script_path = (gateway.log_path.with_suffix(suffix) for suffix in (".keys", ".lua"))
    keys_path.write_text("\n".join(secrets))
    script_path.write_text(WRK_SCRIPT % keys_path)
    (worker,) = gateway.list_workers()
    started_at = sum(worker.cpu_times()[:2])
    command = ["wrk", "-t1", "-c32", "-d2", "-s", script_path, f"{gateway.url}/v1/chat/completions"]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in report, report
    return 1e6 * (sum(worker.cpu_times()[:2]) - started_at) / int(re.search(r"(\d+) requests in", report)[1])


def measure_revocations(title, gateway, secrets, indexes):
    delays = []
    for index in indexes:
        started_at = time.monotonic()
        gateway.api.post(f"keys/key-{index}/revoke")
        while gateway.send_as(secrets[index], None, path="/v1/models").status != 401:
            time.sleep(0.02)
        delays.append(time.monotonic() - started_at)
    print(f"revocation, {title}: median {statistics.median(delays):.2f} s, slowest {max(delays):.2f} s")


def main(stack):
    directory, port = Path(stack.enter_context(TemporaryDirectory())), find_free_port()
    upstream = stack.enter_context(
        subprocess.Popen([sys.executable, "-m", "benchmarks.speed.upstream", str(port)])
    )
    stack.callback(upstream.terminate)
    etcd = EtcdServer(directory / "etcd").start()
    stack.callback(etcd.stop)
    server = stack.enter_context(ServeProcess(directory / "server", f"--etcd={etcd.url}", database="sqlite"))

    def start_gateway(name, api, **options):
        providers = {"cloud": {"base_url": f"http://127.0.0.1:{port}/v1"}}
        options |= {"workers": 1, "GEARPLANE_GATEWAY_ACCESS_LOG": "off"}
        return stack.enter_context(KeyedGateway(directory / name, server, api, providers, **options))

    gateways, secrets = {}, {}
    for name, count in (("one", 1), ("many", KEY_COUNT)):
        api = ApiTestClient(server.url, server.api.token, name)
        api.post("/namespaces", name=name)
        api.publish(build_support_config())
        secrets[name], gateways[name] = create_keys(server, name, count), start_gateway(name, api)
        gateways[name].wait_for_status(secrets[name][-1], 200)
        size, memory = (
            len(api.send_request("GET", "documents/keys").data),
            gateways[name].list_workers()[0].memory_info(),
        )
        print(f"{count:,} keys: a document of {size:,} bytes, a worker of {memory.rss / 2**20:.0f} MiB")
    cases = {
        "1 issued": (gateways["one"], secrets["one"]),
        "10,000 issued, 1 in use": (gateways["many"], secrets["many"][:1]),
        "10,000 in use": (gateways["many"], secrets["many"]),
    }
    rounds = [[measure_cpu_us(*case) for case in cases.values()] for _ in range(4)]
    for title, samples in zip(cases, zip(*rounds, strict=True), strict=True):
        print(f"CPU a request, {title}: {statistics.median(samples):.0f} us", *map(round, samples))
    browser = ConsoleHttpClient(server.url).accept_invitation(invite_user(api)[1])
    timings = [browser.get("/n/many/keys") for _ in range(5)]
    assert all(response.ok for response in timings)
    print(f"list page: {statistics.median(r.elapsed.total_seconds() for r in timings) * 1000:.0f} ms")
    measure_revocations("with etcd", gateways["many"], secrets["many"], range(5))
    measure_revocations("HTTP alone", start_gateway("http", api, etcd=False), secrets["many"], range(5, 10))
    etcd.suspend()
    stack.callback(etcd.resume)
    measure_revocations("etcd frozen", gateways["many"], secrets["many"], range(10, 15))


if __name__ == "__main__":
    with ExitStack() as exit_stack:
        main(exit_stack)
