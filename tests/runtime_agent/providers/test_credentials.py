"""Cloud tokens, from each vendor's own library and a local token server."""

import json
import os
import subprocess
import sys

import pytest

from runtime_agent import StartupError
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config


@pytest.mark.parametrize("cloud", ["azure", "aws", "google"])
def test_token_is_obtained_refreshed_and_kept_through_an_outage(cloud, tmp_path):
    command = [
        sys.executable,
        "-m",
        "tests.support.isolate",
        sys.executable,
        "-m",
        "tests.runtime_agent.providers.cloud_scenario",
        cloud,
        tmp_path,
    ]
    output = subprocess.check_output(command, env={"HOME": str(tmp_path), "PATH": os.environ["PATH"]})
    assert json.loads(output) == {
        "fallback_reason": "auth",
        "survives_token_outage": True,
        "leaks_to_fallback": False,
        "is_authorized": True,
        "path": "/v1/models/first:rawPredict" if cloud == "google" else "/v1/messages",
        "version": "vertex-2023-10-16" if cloud == "google" else None,
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"api": "gemini"}, "api must be chat, responses or messages"),
        ({"api": []}, "api must be chat, responses or messages"),
        ({"auth": "sk-secret"}, "auth must be azure, aws or google"),
        ({"auth": "azure", "api_key": "sk-secret"}, "give auth or a key, not both"),
    ],
)
def test_invalid_api_or_auth_is_named(agent_factory, provider, fields, message):
    with pytest.raises(StartupError, match=message) as caught:
        agent_factory(build_chain_config(first={}), providers={"cloud": provider.binding | fields})
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/messages"])
@pytest.mark.parametrize("api", ["messages", " Messages", ["messages"]])
def test_messages_endpoint_is_written_in_any_usual_way(agent_factory, provider, path, api):
    binding = {"base_url": provider.url.removesuffix("/v1") + path, "api": api}
    agent_factory(build_chain_config(first={}), providers={"cloud": binding}).complete(CHAT_REQUEST)
    assert provider.requests[0].path == "/v1/messages"
