"""What disabling each live model would do to the routes and the agents."""

from pydantic import SkipValidation
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.common.views import View
from control_plane.releases import release_log
from control_plane.releases.disabled_models import ModelState, list_model_states
from control_plane.telemetry import old_agents
from runtime_agent.protocol.features import DISABLED_MODELS


class ModelList(View):
    """The models of the live release."""

    models: list[ModelState]
    warnings: list[SkipValidation[str]]
    """How agents of an earlier release treat any disabled model."""


def get_model_list(session: Session, namespace: str) -> ModelList:
    """Return the live models, with a warning that names the agents too old to read `disabled_models`."""
    namespaces.get_namespace(session, namespace)
    live = release_log.get_live_release(session, namespace)
    return ModelList(
        models=list_model_states(session, live) if live else [],
        warnings=list(old_agents.list_warnings(session, namespace, {DISABLED_MODELS})),
    )
