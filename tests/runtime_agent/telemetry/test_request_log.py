"""Which provider messages leave the service, and which calls a full buffer keeps."""

import json
from collections import Counter

import pytest

from runtime_agent.protocol.keys import Caller, KeyEntry
from runtime_agent.protocol.records import CallRecord
from runtime_agent.protocol.request_entries import compute_sample_position
from runtime_agent.routing import Features, decide_route
from runtime_agent.routing.decisions import Arm
from runtime_agent.rules.config import load_config
from runtime_agent.telemetry.message_filter import MessageFilter
from runtime_agent.telemetry.request_buffer import (
    MAX_PRIORITY_CALLS,
    MAX_ROUTINE_CALLS,
    BufferedCall,
    RequestBuffer,
)
from tests.support.configs import build_support_config

ARM = Arm(load_config(json.dumps(build_support_config())).rules)
REQUEST = {
    "model": "faq",
    "user": "wombat",
    "messages": [
        {
            "role": "user",
            "content": "Ask Müller about Zanzibar. 我的病历是机密。 Please reset my\naccess key now",
        },
        {"role": "assistant", "tool_calls": [{"function": {"arguments": '{"card": "4111 2222 3333"}'}}]},
        {"role": "assistant", "content": [{"type": "tool_use", "input": {"kumquat": 987654}}]},
    ],
}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("model not found", True),
        ("The model `acme-7b` does not exist or you do not have access to it.", True),
        ("Rate limit reached in organization org-Ab12Cd34 on tokens per min (TPM): Limit 30000.", True),
        ("Unsupported value: 'messages[0].role' does not support 'developer' with this model.", True),
        ("Scripted failure from the fake provider.", True),
        ("模型不存在", True),
        ("Invalid input near ZANZIB…", False),
        ("Invalid input near Müller", False),
        (r"Invalid input near M\u00fcller", False),
        ("Invalid input near M%C3%BCller", False),
        ("内容违规病历是", False),
        ("Invalid number 2222", False),
        ("Invalid number 987654", False),
        ("Unknown field kumquat", False),
        ("Blocked user wombat", False),
        (r"Rejected: access\nkey now", False),
        ("Invalid value 'please reset'", False),
        ("Failed to parse the generated quokka", False),
        ("Invalid value: quokka", False),
    ],
)
def test_message_is_safe_only_if_it_quotes_nothing(message, expected):
    assert MessageFilter(REQUEST, None).is_safe(message, ["acme-7b"], has_output=False) is expected


@pytest.mark.parametrize(
    ("body", "has_output"),
    [(None, False), ({"input": "x" * 2**21}, False), ({"previous_response_id": "r"}, False), (REQUEST, True)],
)
def test_unusual_word_is_unsafe_if_text_cannot_be_searched(body, has_output):
    assert not MessageFilter(body, None).is_safe("Blocked quokka", [], has_output)


def build_record(task_id=None, key_name="a"):
    decision = decide_route(ARM, Features(task_id=task_id, est_input_tokens=1))
    return CallRecord("id", 1.0, decision, None, "answered", (), 0, caller=Caller(KeyEntry(key_name)))


def test_overflow_keeps_or_drops_whole_tasks():
    buffer = RequestBuffer()
    for index in range(20_000):
        buffer.add_routine_call(build_record(f"task-{index % 2000}"))
    step_counts = Counter(call.record.decision.features.task_id for call in buffer.pop_calls(20_000))
    assert step_counts.total() <= MAX_ROUTINE_CALLS
    assert set(step_counts.values()) == {10}
    assert max(map(compute_sample_position, step_counts)) < buffer.pop_gap().sample_rate


def test_failure_flood_keeps_another_callers_failure():
    buffer = RequestBuffer()
    for key_name in ["rare"] + ["flood"] * 3 * MAX_PRIORITY_CALLS:
        buffer.add_priority_call(BufferedCall(build_record(key_name=key_name)))
    key_counts = Counter(call.record.caller.key.name for call in buffer.pop_calls(20_000))
    assert key_counts == {"rare": 1, "flood": MAX_PRIORITY_CALLS - 1}
