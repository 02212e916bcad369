"""The names that callers may send as `model`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from runtime_agent.errors import RequestRefused
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.relay.errors import is_anthropic_caller
from runtime_agent.relay.exchange import ApiRequest, HttpError, JsonResponse
from runtime_agent.relay.key_policy import check_intent_allowed, is_intent_allowed
from runtime_agent.routing import Arm
from runtime_agent.routing.embeddings import list_embedding_models
from runtime_agent.routing.features import NO_INTENT
from runtime_agent.rules.schema import quote_value

MODEL_PATH_PREFIX = "/v1/models/"


class _ModelNames(NamedTuple):
    release: CompiledRelease
    advertised: list[str]
    pool_only: set[str]  # pool names that are not intents


class ModelCatalog:
    """Serves `/v1/models` from the live release."""

    def __init__(self, get_release: Callable[[], CompiledRelease]) -> None:
        self._get_release = get_release
        self._names = _collect_model_names(get_release())

    async def list_models(self, request: ApiRequest) -> JsonResponse:
        """Handle `GET /v1/models`."""
        names = [name for name in self._get_names().advertised if is_intent_allowed(request.caller, name)]
        if request.caller:  # an allowed intent that no route names goes to the default route
            names += [name for name in request.caller.key.intents if name not in names]
        models = [_build_model_object(name, request) for name in names]
        if is_anthropic_caller(request.path, request.headers):
            return JsonResponse(
                200, {"data": models, "has_more": False, "first_id": names[0], "last_id": names[-1]}
            )
        return JsonResponse(200, {"object": "list", "data": models})

    async def get_model(self, request: ApiRequest) -> JsonResponse:
        """Handle `GET /v1/models/NAME`."""
        name = request.path.removeprefix(MODEL_PATH_PREFIX)
        check_intent_allowed(request.caller, name)
        if name not in self._get_names().advertised and not (request.caller and request.caller.key.intents):
            raise HttpError(404, "model_not_found", f"{quote_value(name)} is not listed in /v1/models")
        return JsonResponse(200, _build_model_object(name, request))

    def check_intent(self, model: Any) -> None:
        """Raise `RequestRefused` if a request's `model` cannot be an intent."""
        if model is None or model == NO_INTENT:
            return
        if not isinstance(model, str):
            raise RequestRefused('"model" must be text: an intent, or "auto"')
        if model in self._get_names().pool_only:
            raise RequestRefused(
                f"{quote_value(model)} is a model of the pool, and callers do not pick chat models: "
                'routes do. Send an intent as "model", or "auto"; /v1/models lists them.'
            )

    def _get_names(self) -> _ModelNames:
        if (release := self._get_release()) is not self._names.release:
            self._names = _collect_model_names(release)
        return self._names


def _build_model_object(name: str, request: ApiRequest) -> dict[str, Any]:
    if is_anthropic_caller(request.path, request.headers):
        return {"id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name, "object": "model", "created": 0, "owned_by": "gearplane"}


def _collect_model_names(release: CompiledRelease) -> _ModelNames:
    stable = release.stable
    advertised = dict.fromkeys([NO_INTENT, *sorted(_collect_intents(stable)), *list_embedding_models(stable)])
    pool = {name for arm in release.arms for name in arm.rules.models}
    return _ModelNames(release, list(advertised), pool.difference(*map(_collect_intents, release.arms)))


def _collect_intents(arm: Arm) -> set[str]:
    intents: set[str] = set()
    for route in arm.rules.routes:
        intents.update(route.match.intents or ())
        if route.gears:
            intents.update(route.gears.complexity, route.gears.pin)
    return intents
