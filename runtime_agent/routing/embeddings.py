"""Routes embedding calls. They have no rule, canary or fallback, because vectors are model-specific."""

import msgspec

from runtime_agent.errors import RequestRefused
from runtime_agent.routing.decisions import Arm, Decision
from runtime_agent.routing.features import Features
from runtime_agent.rules.schema import quote_value

EMBEDDINGS_RULE = "(embeddings)"


def list_embedding_models(arm: Arm) -> list[str]:
    """Return the names of the embedding models in the pool of `arm`."""
    return [name for name, model in arm.rules.models.items() if model.kind == "embedding"]


def decide_embedding_route(stable: Arm, name: str, input_tokens: int) -> Decision:
    """Return a decision for the model `name`. Raises `RequestRefused` unless it is an embedding model."""
    model = stable.rules.models.get(name)
    if model is None or model.kind != "embedding":
        available = ", ".join(list_embedding_models(stable)) or "none (a model needs `kind: embedding`)"
        raise RequestRefused(
            f"{quote_value(name)} is not an embedding model of the pool, which has: {available}"
        )
    route = msgspec.structs.replace(
        stable.rules.routes[-1], name=EMBEDDINGS_RULE, budget=None, max_latency_ms=None, template=None
    )
    features = Features(est_input_tokens=input_tokens, est_output_tokens=0)
    return Decision((name,), name, None, None, None, features, route, stable)
