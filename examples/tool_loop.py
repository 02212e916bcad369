"""A tool-calling loop with one call per step. Only a failed step is retried, so no tool runs twice.

GEARPLANE_PROVIDERS=providers.yaml python -m examples.tool_loop
"""

import json
from pathlib import Path
from typing import Any

from runtime_agent import Agent, Reply

MAX_STEPS = 6


def find_order(customer: str) -> dict[str, str]:
    return {"customer": customer, "parcel": "P-1042"}


def track_parcel(parcel: str) -> dict[str, str]:
    return {"parcel": parcel, "arrives": "Friday"}


TOOLS = {"find_order": (find_order, "customer"), "track_parcel": (track_parcel, "parcel")}
TOOL_DEFINITIONS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]},
        },
    }
    for name, (_, field) in TOOLS.items()
]


def parse_tool_calls(reply: Reply) -> list[tuple[str, str, str]]:
    """Return the id, tool name and argument of each tool call in `reply`."""
    calls = []
    for call in reply.body["choices"][0]["message"].get("tool_calls") or []:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        calls.append((call["id"], name, arguments[TOOLS[name][1]]))
    return calls


def has_valid_tool_calls(reply: Reply) -> bool:
    try:
        parse_tool_calls(reply)
    except KeyError, TypeError, ValueError:
        return False
    return True


def run_tool_loop(agent: Agent, question: str, conversation_id: str) -> str:
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    for step in range(1, MAX_STEPS + 1):
        request = {"messages": messages, "tools": TOOL_DEFINITIONS}
        reply = agent.complete(request, key=conversation_id, validate=has_valid_tool_calls)
        print(f"step {step}: {reply.model}, after {len(reply.attempts)} attempt(s)")
        if not (calls := parse_tool_calls(reply)):
            return reply.text
        messages.append(reply.body["choices"][0]["message"])
        for call_id, name, argument in calls:
            print(f"  running {name}({argument!r})")
            result = TOOLS[name][0](argument)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)})
    raise RuntimeError(f"no answer in {MAX_STEPS} steps")


if __name__ == "__main__":
    with Agent.from_file(Path(__file__).with_name("routing.yaml")) as agent:
        print(run_tool_loop(agent, "When does the order of customer C-7 arrive?", "conversation-1"))
