"""Request bodies from the middle of an agent loop, in each API format."""

SYSTEM_PROMPT = "You are a senior engineer. Analyze, debug and prove your work step by step. " * 300
TOOL_OUTPUTS = (
    "Derive the invariant and prove that the lock-free queue is linearizable. " * 100,
    "ok, thanks",
)
REMINDER = "<system-reminder>Design and implement a plan before you edit.</system-reminder>"
TOOL_NAMES = ("read", "write", "search", "run")
SCHEMA = {"type": "object", "properties": {}}


def build_chat_loop(task):
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": task}]
    for index, output in enumerate(TOOL_OUTPUTS):
        call = {"id": f"c{index}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOL_NAMES]
    return {"model": "auto", "messages": messages, "tools": tools}


def build_responses_loop(task):
    items = [{"role": "user", "content": [{"type": "input_text", "text": task}]}]
    for index, output in enumerate(TOOL_OUTPUTS):
        items.append({"type": "function_call", "call_id": f"c{index}", "name": "read", "arguments": "{}"})
        items.append({"type": "function_call_output", "call_id": f"c{index}", "output": output})
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in TOOL_NAMES]
    return {"model": "auto", "instructions": SYSTEM_PROMPT, "input": items, "tools": tools}


def build_messages_loop(task):
    reminder = {"type": "text", "text": REMINDER}
    messages = [{"role": "user", "content": [reminder, {"type": "text", "text": task}]}]
    for index, output in enumerate(TOOL_OUTPUTS):
        call = {"type": "tool_use", "id": f"c{index}", "name": "read", "input": {}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result, reminder]},
        ]
    tools = [{"name": name, "input_schema": SCHEMA} for name in TOOL_NAMES]
    return {"model": "auto", "max_tokens": 100, "system": SYSTEM_PROMPT, "messages": messages, "tools": tools}


LOOP_BUILDERS = {"chat": build_chat_loop, "responses": build_responses_loop, "messages": build_messages_loop}
