import base64
import json

import pytest

from runtime_agent import RequestRefused
from runtime_agent.protocol.reply_ids import MAX_ID_LENGTH, decode_reply_id, encode_reply_id
from runtime_agent.routing import Arm, ArmRole, decide_route, extract_features
from runtime_agent.routing.buckets import compute_bucket
from runtime_agent.rules import load_config


def make_decision(name="slow", **features):
    config = {
        "models": {"fast": {"provider": "p"}, name: {"provider": "p"}},
        "routes": [{"name": name, "match": {"tools_count_gte": 0}, "gears": {"fast": "fast", "slow": name}}],
        "default": {"target": "fast"},
    }
    rules = load_config(json.dumps(config, ensure_ascii=False).encode()).rules
    return decide_route(
        Arm(rules, 7, "", 1_800_000_000_000, ArmRole.CANARY), extract_features({"tools_count": 4, **features})
    )


def test_id_encodes_attribution_without_key():
    decision = make_decision(intent="分析", key="user-secret", complexity=1, reasoning=0.5)
    reply_id = encode_reply_id(decision, "fast")
    attribution = decode_reply_id(reply_id)
    assert (attribution.release, attribution.version, attribution.canary) == (1_800_000_000_000, 7, True)
    assert (attribution.rule, attribution.intent, attribution.model, attribution.gear) == (
        "slow",
        "分析",
        "fast",
        "slow",
    )
    assert (attribution.score, attribution.signals) == (0.7, decision.signals)
    assert attribution.shard == compute_bucket("shard", "user-secret") % 64
    assert b"user-secret" not in base64.urlsafe_b64decode(reply_id[4:] + "==")
    assert reply_id != encode_reply_id(decision, "fast")


def test_id_with_maximum_length_names_is_within_limit():
    name = "😀" * 128
    reply_id = encode_reply_id(make_decision(name, intent="😀" * 5000, key="k"), name)
    assert len(reply_id) <= MAX_ID_LENGTH
    assert decode_reply_id(reply_id).intent == name


@pytest.mark.parametrize("text", ["", "chatcmpl-1", "gp1_", "gp1_AAAA", "gp1_é", "gp1_" + "A" * 5000, None])
def test_malformed_id_is_rejected(text):
    with pytest.raises(RequestRefused, match="not the id"):
        decode_reply_id(text)
