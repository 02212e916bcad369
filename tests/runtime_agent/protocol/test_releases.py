import json
import subprocess
import sys
import time

import pytest

from runtime_agent import ConfigError
from runtime_agent.protocol.release import parse_release
from runtime_agent.routing.buckets import compute_bucket
from tests.runtime_agent.rules.configs import POOL, route_request
from tests.support.releases import build_arm, build_canary, build_config, encode_release

KEYS = [f"user-{number}" for number in range(100_000)]
DAY_MS = 86_400_000


def parse_default_release(value, known_arms=()):
    return parse_release(value, "default", known_arms)


def get_canary_keys(percent, **fields):
    live = parse_default_release(encode_release(1, canary=build_canary(2, percent, **fields)))
    return [key for key in KEYS if live.select_arm(key).canary]


@pytest.mark.parametrize(
    ("salt", "key", "expected"),
    [
        ("pepper", "user-7", 5952),
        ("pepper", "42", 4209),
        ("pepper", "用户", 6408),
        ("a1B2", "user-7", 6634),
        ("split/summaries", "user-7", 9415),
    ],
)
def test_buckets_match_test_vectors(salt, key, expected):
    assert compute_bucket(salt, key) == expected


def test_canary_receives_its_share_and_ramp_only_adds_keys():
    initial_keys, ramped_keys = get_canary_keys(5), get_canary_keys(25)
    assert len(initial_keys) == pytest.approx(5000, abs=300)
    assert len(ramped_keys) == pytest.approx(25_000, abs=500)
    assert set(initial_keys) <= set(ramped_keys)
    assert len(set(initial_keys) & set(get_canary_keys(5, salt="another"))) == pytest.approx(250, abs=75)


def test_canary_keys_are_identical_across_processes():
    program = (
        "import sys; from runtime_agent.protocol.release import parse_release;"
        "live = parse_release(sys.stdin.buffer.read(), 'default');"
        "print(*(key for key in map('user-{}'.format, range(100_000)) if live.select_arm(key).canary))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=encode_release(1, canary=build_canary(2, 5))
    )
    assert output.decode().split() == get_canary_keys(5)


def test_canary_percent_has_resolution_of_one_hundredth():
    for buckets in (1, 29, 57, 9999):
        assert (
            parse_default_release(encode_release(1, canary=build_canary(2, buckets / 100))).canary_buckets
            == buckets
        )


def test_requests_without_key_are_assigned_randomly():
    live = parse_default_release(encode_release(1, canary=build_canary(2, 20)))
    assert sum(live.select_arm(None).canary for _ in range(10_000)) == pytest.approx(2000, abs=300)


def test_split_is_independent_of_canary_assignment():
    data = {"models": POOL, "routes": [{"name": "pepper", "split": {"big": 1, "mid": 1}}]}
    live = parse_default_release(encode_release(1, canary=build_canary(2, 50, data, salt="pepper")))
    models = [
        route_request(live.canary, key=key).model for key in KEYS[:10_000] if live.select_arm(key).canary
    ]
    assert models.count("big") / len(models) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        (b"", "not a JSON object"),
        (b"[]", "not a JSON object"),
        (b'{"format": "\xff"}', "not a JSON object"),
        (b'{"a":' * 100_000, "not a JSON object"),
        (b" " * 1_200_000, "larger than"),
        (encode_release(1, format=2), "has format 2"),
        (encode_release(1, namespace="other"), 'belongs to the namespace "other"'),
        (encode_release(1, sequence=2**43 + 1), "sequence: must be at most"),
        (encode_release(1).replace(b'"sequence"', b'"sequense"'), '"sequence" is required'),
        (encode_release(1).replace(b'"version"', b'"Version"'), '"version" is required'),
        (encode_release(1).replace(b"cloud", b"other"), "stable.hash: does not match"),
        (encode_release(1, build_config(1) | {"default": {"target": "x"}}), "stable.config.default.target"),
        (encode_release(1, {}), '"models" is required'),
    ],
    ids=range(13),
)
@pytest.mark.parametrize("has_known_arms", [False, True])
def test_invalid_release_is_rejected_with_cause(value, expected_message, has_known_arms):
    with pytest.raises(ConfigError, match=expected_message):
        parse_default_release(value, parse_default_release(encode_release(1)).arms if has_known_arms else ())


@pytest.mark.parametrize(
    "invalid_canary",
    [
        "text",
        build_arm(2),
        build_canary(2, 0),
        build_canary(2, 5, salt="a:b"),
        build_canary(2, 5, {"models": {}}),
        build_canary(2, 5) | {"hash": build_arm(1)["hash"]},
        build_canary(2, 5) | {"percent": json.loads("[" * 400 + "]" * 400)},
        {"salts" if name == "salt" else name: value for name, value in build_canary(2, 5).items()},
    ],
    ids=range(8),
)
def test_stable_serves_all_traffic_when_canary_is_invalid(invalid_canary):
    live = parse_default_release(encode_release(1, canary=invalid_canary))
    assert live.canary_error.startswith("canary")
    assert (live.arms, live.stable.version, live.stable.share) == ((live.stable,), 1, 1)


def test_unknown_fields_and_clock_skew_are_accepted():
    future_sequence = int(time.time() * 1000) + 30 * DAY_MS
    assert (
        parse_default_release(encode_release(1, sequence=future_sequence, added_later=True)).sequence
        == future_sequence
    )


def test_promoted_config_is_not_recompiled():
    canary_release = parse_default_release(encode_release(1, canary=build_canary(2, 5)))
    promoted = parse_default_release(encode_release(2), canary_release.arms).stable
    assert promoted.rules is canary_release.canary.rules
    assert (promoted.canary, promoted.share, canary_release.canary.share) == (False, 1, 0.05)


def test_integral_float_has_same_content_hash_as_integer():
    value = encode_release(1).replace(b'"priority":1', b'"priority":1.0')
    assert parse_default_release(value, parse_default_release(value).arms).stable.hash == build_arm(1)["hash"]
