"""The commands and code that connect a service. Names from a config are quoted for each language."""

import json
import shlex
from pathlib import Path
from typing import NamedTuple

from runtime_agent.routing.features import NO_INTENT
from runtime_agent.rules import RuleSet


class Vendor(NamedTuple):
    """A choice of provider, with the fields of its binding."""

    title: str
    binding: dict[str, str]


VENDORS = {
    "openai": Vendor("OpenAI", {"base_url": "https://api.openai.com/v1", "api_key_env": "OPENAI_API_KEY"}),
    "anthropic": Vendor(
        "Anthropic",
        {"base_url": "https://api.anthropic.com/v1", "api_key_env": "ANTHROPIC_API_KEY", "api": "messages"},
    ),
    "local": Vendor("Ollama", {"base_url": "http://127.0.0.1:11434/v1"}),
}
CLIENTS = {"python": "Python", "openai": "OpenAI SDK", "anthropic": "Anthropic SDK", "curl": "curl"}

_MESSAGES = [{"role": "user", "content": "Say hello."}]
_CALLS = {
    "python": """\
    reply = agent.complete({{"messages": messages}}, intent={intent})
    print(reply.model, reply.text)""",
    "openai": """\
    client = OpenAI(api_key="unused", http_client=agent.create_http_client())
    reply = client.chat.completions.create(model={intent}, messages=messages)
    print(reply.model, reply.choices[0].message.content)""",
    "anthropic": """\
    client = Anthropic(api_key="unused", http_client=agent.create_http_client())
    reply = client.messages.create(model={intent}, messages=messages, max_tokens=1000)
    print(reply.model, reply.content[-1].text)""",
}
_IMPORTS = {
    "python": "",
    "openai": "from openai import OpenAI\n",
    "anthropic": "from anthropic import Anthropic\n",
}


def build_install_command(client: str) -> str:
    """Return the command that installs what `client` needs, in a clone."""
    return {"python": "pip install .", "curl": 'pip install ".[gateway]"'}.get(
        client, f'pip install ".[sdk]" {client}'
    )


def build_variable_commands(url: str, namespace: str, token: str | None, env_path: Path) -> str:
    """Return the commands that set an agent's variables, from `token` or else from `env_path`."""
    source = (
        f"GEARPLANE_URL={shlex.quote(url)} GEARPLANE_TOKEN={token}"
        if token
        else f"$(cat {shlex.quote(str(env_path))})"
    )
    return f"export {source}\nexport GEARPLANE_NAMESPACE={namespace}"


def build_providers_command(rules: RuleSet, vendor: str) -> str:
    """Return the command that binds each provider in use: to the vendor of its own name, or else `vendor`."""
    lines = [
        f"{_quote_text(name)}: {json.dumps(VENDORS.get(name, VENDORS[vendor]).binding)}"
        for name in sorted(rules.get_used_providers())
    ]
    return "\n".join(["cat > providers.yaml <<'EOF'", *lines, "EOF"])


def list_key_variables(rules: RuleSet, vendor: str) -> list[str]:
    """Return the variables that must hold the vendors' keys."""
    bindings = (VENDORS.get(name, VENDORS[vendor]).binding for name in rules.get_used_providers())
    return sorted({binding["api_key_env"] for binding in bindings if "api_key_env" in binding})


def build_call_command(rules: RuleSet, client: str) -> str:
    """Return the command that makes one call, with the first intent that a route names."""
    intent = next((min(route.match.intents) for route in rules.routes if route.match.intents), NO_INTENT)
    if client == "curl":
        body = json.dumps({"model": intent, "messages": _MESSAGES}, ensure_ascii=False)
        return f"""\
export GEARPLANE_GATEWAY_KEYS=$(python -c 'import secrets; print(secrets.token_hex())')
gearplane gateway --providers providers.yaml --port 8710 &
curl http://127.0.0.1:8710/v1/chat/completions --retry 8 --retry-connrefused --silent \\
  -H "Authorization: Bearer $GEARPLANE_GATEWAY_KEYS" \\
  --json {shlex.quote(body)}"""
    return f"""\
python - <<'EOF'
{_IMPORTS[client]}from runtime_agent import Agent

messages = {json.dumps(_MESSAGES)}
with Agent.from_env(providers="providers.yaml") as agent:
{_CALLS[client].format(intent=_quote_text(intent))}
EOF"""


def _quote_text(text: str) -> str:
    """Return a string literal that is valid in YAML and in Python."""
    return json.dumps(text, ensure_ascii=False)
