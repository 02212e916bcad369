"""Changes to embedding models, which no canary exercises: embedding calls always use the stable version."""

from collections.abc import Iterator

from runtime_agent.common.messages import Message
from runtime_agent.rules import RuleSet
from runtime_agent.rules.pool import Model
from runtime_agent.rules.schema import quote_value

_CALL_FIELDS = (
    "provider",
    "model",
    "kind",
    "params",
    "timeout_ms",
    "max_retries",
    "breaker",
    "context_window",
)


def find_changed_embedding_models(stable: RuleSet, canary: RuleSet) -> tuple[str, ...]:
    """Return the names of stable's embedding models that `canary` removes or calls differently."""
    return tuple(
        before.name
        for before, after in _iter_embedding_pairs(stable, canary)
        if after is None or any(getattr(before, field) != getattr(after, field) for field in _CALL_FIELDS)
    )


def iter_vector_space_warnings(live: RuleSet, draft: RuleSet) -> Iterator[Message]:
    """Yield a warning for each embedding model whose vectors `draft` may make incomparable."""
    for before, after in _iter_embedding_pairs(live, draft):
        if after and (before.provider, before.model, before.params) != (
            after.provider,
            after.model,
            after.params,
        ):
            yield Message(
                "The embedding model %(name)s changes its provider, model or params, which can change the "
                "vector space: new vectors may not be comparable with stored ones. No canary tests this. "
                "To migrate an index, add the model under a new name.",
                name=quote_value(before.name),
            )


def _iter_embedding_pairs(before: RuleSet, after: RuleSet) -> Iterator[tuple[Model, Model | None]]:
    for name, model in before.models.items():
        if model.kind == "embedding":
            yield model, after.models.get(name)
