"""Warnings about the reporting agents that are too old for a release."""

from collections import Counter
from collections.abc import Set

from sqlalchemy.orm import Session

from control_plane.common.errors import Message
from control_plane.telemetry import fleet
from runtime_agent.protocol.features import DISABLED_MODELS, SHADOW

_MAX_LISTED_SERVICES = 20


def list_warnings(session: Session, namespace: str, features: Set[str]) -> list[Message]:
    """Return a warning for each kind of `features` that reporting agents lack, naming their services."""
    if not features:
        return []
    instances = fleet.list_reporting(session, namespace)

    def describe_old_agents(required: Set[str]) -> str:
        counts = Counter(info.service for info, status in instances if not required <= set(status.features))
        services = [f"{service} ({count})" for service, count in sorted(counts.items())]
        return ", ".join(services[:_MAX_LISTED_SERVICES] + ["…"] * (len(services) > _MAX_LISTED_SERVICES))

    warnings = []
    fields = sorted(
        field
        for field in features - {DISABLED_MODELS, SHADOW}
        if any(field not in status.features for _, status in instances)
    )
    if fields:
        warnings.append(
            Message(
                "These agents are too old for %(fields)s: %(services)s. They reject this config and keep "
                "their last release, and cannot start without a cached one. Upgrade them first.",
                fields=", ".join(fields),
                services=describe_old_agents(set(fields)),
            )
        )
    if DISABLED_MODELS in features and (services := describe_old_agents({DISABLED_MODELS})):
        warnings.append(
            Message(
                "These agents are too old to read the list of disabled models: %(services)s. They get a "
                "config in which those models are over budget, and report the fallbacks under that reason.",
                services=services,
            )
        )
    if SHADOW in features and (services := describe_old_agents({SHADOW})):
        warnings.append(
            Message(
                "These agents are too old for a shadow run: %(services)s. They serve stable, and their "
                "requests are not compared.",
                services=services,
            )
        )
    return warnings
