from runtime_agent.testing import Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config


def test_completion_and_tool_call_ids_are_unique(agent_factory, provider):
    provider.script("only", Say(tool_calls=[("find", {}), ("find", {})]))
    agent = agent_factory(build_chain_config(only={}))
    with agent.stream(CHAT_REQUEST) as stream:
        assert len({chunk["id"] for chunk in stream}) == 1
    bodies = [stream.reply.body, agent.complete(CHAT_REQUEST).body, agent.complete(CHAT_REQUEST).body]
    assert len({body["id"] for body in bodies}) == 3
    assert len({call["id"] for body in bodies for call in body["choices"][0]["message"]["tool_calls"]}) == 6
