"""One model's refusal does not end the chain."""

import pytest

from runtime_agent.testing import Fail, Raw, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, ESCAPE_MESSAGE, build_chain_config

NO_RETRIES = {"max_retries": 0}
EXTRA_USER_FIELD = {
    "type": "extra_forbidden",
    "loc": ["body", "user"],
    "msg": "Extra inputs are not permitted",
}


def test_refusal_after_an_outage_moves_on(caller, provider):
    caller.load_config(a=NO_RETRIES, b={}, c={})
    provider.script("a", Fail(503))
    provider.script("b", Fail(400, "max_tokens is too large: 20000"))
    assert caller.send_request(CHAT_REQUEST | {"max_tokens": 20_000}).model == "c"


def test_first_refusal_reaches_the_caller_when_every_model_refuses(caller, provider):
    caller.load_config({"template": "Busy."}, a={}, b={})
    provider.script("a", Fail(422, "The schema is invalid."))
    provider.script("b", Fail(400, "Tools are not supported."))
    result = caller.send_request()
    assert (result.status, result.model, result.message) == (422, "a", "The schema is invalid.")
    assert provider.calls == {"a": 1, "b": 1}


def test_refusal_beside_an_outage_is_an_outage(caller, provider):
    caller.load_config(a=NO_RETRIES, b={})
    provider.script("a", Fail(503))
    provider.script("b", Fail(400))
    result = caller.send_request()
    assert (result.status, result.message) == (503, ESCAPE_MESSAGE)


@pytest.mark.parametrize(
    "rejection",
    [
        Raw(
            {"object": "error", "message": {"detail": [EXTRA_USER_FIELD]}, "type": "invalid_request_error"},
            422,
        ),
        Raw({"detail": [dict(reversed(EXTRA_USER_FIELD.items()))]}, 422),
        Fail(400, "Unrecognized request argument supplied: user"),
        Fail(400, 'Invalid JSON payload received. Unknown name "user": Cannot find field.'),
        Fail(422, "Unexpected fields in the request: {'user'}"),
    ],
)
def test_rejected_optional_field_is_omitted_from_then_on(caller, provider, rejection):
    caller.load_config(only=NO_RETRIES)
    provider.script("only", lambda request: rejection if "user" in request.body else Say())
    assert [caller.send_request(CHAT_REQUEST | {"user": "user-7"}).status for _ in range(2)] == [200, 200]
    assert ["user" in request.body for request in provider.requests] == [True, False, False]


def test_error_that_quotes_a_user_message_repairs_nothing(caller, provider):
    caller.load_config(only={})
    problem = EXTRA_USER_FIELD | {"loc": ["body", "messages", 0, "user", "name"], "input": {"role": "user"}}
    provider.script("only", Raw({"detail": [problem]}, 422))
    assert (caller.send_request(CHAT_REQUEST | {"user": "user-7"}).status, provider.calls) == (
        422,
        {"only": 1},
    )


def test_rejected_limit_field_is_renamed(caller, provider):
    caller.load_config(only={})
    rejection = Fail(
        400, "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens'."
    )
    provider.script("only", lambda request: rejection if "max_tokens" in request.body else Say())
    assert caller.send_request(CHAT_REQUEST | {"max_tokens": 50}).status == 200
    assert provider.requests[-1].body["max_completion_tokens"] == 50


@pytest.mark.parametrize("finish_reason", ["content_filter", "sensitive"])
@pytest.mark.parametrize("fallback_on_filter", [False, True])
def test_filtered_reply_moves_on_only_if_the_route_opts_in(
    caller, provider, finish_reason, fallback_on_filter
):
    caller.load_config({"fallback_on_filter": fallback_on_filter}, a={}, b={})
    provider.script("a", Say("", finish_reason=finish_reason))
    result = caller.send_request()
    assert (result.model, result.reason) == (("b", "content_filter") if fallback_on_filter else ("a", None))


def test_filtered_request_is_refused_when_every_model_filters_it(caller, provider):
    caller.load_config({"fallback_on_filter": True}, a={}, b={})
    for model in ("a", "b"):
        provider.script(model, Fail(400, "Not allowed.", code="content_filter"))
    assert (caller.send_request().message, provider.calls) == ("Not allowed.", {"a": 1, "b": 1})


def build_route_config(route, **models):
    return {"models": build_chain_config(**models)["models"], "default": route}


def test_slow_gear_answers_when_the_fast_gear_is_down(agent_factory, provider):
    agent = agent_factory(build_route_config({"gears": {"fast": "f", "slow": "s"}}, s={}, f=NO_RETRIES))
    provider.script("f", Fail(503))
    reply = agent.complete(CHAT_REQUEST, gear="fast")
    assert (reply.model, reply.degraded) == ("s", False)


@pytest.mark.parametrize("fallback", [{}, {"fallback": "tiny"}])
def test_split_sends_a_large_request_to_the_wider_window(agent_factory, fallback):
    windows = {"wide": 32_000, "narrow": 16_000, "tiny": 100}
    models = {name: {"context_window": window} for name, window in windows.items()}
    agent = agent_factory(build_route_config({"split": {"wide": 70, "narrow": 30}} | fallback, **models))
    assert {agent.complete(CHAT_REQUEST, key=key, est_input_tokens=25_000).model for key in range(30)} == {
        "wide"
    }
