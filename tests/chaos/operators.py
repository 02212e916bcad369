"""Simulated operators that concurrently change releases and disable models through either replica."""

import random
import threading
from contextlib import contextmanager

import urllib3

from tests.chaos.checker import MODEL_CHAIN
from tests.support.synchronization import wait_until

WAIT_TIMEOUT_S = 90
_THREAD_NAME = "operator"


def build_tagged_config(tag):
    # The timeout exceeds the longest time for which a service is suspended during a call.
    models = {
        name: {"provider": "cloud", "model": f"{tag}/{name}", "priority": 1, "timeout_ms": 170_000}
        for name in MODEL_CHAIN
    }
    route = {"name": "faq", "match": {"intent": "faq"}, "target": MODEL_CHAIN[0], "fallback": MODEL_CHAIN[1:]}
    return {"models": models, "routes": [route]}


class Operator:
    def __init__(self, cluster, seed, timeout_s=10):
        self._cluster = cluster
        self._rng = random.Random(seed)
        self._timeout_s = timeout_s
        self._http = urllib3.PoolManager(retries=False)

    def send_request(self, namespace, path="", body=None, replica=None):
        """Send an API request. Returns None if it is rejected or its outcome is unknown."""
        replica = replica or self._rng.choice(self._cluster.replicas)
        try:
            response = self._http.request(
                "POST" if body else "GET",
                f"{replica.url}/api/v1/namespaces/{namespace}/{path}".rstrip("/"),
                headers={"Authorization": f"Bearer {self._cluster.token}"},
                json=body,
                timeout=self._timeout_s,
            )
        except urllib3.exceptions.HTTPError:
            return None
        if response.status != 200:
            self._cluster.history.add_event(
                "refused", status=response.status, text=response.data.decode()[:300]
            )
            return None
        return response.json()

    def make_change(self, namespace):
        """Attempt a random change, and return the new release if it was acknowledged."""
        if (status := self.send_request(namespace)) is None:
            return None
        disabled_models = [entry["model"] for entry in status["disabled_models"]]
        if status["release"]:
            self._cluster.history.add_event(
                "status",
                namespace=namespace,
                release=status["release"]["sequence"],
                disabled_models=disabled_models,
            )
        if status["release"] and self._rng.random() < 0.2:
            # The last model stays enabled, so that every request can succeed.
            model = self._rng.choice(MODEL_CHAIN[:-1])
            action = "models/enable" if model in disabled_models else "models/disable"
            body, precondition = {"model": model, "reason": "an incident"}, {}
        else:
            action, body = self._choose_action(status)
            precondition = (
                {"sequence": body["expect"]} if "expect" in body else {"stable_version": body["base"]}
            )
        outcome = self.send_request(namespace, action, body)
        if not (outcome and outcome["changed"]):
            return None
        tag = body["reason"] if action == "publish" else None
        fields = {
            "release": outcome["release"],
            "delivered": outcome["delivered"],
            "tag": tag,
            "precondition": precondition,
        }
        self._cluster.history.add_event("acknowledged", namespace=namespace, **fields)
        return outcome["release"]

    def record_snapshot(self, namespace, replica):
        def fetch_json(path):
            return wait_until(lambda: self.send_request(namespace, path, replica=replica), WAIT_TIMEOUT_S)

        releases = []
        while page := fetch_json(f"releases?before={releases[-1]['sequence'] if releases else 2**53}")[
            "releases"
        ]:
            releases += page
        numbers = {release[arm] for release in releases for arm in ("stable_version", "canary_version")}
        tags = {
            number: fetch_json(f"versions/{number}")["config"]["models"][MODEL_CHAIN[0]]["model"].split("/")[
                0
            ]
            for number in numbers - {None}
        }
        self._cluster.history.add_event("snapshot", namespace=namespace, releases=releases, tags=tags)

    def run_until_stopped(self, stop_event):
        while not stop_event.wait(self._rng.uniform(0, 0.4)):
            self.make_change(self._rng.choice(self._cluster.namespaces))

    def _choose_action(self, status):
        if status["canary"]:
            action = self._rng.choice(["canary", "promote", "rollback"])
        else:
            action = self._rng.choice(["publish"] * 3 + ["rollback"] * bool(status["rollback_to"]))
        percent = self._rng.randint(1, 99)
        if action != "publish":
            fields = {"canary": {"percent": percent}, "rollback": {"to": status["rollback_to"]}}
            return action, {"expect": status["release"]["sequence"], **fields.get(action, {})}
        tag = f"tag-{self._rng.getrandbits(64):x}"
        base = status["stable"]["number"] if status["stable"] else 0
        canary = {"canary_percent": percent} if base and self._rng.random() < 0.5 else {}
        return action, {"config": build_tagged_config(tag), "reason": tag, "base": base, **canary}


def join_operators():
    """Wait for the requests that were in flight when their round ended."""
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME:
            thread.join()


@contextmanager
def run_operators(cluster, seed, count=4):
    """Run `count` operators inside the block. Requests in flight at its end are not cancelled."""
    stop_event = threading.Event()
    for number in range(count):
        threading.Thread(
            target=Operator(cluster, f"{seed}/{number}").run_until_stopped,
            args=[stop_event],
            name=_THREAD_NAME,
            daemon=True,
        ).start()
    try:
        yield
    finally:
        stop_event.set()
