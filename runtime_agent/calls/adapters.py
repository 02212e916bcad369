"""Chooses how a request reaches each endpoint of its chain: unchanged, translated, or not at all."""

from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.errors import UnsupportedError
from runtime_agent.formats.base import Adapter, Request
from runtime_agent.providers.endpoint import Endpoint, EndpointPool
from runtime_agent.routing import Decision

# Already loaded by whatever introduced a second format, so that no fork can interrupt it.
lazy from runtime_agent.formats.translation import TaggingAdapter, TranslatingAdapter


class AdapterSelector:
    """One request's adapters, by provider. Each translation is made once, when it is first needed."""

    def __init__(self, request: Request, decision: Decision, registry: DeploymentRegistry) -> None:
        self._request = request
        self._adapters: dict[str, Adapter | str] = {}
        # It does not depend on the gear or the split, so a conversation keeps it.
        providers = (decision.arm.rules.models[name].provider for name in decision.route.model_names)
        endpoints = self._endpoints = registry.endpoints or {}
        self.home_provider = next(
            (name for name in providers if name in endpoints and request.format.name in endpoints[name].apis),
            None,
        )

    def get_adapter(self, provider: str, endpoint: Endpoint) -> Adapter | str:
        """Return the adapter for a provider, or else the reason why it cannot carry the request."""
        if provider not in self._adapters:
            try:
                self._adapters[provider] = self._create_adapter(provider, endpoint)
            except UnsupportedError as error:
                self._adapters[provider] = (
                    f"it speaks {' and '.join(endpoint.apis)}, which cannot carry {error}"
                )
        return self._adapters[provider]

    def _create_adapter(self, provider: str, endpoint: Endpoint) -> Adapter | str:
        request = self._request
        if request.is_stateful and provider != (request.state_provider or self.home_provider):
            return "the request refers to state that another provider has stored"
        pool = self._endpoints.get(provider)
        if (
            request.is_stateful
            and isinstance(pool, EndpointPool)
            and pool.find_index(request.state_endpoint) is None
        ):
            return "the request refers to state that is stored by an endpoint which has been removed"
        if request.format.name in endpoint.apis:
            is_unchanged = provider == self.home_provider or request.format.name == "chat"
            return request.format if is_unchanged else TaggingAdapter(request, provider)
        if request.path_suffix:
            raise UnsupportedError(f"{request.format.path}{request.path_suffix}")
        for format_name in endpoint.apis[:-1]:
            try:
                return TranslatingAdapter(request, format_name, provider)
            except UnsupportedError:
                continue
        return TranslatingAdapter(request, endpoint.apis[-1], provider)
