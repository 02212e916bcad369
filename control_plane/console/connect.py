"""The steps that connect a service and make its first call."""

import secrets
from datetime import timedelta

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access import tokens
from control_plane.access.permissions import Permission, Role
from control_plane.console import snippets
from control_plane.console.blueprint import console
from control_plane.releases import release_log
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.telemetry import rollups
from control_plane.versions import store
from runtime_agent.protocol.stats import CallStats

_RECENT_PERIOD = timedelta(minutes=15)


@console.get("/n/<namespace>/connect")
@require_access(Permission.VIEW)
def show_connection_steps(namespace: str) -> ResponseReturnValue:
    """Render the steps for the query parameters `client` and `vendor`."""
    return _render_steps(namespace, None)


@console.post("/n/<namespace>/connect")
@require_access(Permission.MANAGE)
def create_agent_token(namespace: str) -> ResponseReturnValue:
    """Render the steps with the secret of a new agent token for `namespace`."""
    with get_control_plane().database.begin_write() as session:
        name = f"agent-{secrets.token_hex(3)}"
        token = tokens.create_token(session, name, Role.AGENT, namespace, None, get_actor())
    return _render_steps(namespace, token.secret)


@console.get("/n/<namespace>/connect/calls")
@require_access(Permission.VIEW)
def poll_recent_calls(namespace: str) -> ResponseReturnValue:
    """Render the fragment that says whether a call has arrived."""
    return render_template("connect_calls.html", calls=_count_recent_calls(namespace))


def _count_recent_calls(namespace: str) -> CallStats:
    with get_control_plane().database.begin_read() as session:
        return CallStats.from_parts(
            rollups.get_recent_totals(session, namespace, "arm", _RECENT_PERIOD).values()
        )


def _render_steps(namespace: str, token: str | None) -> ResponseReturnValue:
    with get_control_plane().database.begin_read() as session:
        if (live := release_log.get_live_release(session, namespace)) is None:
            return redirect(url_for("console.show_overview", namespace=namespace))
        rules = store.load_version_config(live.stable).rules
    client, vendor = (
        name if (name := request.args.get(parameter)) in choices else next(iter(choices))
        for parameter, choices in (("client", snippets.CLIENTS), ("vendor", snippets.VENDORS))
    )
    return render_template(
        "connect.html",
        snippets=snippets,
        rules=rules,
        client=client,
        vendor=vendor,
        token=token,
        url=request.url_root.rstrip("/"),
        calls=_count_recent_calls(namespace),
    )
