"""Runs a gateway that follows a server, and issues keys for it."""

from tests.runtime_agent.gateway.process import GatewayProcess
from tests.support.synchronization import wait_until

CHAT_REQUEST = {"model": "faq", "messages": [{"role": "user", "content": "Hello"}]}


class KeyedGateway(GatewayProcess):
    """A gateway for the namespace of `api`, which needs a release. With `etcd` false, it uses only HTTP."""

    def __init__(self, directory, server, api, providers, *, workers=2, etcd=True, **variables):
        directory.mkdir(exist_ok=True)
        env = server.read_env("agent") | {"GEARPLANE_NAMESPACE": api.namespace}
        if not etcd:
            env = {name: value for name, value in env.items() if "ETCD" not in name}
        super().__init__(directory, providers, None, f"--workers={workers}", **env | variables)
        self.api, self._worker_count = api, workers

    def issue_key(self, name, **settings):
        """Create a key, wait until the workers accept it, and return its secret."""
        secret = self.api.post("keys", name=name, **settings)["key"]
        self.wait_for_status(secret, 200)
        return secret

    def send_as(self, secret, body=CHAT_REQUEST, headers=None, path="/v1/chat/completions"):
        """POST `body`, or GET if it is None, on a new connection, which any worker may accept."""
        headers = {"authorization": f"Bearer {secret}", "connection": "close", **(headers or {})}
        return self.send_request("GET" if body is None else "POST", path, headers, json=body)

    def collect_statuses(self, secret):
        """Return the statuses of enough requests to /v1/models to reach every worker."""
        return {self.send_as(secret, None, path="/v1/models").status for _ in range(16 * self._worker_count)}

    def wait_for_status(self, secret, status):
        wait_until(lambda: self.collect_statuses(secret) == {status})
