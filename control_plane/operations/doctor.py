"""The `gearplane doctor` command."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import click
import sqlalchemy as sa
import urllib3

from control_plane import namespaces
from control_plane.cli import output
from control_plane.db.engine import Database
from control_plane.operations import database_checks, etcd_checks, fleet_checks
from control_plane.operations.findings import DoctorFinding, report_ok, report_problem, report_warning
from control_plane.server import installation
from control_plane.server.data_dir import DataDir
from runtime_agent.errors import GearplaneError
from runtime_agent.protocol.release import DEFAULT_NAMESPACE
from runtime_agent.transport.etcd import EtcdClient

_AREAS = ("server", "database", "etcd", "permissions", "delivery", "providers", "agents")
_COLORS = {"ok": "green", "warning": "yellow", "problem": "red"}
_CHECK_ERRORS = (GearplaneError, sa.exc.DBAPIError, OSError)


@click.command()
@installation.data_dir_option
@installation.database_option
@installation.etcd_option
@output.json_option
def doctor(data_dir: Path, database_url: str | None, etcd: str | None, as_json: bool) -> None:
    """Check the database, etcd, permissions, providers and agents, and say what to do about each problem.

    Run it on the server's host, with the same variables. It changes nothing, and exits 1 on a problem.

    Server: its own and its public address, and free disk space. Database: connection, schema, rights,
    durability settings, TLS, clock, and SQLite's integrity. etcd: each endpoint, version, quorum, cluster
    identity, alarms and TLS.

    Permissions: etcd requires a password, the server can write and agents only read; file modes; the env
    files' tokens; an admin exists. Delivery: etcd holds each live release and no newer one. Providers: each
    service has bound those of the live versions. Agents: none is silent, behind, cut off from etcd or
    rejecting the release.

    A warning leaves the exit status at 0.
    """
    findings_by_area = _CheckRunner(DataDir(data_dir)).run_checks(database_url, etcd)
    counts = Counter(finding.level for findings in findings_by_area.values() for finding in findings)
    if as_json:
        items = [{"area": area, **finding._asdict()} for area in _AREAS for finding in findings_by_area[area]]
        output.print_json({"healthy": not counts["problem"], "findings": items})
    else:
        for area in filter(findings_by_area.get, _AREAS):
            output.print_line(area if area == "etcd" else area.capitalize())
            for level, text, advice in findings_by_area[area]:
                click.secho(f"  {level:<9}", fg=_COLORS[level], nl=False)
                output.print_line(" ".join(text.split()))
                if advice:
                    output.print_line(textwrap.indent(f"→ {advice}", " " * 11))
        output.print_line(f"\nProblems: {counts['problem']}. Warnings: {counts['warning']}.")
    raise SystemExit(1 if counts["problem"] else 0)


class _CheckRunner:
    """Runs all checks. An unavailable component yields one finding, and independent checks still run."""

    def __init__(self, directory: DataDir) -> None:
        self._directory = directory
        self._findings: dict[str, list[DoctorFinding]] = defaultdict(list)

    def run_checks(self, database_url: str | None, endpoints: str | None) -> dict[str, list[DoctorFinding]]:
        self._add_findings("server", _check_server(self._directory))
        with ExitStack() as stack:
            database, names = self._check_database(stack, database_url)
            self._add_findings("server", database_checks.check_disk_space(self._directory, database))
            self._add_findings("permissions", database_checks.check_file_modes(self._directory, database))
            etcd = self._check_etcd(stack, endpoints, names or [DEFAULT_NAMESPACE])
            if database is None:
                unchecked = report_warning(
                    "Not checked, nor were delivery and providers.", "Fix the database first."
                )
                self._add_findings("agents", [unchecked])
            else:
                self._add_findings(
                    "permissions", database_checks.check_credentials(database, self._directory)
                )
                for name in names:
                    self._check_namespace(database, name, etcd)
        return self._findings

    def _check_database(self, stack: ExitStack, url: str | None) -> tuple[Database | None, list[str]]:
        try:
            database = stack.enter_context(closing(installation.open_existing_database(self._directory, url)))
            if finding := database_checks.check_schema(database):
                self._add_findings("database", [finding])
                return None, []
            self._add_findings("database", database_checks.check_storage(database))
            with database.begin_read() as session:
                return database, namespaces.list_names(session)
        except _CHECK_ERRORS as error:
            self._add_findings("database", [database_checks.diagnose_error(getattr(error, "orig", error))])
            return None, []

    def _check_etcd(self, stack: ExitStack, endpoints: str | None, names: list[str]) -> EtcdClient | None:
        try:
            if not endpoints and self._directory.load_state().runs_without_etcd:
                self._add_findings(
                    "etcd", [report_ok("The server runs without etcd, and delivers over HTTP.")]
                )
                return None
            credentials = installation.load_etcd_credentials(self._directory, endpoints)
        except _CHECK_ERRORS as error:
            self._add_findings(
                "etcd",
                [report_problem(str(error), "Give the doctor the options that `gearplane serve` has.")],
            )
            return None
        self._add_findings("etcd", etcd_checks.check_health(credentials))
        if not any(finding.level == "ok" for finding in self._findings["etcd"]):
            self._add_findings(
                "delivery", [report_warning("Not checked, nor were etcd's users.", "Fix etcd first.")]
            )
            return None
        self._add_findings("permissions", etcd_checks.check_permissions(credentials, names))
        return stack.enter_context(closing(EtcdClient(credentials.server)))

    def _check_namespace(self, database: Database, name: str, etcd: EtcdClient | None) -> None:
        with database.begin_read() as session:
            if etcd:
                self._add_findings("delivery", fleet_checks.check_delivery(session, name, etcd))
            self._add_findings("providers", fleet_checks.check_providers(session, name))
            self._add_findings("agents", fleet_checks.check_agents(session, name))

    def _add_findings(self, area: str, findings: Iterable[DoctorFinding]) -> None:
        try:
            for finding in findings:
                self._findings[area].append(finding)
        except _CHECK_ERRORS as error:
            text = f"A check could not finish: {getattr(error, 'orig', error)}"
            self._findings[area].append(
                report_problem(text, "Fix that error, and run the doctor again as the server's account.")
            )


def _check_server(directory: DataDir) -> Iterator[DoctorFinding]:
    """Probe the replica's own URL from admin.env, and the public URL, if any, from agent.env."""
    urls = dict.fromkeys(
        directory.read_env(f"{role}.env").get("GEARPLANE_URL") for role in ("admin", "agent")
    )
    for index, url in enumerate(filter(None, urls)):
        try:
            status = urllib3.request("GET", f"{url}/healthz", timeout=5, retries=False).status
            failure = None if status == 200 else f"HTTP {status}"
        except urllib3.exceptions.HTTPError as error:
            failure = str(error.__cause__ or error)
        if failure is None:
            yield report_ok(f"{url} is reachable.")
        elif index == 0:
            yield report_problem(
                f"{url} is unreachable: {failure}", "Start `gearplane serve`, or see its log."
            )
        else:
            yield report_warning(
                f"{url} is unreachable from here: {failure}", "Check the proxy, and --public-url."
            )
