"""The playground: routes one request with the live release and with the user's draft."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from flask import render_template, request
from flask.typing import ResponseReturnValue
from sqlalchemy.orm import Session

from control_plane.access.permissions import Permission
from control_plane.common.errors import InvalidInputError, Message
from control_plane.console import forms
from control_plane.console.blueprint import NAVIGATION_TABS, NavigationTab, console
from control_plane.console.editor import get_initial_draft
from control_plane.console.pasted_requests import parse_pasted_request
from control_plane.drafts import diagnostics
from control_plane.drafts import store as drafts
from control_plane.drafts.dry_run import dry_run_request
from control_plane.drafts.merge import Sides, merge_configs
from control_plane.releases import release_log
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.versions import store as versions
from control_plane.versions.tables import Version
from runtime_agent.errors import ConfigError, Problem, RequestRefused
from runtime_agent.protocol.release import CompiledRelease, parse_release
from runtime_agent.routing import Arm, extract_features
from runtime_agent.routing.request_bodies import build_routing_view
from runtime_agent.rules import validate_config

NAVIGATION_TABS.append(NavigationTab(30, Message("Playground"), "console.show_playground"))

_COUNT_FIELDS = {
    "est_input_tokens": Message("Input tokens"),
    "est_output_tokens": Message("Output tokens"),
    "tools_count": Message("Number of tools"),
    "latency_budget_ms": Message("Latency budget (ms)"),
}
_SIGNAL_FIELDS = {
    "complexity": Message("Complexity"),
    "reasoning": Message("Reasoning"),
    "open_ended": Message("Open-ended"),
}
_COUNT_PATTERN = re.compile(r"\d{1,12}|[1-9]\d{0,2}([, _]\d{3}){1,3}", re.ASCII)
_SIGNAL_PATTERN = re.compile(r"0?[.,]\d+|0|1([.,]0*)?", re.ASCII)


# The form uses POST so that a pasted prompt never appears in a URL or an access log.
@console.route("/n/<namespace>/playground", methods=["GET", "POST"])
@require_access(Permission.VIEW)
def show_playground(namespace: str) -> ResponseReturnValue:
    """Render the playground and, for a POST, the routing results. An htmx request gets only the results."""
    with get_control_plane().database.begin_read() as session:
        live = release_log.get_live_release(session, namespace)
        release = parse_release(release_log.encode_release(live), namespace) if live else None
        draft, problems, is_stale = _load_user_draft(session, namespace, live.stable if live else None)
    candidate_arms = {
        "live": release and release.stable,
        "canary": release and release.canary,
        "shadow": release and release.shadow and release.shadow.arm,
        "draft": draft,
    }
    arms = {arm_name: arm for arm_name, arm in candidate_arms.items() if arm}
    context: dict[str, Any] = {"arms": arms, "problems": problems, "is_stale": is_stale}
    if request.method == "POST":
        try:
            context |= _route_request(arms, release, request.form)
        except InvalidInputError as error:
            context["error"] = error.message
        except RequestRefused as error:
            context["error"] = str(error)
    if "HX-Request" in request.headers:
        return render_template("playground_results.html", **context)
    intents = {
        name for arm in arms.values() for route in arm.rules.routes for name in route.match.intents or ()
    }
    return render_template(
        "playground.html",
        count_fields=_COUNT_FIELDS,
        signal_fields=_SIGNAL_FIELDS,
        intents=sorted(intents),
        **context,
    )


def _load_user_draft(
    session: Session, namespace: str, live: Version | None
) -> tuple[Arm | None, tuple[Problem, ...], bool]:
    """Return the draft that the editor shows, its errors, and whether its base is no longer live.

    A stale draft is merged with `live`, so that only the user's own changes differ from it.
    """
    if saved := drafts.get_current_draft(session, namespace, get_actor().name):
        source, base = saved.source, saved.base
    elif live is None and get_actor().can(Permission.PUBLISH, namespace):
        source, base = get_initial_draft(session, namespace)
    else:
        return None, (), False
    parse_result = diagnostics.parse_draft(source)
    if parse_result.config is None:
        return None, parse_result.problems, False
    if live is None or live.number == base:
        return Arm(parse_result.config.rules), (), False
    base_data = versions.decode_config_data(versions.get_version(session, namespace, base) if base else None)
    configs = Sides(base_data, parse_result.config.data, versions.decode_config_data(live))
    try:
        return Arm(validate_config(merge_configs(configs, {}).data).rules), (), True
    except ConfigError as error:
        return None, error.problems, True


def _route_request(
    arms: dict[str, Arm], release: CompiledRelease | None, form: Mapping[str, str]
) -> dict[str, Any]:
    body = build_routing_view(parse_pasted_request(form.get("request", "")))
    features = extract_features(_parse_features(form), body)
    key_arm = None
    if release and release.canary and features.key:
        key_arm = "canary" if release.select_arm(features.key).canary else "live"
    return {
        "features": features,
        "dry_runs": {arm_name: dry_run_request(arm, features, body) for arm_name, arm in arms.items()},
        "key_arm": key_arm,
    }


def _parse_features(form: Mapping[str, str]) -> dict[str, Any]:
    explicit_features: dict[str, Any] = {
        "irreversible": "irreversible" in form,
        "allow_degraded": "refuse_degraded" not in form,
        "labels": _parse_labels(form.get("labels", "")),
    }
    explicit_features |= {
        name: text for name in ("intent", "key", "gear") if (text := form.get(name, "").strip())
    }
    for name, label in (_COUNT_FIELDS | _SIGNAL_FIELDS).items():
        text = unicodedata.normalize("NFKC", form.get(name, "")).strip()
        if not text:
            continue
        if name in _COUNT_FIELDS:
            if not _COUNT_PATTERN.fullmatch(text):
                raise _create_validation_error(
                    Message(
                        "%(field)s must be a whole number, got %(value)s.",
                        field=label,
                        value=forms.quote_input(text),
                    )
                )
            explicit_features[name] = int(re.sub(r"\D", "", text))
        elif _SIGNAL_PATTERN.fullmatch(text):
            explicit_features[name] = float(text.replace(",", "."))
        else:
            raise _create_validation_error(
                Message(
                    "%(field)s must be a number from 0 to 1, got %(value)s.",
                    field=label,
                    value=forms.quote_input(text),
                )
            )
    return explicit_features


def _parse_labels(text: str) -> dict[str, str]:
    labels = {}
    for pair in filter(str.strip, re.split("[,，]", text)):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise _create_validation_error(Message("Write labels as name=value, with commas between them."))
        labels[name] = value
    return labels


def _create_validation_error(message: Message) -> InvalidInputError:
    return InvalidInputError("invalid_request", message)
