import subprocess
import sys

from runtime_agent.protocol.reservoir import build_bounded_sample
from runtime_agent.protocol.sample_labels import HASH_PREFIX, MAX_LABELS
from runtime_agent.routing import Arm, decide_route, extract_features
from runtime_agent.rules import validate_config
from tests.support.configs import build_support_config

ROUTE = {"name": "pro", "match": {"labels": {"plan": "pro"}}, "target": "large"}
ARM = Arm(validate_config(build_support_config(routes=[ROUTE])).rules)


def build_labels(labels, key=None, **options):
    decision = decide_route(ARM, extract_features({"labels": labels, "key": key}))
    return build_bounded_sample(decision, None, None, **options).labels


def test_label_that_no_route_matches_on_is_hashed():
    labels = build_labels({"email": "ann@example.com", "plan": "free"})
    assert labels["plan"] == "free"
    assert labels["email"].startswith(HASH_PREFIX)
    assert "ann" not in labels["email"]


def test_another_process_cannot_compute_the_hash():
    code = f"from {__name__} import build_labels; print(build_labels({{'email': 'ann'}})['email'])"
    other_hash = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    assert other_hash.startswith(HASH_PREFIX)
    assert other_hash != build_labels({"email": "ann"})["email"]


def test_local_sample_keeps_every_value_but_the_key():
    labels = build_labels({"region": "eu", "user": "ann", "plan": "ann"}, key="ann", hash_labels=False)
    assert labels["region"] == "eu"
    assert "ann" not in "".join(labels.values())


def test_label_of_another_route_survives_the_limit():
    labels = build_labels({f"label{index}": "x" for index in range(50)} | {"plan": "free"})
    assert (len(labels), labels["plan"]) == (MAX_LABELS, "free")
