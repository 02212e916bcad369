import pytest

from tests.runtime_agent.api_formats import FORMAT_NAMES, PATHS
from tests.runtime_agent.call_styles import build_chain_config


class ApiCaller:
    """Posts requests to an embedded agent. Each format has a provider of its name, and one ending in 2."""

    def __init__(self, agent_factory, provider):
        self._agent_factory = agent_factory
        self._providers = {
            name + suffix: provider.binding | {"api": name, "api_key": f"key-of-{name}{suffix}"}
            for name in FORMAT_NAMES
            for suffix in ("", "2")
        }

    def load_config(self, route=None, **models):
        """Each model is its provider's name, or its fields."""
        pool = {
            name: {"max_retries": 0} | ({"provider": fields} if isinstance(fields, str) else fields)
            for name, fields in models.items()
        }
        self.start_agent(build_chain_config(route=route, **pool))

    def start_agent(self, config):
        self.agent = self._agent_factory(config, providers=self._providers)
        self.client = self.agent.create_http_client()

    def post_request(self, format_name, body, headers=None, suffix=""):
        return self.client.post(
            f"http://agent{PATHS[format_name]}{suffix}", json={"model": "auto"} | body, headers=headers
        )


@pytest.fixture
def api(agent_factory, provider):
    return ApiCaller(agent_factory, provider)
