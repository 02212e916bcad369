"""Seeded configs, prompts and traffic. The peers' environment imports this, so it has no dependencies."""

import itertools
import json
import random
from typing import NamedTuple

API_KEY = "bench-key"
REPLY_TEXT = "Your parcel left the depot this morning."
CHUNK_TEXT, CHUNK_COUNT = "word ", 200
INTENT_COUNT = 200

# Midpoints of the 20 quantile intervals of the conversation trace in Azure/AzurePublicDataset (CC BY 4.0).
AZURE_INPUT_TOKENS = (120, 200, 235, 379, 393, 400, 407, 428, 922, 1005, 1034, 1058, 1083, 1112, 1153, 1277)
AZURE_INPUT_TOKENS += (1434, 2310, 4075, 4092)
AZURE_OUTPUT_TOKENS = (28, 48, 60, 72, 82, 88, 93, 99, 108, 120, 139, 162, 195, 373, 391, 396, 406, 416, 430)
AZURE_OUTPUT_TOKENS += (522,)

_ENGLISH = (
    "I ordered a kettle and two mugs last week, but the tracking page has shown the same depot since Monday. "
    "Please explain why it is delayed, compare the ways to send it again, and write a note for my neighbour. "
)
_CHINESE = (
    "我上周订购了水壶和两个杯子，但是物流页面从周一起就没有更新。请分析延误的原因，并给我的邻居写一张便条。"
)

MODELS = {
    name: {"provider": "cloud", "priority": priority, "cost_per_k": price, "timeout_ms": 60_000}
    for name, priority, price in (("large", 1, 0.01), ("medium", 2, 0.004), ("small", 3, 0.0005))
} | {"vectors": {"provider": "cloud", "kind": "embedding", "cost_per_k": 0.0001, "timeout_ms": 60_000}}

GEARS = {"gears": {"fast": "small", "slow": "large", "weights": {"complexity": 0.35}}}
SCORED_GEARS = {"gears": {"fast": "small", "slow": "large"}}
SPLIT = {"split": {"small": 50, "medium": 50}}
BUDGET = {"target": "small", "budget": {"per_request": 100, "per_day": 10**9}}
GEARS_AND_BUDGET = SCORED_GEARS | {"budget": BUDGET["budget"]}
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}


class Pace(NamedTuple):
    """The timing of the upstream's reply. A request selects it by having `directive` in its prompt."""

    delay_ms: int
    chunk_count: int = 0
    interval_ms: int = 0

    @property
    def directive(self):
        return f"@pace({self.delay_ms},{self.chunk_count},{self.interval_ms}) "

    @property
    def duration_s(self):
        return (self.delay_ms + self.chunk_count * self.interval_ms) / 1000


