"""The demo's initial state, and the files that it offers to try."""

import random
import shlex
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from control_plane import audit, namespaces
from control_plane.access import accounts, tickets
from control_plane.access.permissions import ALL_NAMESPACES, Role
from control_plane.releases import approvals
from control_plane.releases.plans import Publication
from control_plane.server.lifecycle import RunningServer
from control_plane.versions.draft import Draft
from runtime_agent.protocol.release import DEFAULT_NAMESPACE

USER = "demo"
PROTECTED_NAMESPACE = "protected"
_COLLEAGUE = "simulated-colleague"
_LOG_ROW_COUNT = 2000
_MEDIAN_TOKEN_COUNTS = {"faq": (400, 120), "summarize": (3000, 250), "troubleshoot": (9000, 900)}


def seed_database(server: RunningServer) -> str:
    """Create the users, the first versions and an open proposal. Return a link that signs `USER` in."""
    database, releases = server.plane.database, server.plane.releases
    with database.begin_write() as session:
        namespaces.create_namespace(session, PROTECTED_NAMESPACE, audit.SYSTEM_ACTOR)
        accounts.create_user(session, _COLLEAGUE, {PROTECTED_NAMESPACE: Role.EDITOR}, audit.SYSTEM_ACTOR)
    first = Publication(Draft.from_source(_build_config()), USER, "Route support traffic by intent")
    for namespace in (DEFAULT_NAMESPACE, PROTECTED_NAMESPACE):
        releases.publish_config(namespace, first)
    with database.begin_write() as session:
        approvals.set_protection(session, PROTECTED_NAMESPACE, True, USER)
    proposal = Publication(
        Draft.from_source(_build_config("mini")), _COLLEAGUE, "Summarize with mini", base=1
    )
    releases.publish_config(PROTECTED_NAMESPACE, proposal, _COLLEAGUE)
    with database.begin_write() as session:
        user = accounts.create_user(session, USER, {ALL_NAMESPACES: Role.ADMIN}, audit.SYSTEM_ACTOR)
        return f"{server.url}/demo/{tickets.issue_ticket(session, tickets.TicketPurpose.DEMO, user)}"


def write_trial_configs(directory: Path) -> Iterator[str]:
    """Write a config for each candidate model, and yield the command that publishes it."""
    for model in ("bargain", "mini"):
        path = directory / f"{model}.yaml"
        path.write_text(_build_config(model), encoding="utf-8")
        yield (
            f"  gearplane publish {shlex.quote(str(path))} --base 1 -m 'Summarize with {model}' "
            "--shadow 100 --stages 50:10s,100 --wait"
        )


def write_sample_log(directory: Path) -> Path:
    """Write a traffic log that `gearplane profile` and the console can read, and return its path."""
    lines = ["intent,input_tokens,output_tokens"]
    for intent, medians in random.choices(list(_MEDIAN_TOKEN_COUNTS.items()), k=_LOG_ROW_COUNT):
        counts = (str(round(median * random.lognormvariate(0, 0.4))) for median in medians)
        lines.append(",".join((intent, *counts)))
    path = directory / "log.csv"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def _build_config(summary_model: str = "medium") -> str:
    source = resources.files(__package__).joinpath("config.yaml").read_text(encoding="utf-8")
    return source.replace("summarize}\n    target: medium", f"summarize}}\n    target: {summary_model}")
