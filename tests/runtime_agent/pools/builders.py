"""Providers, configs and requests for the tests of endpoint pools."""

from tests.runtime_agent.call_styles import build_chain_config


def build_pool(replicas, names="abc", **fields_by_name):
    """Build a provider whose endpoints are the `replicas` in `names`."""
    return {
        "endpoints": [
            replicas[name].binding | {"name": name} | fields_by_name.get(name, {}) for name in names
        ]
    }


def build_config(has_fallback=False, **model_fields):
    """Build a chain of a model on the provider "pool", and optionally a weaker one on "cloud"."""
    fallback = {"weak": {}} if has_fallback else {}
    return build_chain_config(strong={"provider": "pool"} | model_fields, **fallback)


def build_conversation(opening, turn_count=1):
    """Build a request whose system prompt is shared by every conversation."""
    messages = [{"role": "system", "content": "Be brief. " * 600}, {"role": "user", "content": opening}]
    for turn in range(1, turn_count):
        messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": f"And {turn}?"}]
    return {"messages": messages}


def get_endpoint(reply):
    """Return the id of the endpoint that answered."""
    return reply.attempts[-1].endpoint
