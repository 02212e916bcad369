"""Times each console page and API call with a long history, a tenth of that history, and 1,000 routes."""

import itertools
import re
import time
from functools import partial
from pathlib import Path
from statistics import median

import requests

from benchmarks.speed import history, inputs
from benchmarks.speed.harness import TARGET_CORE, measure_command, measure_wall_s
from benchmarks.speed.results import Comparison, format_number, format_quantity
from tests.control_plane.telemetry.reports import build_report, send_report
from tests.support.server import GEARPLANE_COMMAND

_PAGES = ("", "/live", "/edit", "/playground", "/history", "/versions/{live}", "/compare?from=1&to={live}")
_PAGES += ("/fleet", "/insights", "/insights?period=30d", "/insights/advice?period=30d")
_PAGES += ("/insights/gears?period=30d", "/insights/breakers?period=30d")
_PAGES += ("/insights/models?period=30d", "/insights/splits?period=30d", "/insights/warnings?period=30d")
_PAGES += ("/requests", "/requests?failed=1&key=key-0", "/requests?id=req_7", "/requests?task_id=task-3")
_PAGES += (
    "/spend",
    "/spend.csv",
    "/keys",
    "/keys?search=key-7",
    "/keys/key-7",
    "/new-key",
    "/team?name=team-7",
)
_PAGES += ("/models", "/connect", "/profile", "/proposals", "/protection", "/versions/1/rollback")
_SETTINGS_PAGES = ("namespaces", "namespaces/default", "users", "tokens", "webhooks", "audit")
_API_PATHS = ("", "/versions", "/releases", "/audit", "/diff/1/{live}", "/fleet", "/insights?period=30d")
_API_PATHS += ("/keys", "/teams", "/spend", "/models", "/requests", "/requests/lookup?id=req_7")


def measure_console(harness, results):
    version_count, day_count = (1000, 10) if harness.quick else (10_000, 30)
    sizes = {
        "tenth": (20, version_count // 10, day_count // 10),
        "full": (20, version_count, day_count),
        "many_routes": (1000, 10, 3),
    }
    servers = {name: harness.start_server(name, cores={TARGET_CORE}) for name in sizes}
    workloads_by_size = {name: _create_workloads(servers[name], *size) for name, size in sizes.items()}
    time.sleep(1)  # wait for the last reports to be aggregated
    rows, comparisons = [], []
    for workload in workloads_by_size["full"]:
        measurements = {
            name: partial(measure_wall_s, workloads[workload])
            for name, workloads in workloads_by_size.items()
        }
        harness.measure_interleaved(measurements, 1)
        many_routes_times = [measurements["many_routes"]() for _ in range(2)]
        times = harness.measure_interleaved(
            {name: measurements[name] for name in ("tenth", "full")}, 2 * harness.rounds - 1
        )
        comparison = Comparison(
            f"The page that grows most: {workload}", "s", times["full"], "a tenth", times["tenth"], 2
        )
        comparisons.append(comparison)
        ratio = f"{format_number(median(comparison.ratios))}×"
        rows.append(
            [workload, format_quantity(times["full"], "s"), ratio, format_quantity(many_routes_times, "s")]
        )
    results.comparisons.append(max(comparisons, key=lambda comparison: median(comparison.ratios)))
    full_peak, tenth_peak = (_get_peak_rss_bytes(servers[name].process.pid) for name in ("full", "tenth"))
    results.add_comparison("The server's peak memory", "B", [full_peak], "a tenth", [tenth_peak])
    title = f"{version_count:,} versions and keys, {10 * version_count:,} requests, {day_count} days"
    results.add_table(["Request", title, "Against a tenth", "1,000 routes"], rows)


def _get_peak_rss_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def create_admin_session(server):
    """Set up the first admin of `server`, and return a signed-in session."""
    session = requests.Session()
    form = _build_form(session, server.setup_link, name="admin", password="a long bench password")
    session.post(server.setup_link, form).raise_for_status()
    return session


def _build_form(session, url, **fields):
    return fields | {"csrf_token": re.search(r'name="csrf_token" value="(.*?)"', session.get(url).text)[1]}


def _create_workloads(server, route_count, version_count, day_count):
    live_version = history.populate_server(server, route_count, version_count, day_count)
    session = create_admin_session(server)

    def fetch_page(url, form=None):
        response = session.request("POST" if form else "GET", url, data=form)
        assert response.status_code == 200, (url, response.status_code, response.text)
        assert "/sign-in" not in response.url
        return response.text

    namespace_url, api = f"{server.url}/n/default", server.api
    form, revisions = _build_form(session, f"{namespace_url}/edit", base=live_version), itertools.count(10)
    text = inputs.render_yaml(inputs.build_config(route_count, last_route=inputs.SPLIT))

    def build_draft():
        """Return a unique config, so that no cached result applies."""
        return text.replace("1000000", str(1_000_000 + next(revisions)))

    def call_api(path):
        assert api.send_request("GET", f"/namespaces/default{path}").status == 200

    def post_report():
        assert send_report(api, build_report(*history.build_rows(0))).status == 200

    workloads = {
        f"`{_format_path(page) or '/'}`": partial(fetch_page, namespace_url + page.format(live=live_version))
        for page in _PAGES
    }
    workloads |= {
        f"`/settings/{page}`": partial(fetch_page, f"{server.url}/settings/{page}")
        for page in _SETTINGS_PAGES
    }
    env = server.read_env("admin")
    for command in ("requests list --failed", "requests show req_7", "keys list", "spend"):
        workloads[f"`gearplane {command}`"] = partial(
            measure_command, [*GEARPLANE_COMMAND, *command.split()], env
        )
    workloads["`/check`, as one types"] = lambda: fetch_page(
        f"{namespace_url}/check", form | {"source": build_draft()}
    )
    workloads["`/review`"] = lambda: fetch_page(f"{namespace_url}/review", form | {"source": build_draft()})
    workloads["`/playground`, a request"] = partial(
        fetch_page, f"{namespace_url}/playground", form | {"intent": "support"}
    )
    workloads |= {
        f"API `{_format_path(path) or '/'}`": partial(call_api, path.format(live=live_version))
        for path in _API_PATHS
    }
    workloads["API `/review`"] = lambda: api.post("review", config=build_draft())
    workloads["API `/publish`"] = lambda: api.publish(build_draft())
    workloads["API `/rollback`, with a look first"] = partial(_roll_back_one_version, api)
    workloads["API `/reports`, 20 rows"] = post_report
    return workloads


def _format_path(path):
    return path.format(live="N").replace("?from=1&to=N", "")


def _roll_back_one_version(api):
    status = api.get()
    return api.post("rollback", expect=status["release"]["sequence"], to=status["rollback_to"])
