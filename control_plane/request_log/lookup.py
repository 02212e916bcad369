"""Finds a request by any of its ids, and explains its routing against the version that served it."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.common.errors import Message, NotFoundError
from control_plane.common.views import View
from control_plane.request_log.queries import StoredRequest, TaskSummary, decode_request, summarize_task
from control_plane.request_log.store import RETENTION_DAYS
from control_plane.request_log.tables import ProviderId, RequestRow, compute_digest
from control_plane.versions.store import get_version, load_version_config
from runtime_agent.errors import ConfigError, RequestRefused
from runtime_agent.protocol.reply_ids import decode_reply_id, extract_reply_id
from runtime_agent.routing import Features
from runtime_agent.routing.decisions import Arm
from runtime_agent.routing.explanation import SkippedCandidate, explain_route
from runtime_agent.rules.match_index import NUMERIC_FEATURES, MatchConditions


@dataclass(frozen=True)
class MatchedCondition:
    """A condition of the matched rule, and the request's value."""

    feature: str
    expected: str
    actual: str


@dataclass(frozen=True)
class RuleExplanation:
    """Why a rule matched. A rule with no conditions matches every request."""

    conditions: list[MatchedCondition]
    earlier_rules: list[SkippedCandidate]


class RequestDetail(View):
    """A request, the explanation of its rule, and the totals of its task."""

    request: StoredRequest
    explanation: RuleExplanation | None
    """Null for an embedding, and if the stored version or features do not reproduce the decision."""
    task: TaskSummary | None


def get_request(session: Session, namespace: str, public_id: str) -> RequestDetail:
    """Return the request with our or the provider's id `public_id`.

    Raises NotFoundError. If `public_id` is ours, its `id_content` has the facts that the id encodes.
    """
    namespaces.get_namespace(session, namespace)
    public_id, reply_id, row = public_id.strip().strip("\"'"), None, None
    with suppress(RequestRefused):
        reply_id = extract_reply_id(public_id)
        row = session.get(RequestRow, compute_digest(namespace, reply_id))
    if row is None:
        query = sa.select(RequestRow).join(ProviderId, ProviderId.request_digest == RequestRow.digest)
        query = query.where(ProviderId.digest == compute_digest(namespace, public_id))
        row = session.scalar(query.order_by(RequestRow.time_us.desc()).limit(1))
    if row is None:
        raise _build_not_found_error(reply_id)
    request = decode_request(row)
    return RequestDetail(
        request=request,
        explanation=_explain_rule(session, namespace, request),
        task=summarize_task(session, namespace, request.task_id) if request.task_id else None,
    )


def _build_not_found_error(reply_id: str | None) -> NotFoundError:
    message = Message(
        "No stored request has this id. A request arrives a few seconds after it ends, and is kept for up to "
        "%(days)d days. It may belong to another namespace, have been sampled out or evicted under heavy "
        "traffic, or come from an agent that is too old, does not report or was killed.",
        days=RETENTION_DAYS,
    )
    content = None
    if reply_id:
        attribution = decode_reply_id(reply_id)
        names = ("version", "canary", "rule", "intent", "model", "gear", "score", "signals")
        content = msgspec.to_builtins({name: getattr(attribution, name) for name in names})
    return NotFoundError("no_request", message, id_content=content)


def _explain_rule(session: Session, namespace: str, request: StoredRequest) -> RuleExplanation | None:
    if request.kind != "chat":
        return None
    amounts = {name: value for name, value in request.amounts.items() if name in NUMERIC_FEATURES}
    try:
        config = load_version_config(get_version(session, namespace, request.version))
        features = msgspec.convert({"intent": request.intent, "labels": request.labels, **amounts}, Features)
        rules = config.rules
    except NotFoundError, ConfigError, msgspec.ValidationError:
        return None
    explanation = explain_route(Arm(rules, request.version), features)
    # After a restore, the version's number may name another config.
    if explanation.rule != request.rule or request.config_hash not in ("", config.hash):
        return None
    match = rules.routes[len(explanation.earlier_rules)].match
    amounts.setdefault("est_output_tokens", rules.assumed_output_tokens)
    return RuleExplanation(_list_conditions(match, request, amounts), explanation.earlier_rules)


def _list_conditions(
    match: MatchConditions, request: StoredRequest, amounts: dict[str, float]
) -> list[MatchedCondition]:
    choices = [("intent", match.intents, request.intent)] if match.intents is not None else []
    choices += [(f"labels.{name}", values, request.labels.get(name)) for name, values in match.labels.items()]
    return [
        *(
            MatchedCondition(name, " | ".join(sorted(values)), actual or "")
            for name, values, actual in choices
        ),
        *(
            MatchedCondition(name, interval.format_bounds(), f"{int(amounts[name]):,}")
            for name, interval in match.intervals.items()
        ),
    ]