def build_config(route_count, match_on="intent", last_route=None, revision=0):
    """Build a config in which only the last route matches `build_features(match_on)`.

    Configs with different values of `revision` differ in one route.
    """
    routes = [
        {
            "name": f"route-{index}",
            "match": _build_match(match_on, index),
            "target": "medium",
            "fallback": ["large", "small"],
        }
        for index in range(route_count - 1)
    ]
    routes[len(routes) // 2]["max_input_tokens"] = 1_000_000 + revision
    matching_route = {"name": "last", "match": _build_match(match_on, None), "fallback": "large"} | (
        last_route or {"target": "small"}
    )
    return {"models": MODELS, "routes": [*routes, matching_route], "default": {"target": "large"}}


def _build_match(match_on, index):
    if match_on == "labels":
        return {"labels": {"tenant": f"tenant-{index}", "plan": ["pro", "team"]}}
    if match_on == "ranges":
        lower_bound = 10**6 if index is None else 100 * index
        return {"latency_budget_ms_range": [lower_bound, lower_bound + 99], "tools_count_lte": 100}
    if index is None:
        return {"intent": "support"}
    lower_bound = 1000 * (index // (INTENT_COUNT - 1))
    return {
        "intent": f"intent-{index % (INTENT_COUNT - 1)}",
        "est_input_tokens_range": [lower_bound, lower_bound + 999],
    }


def build_features(match_on="intent"):
    return {
        "intent": {"intent": "support"},
        "labels": {"labels": {"tenant": "tenant-None", "plan": "pro"}},
        "ranges": {"latency_budget_ms": 10**6},
    }[match_on] | {"key": "user-7"}


def render_yaml(data):
    """Render `data` in typical YAML style: a block per route, with flow style for its values."""
    lines = [
        "models:",
        *(f"  {name}: {_render_flow(model)}" for name, model in data["models"].items()),
        "routes:",
    ]
    for route in data["routes"]:
        for index, (name, value) in enumerate(route.items()):
            lines.append(f"  {' ' if index else '-'} {name}: {_render_flow(value)}")
    return "\n".join([*lines, f"default: {_render_flow(data['default'])}", ""])


def _render_flow(value):
    return json.dumps(value).replace('"', "")


def build_chat_request(size=1000, chinese=False, tool_count=0):
    """Build a chat request whose prompt is approximately `size` bytes."""
    source, character_count = (_CHINESE, size // 3) if chinese else (_ENGLISH, size)
    text = "".join(itertools.islice(itertools.cycle(source), character_count))
    request = {"messages": [{"role": "user", "content": text}]}
    return (
        request | {"tools": [_build_tool(number) for number in range(tool_count)]} if tool_count else request
    )


def _build_tool(number):
    fields = {name: {"type": "string", "description": f"The {name} to look up"} for name in ("id", "region")}
    parameters = {"type": "object", "properties": fields, "required": ["id"]}
    function = {"name": f"tool_{number}", "description": _ENGLISH[:100], "parameters": parameters}
    return {"type": "function", "function": function}


def build_request(format_name, text, streamed=False):
    """Build a request of one user message for the route that matches the intent `support`."""
    field_name = "input" if format_name == "responses" else "messages"
    request = {"model": "support", field_name: [{"role": "user", "content": text}]}
    if format_name == "messages":
        request["max_tokens"] = 1024
    return request | {"stream": True} if streamed else request


def build_text(size):
    return "".join(itertools.islice(itertools.cycle(_ENGLISH), size))


def build_agent_turn(format_name, text, streamed=False, step_count=45):
    """Build a coding agent's chat or Messages request: by default 91 messages and 20 tools, in 108 KB."""
    request, tools = build_request(format_name, text, streamed), list(map(_build_tool, range(20)))
    for step in range(step_count):
        call_id, name, arguments = f"call_{step:04}", f"tool_{step % 20}", {"id": f"src/module_{step}.py"}
        comment = f"I will read module {step} next, to see how the depot is chosen."
        output = "".join(
            f'{line:>3}→    order_{line} = depots["zone-{step}"].find(parcel_id={line})  # \tcached\n'
            for line in range(27)
        )
        if format_name == "chat":
            function = {"name": name, "arguments": json.dumps(arguments)}
            tool_calls = [{"id": call_id, "type": "function", "function": function}]
            request["messages"] += [
                {"role": "assistant", "content": comment, "tool_calls": tool_calls},
                {"role": "tool", "tool_call_id": call_id, "content": output},
            ]
        else:
            tool_use = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
            tool_result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
            request["messages"] += [
                {"role": "assistant", "content": [{"type": "text", "text": comment}, tool_use]},
                {"role": "user", "content": [tool_result]},
            ]
    if format_name == "messages":
        tools = [tool["function"] for tool in tools]
        for tool in tools:
            tool["input_schema"] = tool.pop("parameters")
    return request | {"tools": tools}


def build_prompts():
    return {
        "100 B": [build_chat_request(100)],
        "1 KB": [build_chat_request()],
        "400 KB": [build_chat_request(400_000)],
        "1 KB of Chinese": [build_chat_request(chinese=True)],
        "400 KB of Chinese": [build_chat_request(400_000, chinese=True)],
        "50 tools": [build_chat_request(tool_count=50)],
        "The Azure trace's sizes": [build_chat_request(4 * tokens) for tokens in AZURE_INPUT_TOKENS],
    }


def generate_traffic(count):
    """Yield `count` rows of intent, key, input tokens and output tokens."""
    choose = random.Random(7).choice
    intents = ["support", *(f"intent-{number}" for number in range(12))]
    for number in range(count):
        yield (
            choose(intents),
            f"user-{number % 9973}",
            choose(AZURE_INPUT_TOKENS),
            choose(AZURE_OUTPUT_TOKENS),
        )


def build_litellm_deployments(upstream, format_name="chat"):
    """Build ten model groups of one deployment each, LiteLLM's closest equivalent to ten routes."""
    names = [*(f"intent-{number}" for number in range(9)), "support"]
    params = {"model": "openai/gpt-4o-mini", "api_base": f"{upstream}/v1", "api_key": API_KEY}
    if format_name == "messages":
        params |= {"model": "anthropic/claude-haiku-4-5", "api_base": upstream}
    return [{"model_name": name, "litellm_params": dict(params)} for name in names]
