from runtime_agent.rules import validate_config

MODELS = {
    "big": {
        "provider": "cloud",
        "priority": 1,
        "input_cost_per_k": 10,
        "cached_input_cost_per_k": 1,
        "output_cost_per_k": 30,
    },
    "mid": {"provider": "cloud", "priority": 2, "cost_per_k": 4, "context_window": 20_000},
    "tiny": {"provider": "local", "priority": 3, "cost_per_k": 1, "context_window": 2000},
    "mystery": {"provider": "local"},
}


def build_route(name, target=None, match=None, **fields):
    """Build a route. By default it matches the intent equal to its name."""
    target_field = {"target": target} if target else {}
    return {"name": name, "match": {"intent": name} if match is None else match} | target_field | fields


def build_config(*routes, **overrides):
    return validate_config(
        {"models": MODELS, "routes": list(routes), "default": {"target": "big"}} | overrides
    )
