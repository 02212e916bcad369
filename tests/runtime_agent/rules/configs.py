"""Small configs, and helpers that compile them and route requests."""

from runtime_agent.routing import Arm, decide_route, extract_features
from runtime_agent.rules import validate_config

POOL = {
    "big": {"provider": "cloud", "priority": 1, "context_window": 100_000, "cost_per_k": 0.01},
    "twin": {"provider": "other", "priority": 1, "context_window": 50_000, "cost_per_k": 0.01},
    "mid": {"provider": "cloud", "priority": 2, "context_window": 20_000, "cost_per_k": 0.002},
    "tiny": {"provider": "local", "priority": 3, "context_window": 1000, "cost_per_k": 0},
    "unranked": {"provider": "local"},
    "vectors": {"provider": "cloud", "kind": "embedding", "priority": 1},
}

FULL_CONFIG = """\
models:
  big:
    provider: cloud
    model: vendor/big
    priority: 1
    context_window: 100000
    input_cost_per_k: 0.004
    output_cost_per_k: 0.02
    breaker: {probes: 1, window_s: 0.5}
    params: {temperature: 0.2, stop: [END], seed: null}
  tiny: {provider: local, priority: 2, cost_per_k: 0, fallback_prompt: 请简短回答}
routes:
  - name: paid
    priority: 1
    match: {intent: [ask, chat], labels: {plan: pro}, tools_count_range: [0, 3], est_input_tokens_lt: 900}
    target: big
    fallback: [tiny]
    budget: {per_day: 5}
  - name: trial
    match: {intent: trial}
    split: {big: 1, tiny: 3}
  - name: geared
    match: {latency_budget_ms_gte: 100}
    gears: {fast: tiny, slow: big, pin: {plan: slow}, complexity: {ask: 0.2}, weights: {tools: 0.1}}
default: {target: tiny, template: Busy.}
"""


def compile_arm(*routes, **top_level_fields):
    named_routes = [{"name": f"r{index}"} | route for index, route in enumerate(routes)]
    return Arm(validate_config({"models": POOL, "routes": named_routes} | top_level_fields).rules)


def route_request(arm, request=None, gear_cache=None, **features):
    return decide_route(arm, extract_features(features, request), request, gear_cache)


def build_chat_request(content, **fields):
    return {"messages": [{"role": "user", "content": content}]} | fields
