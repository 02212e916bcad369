"""Replay of requests whose gear comes from their text."""

import pytest

from control_plane.analysis.replay.engine import replay_traffic
from runtime_agent.protocol.samples import RequestSample, build_sample
from runtime_agent.routing import Arm
from runtime_agent.rules import validate_config
from tests.runtime_agent.rules.configs import POOL, build_chat_request, route_request
from tests.support.outcomes import build_rows, train_scorer_line


def build_config(**gears):
    return validate_config({"models": POOL, "default": {"gears": {"fast": "mid", "slow": "big"} | gears}})


def record_samples(config, prompts, has_request=True):
    arm, requests = Arm(config.rules), map(build_chat_request, prompts)
    return [
        build_sample(route_request(arm, body), request=body if has_request else None) for body in requests
    ]


def list_gaps(result):
    return [sentence for sentence in result.assumptions if "recorded" in sentence]


def test_draft_that_adds_gears_is_replayed_from_the_recorded_scores():
    live = validate_config({"models": POOL, "default": {"target": "mid"}})
    result = replay_traffic(
        build_config(), live, record_samples(live, ["Hello", "Derive Bayes' rule.", "Thanks", ""])
    )
    assert (result.moved_share, list_gaps(result)) == (0.25, [])


def test_logged_scores_of_a_trained_scorer_replay_its_decisions():
    config, prompts = build_config(scorer=train_scorer_line()), [row["prompt"] for row in build_rows(50, 1)]
    result = replay_traffic(config, None, record_samples(config, prompts, has_request=False))
    gears = [route_request(Arm(config.rules), build_chat_request(prompt)).gear for prompt in prompts]
    assert (result.after.models["big"].requests, list_gaps(result)) == (gears.count("slow"), [])


def test_new_trained_scorer_is_estimated_from_its_threshold_and_replay_says_so():
    draft = build_config(scorer=train_scorer_line(), high=0.7, low=0.6999)
    traffic = [RequestSample(key=str(index), text_scores={"shipped": 0.1}) for index in range(1000)]
    result = replay_traffic(draft, build_config(), traffic)
    assert result.moved_share == pytest.approx(0.3, abs=0.04)
    [gap] = list_gaps(result)
    assert gap.startswith("100.0% of requests have no recorded score from the route's trained scorer")


def test_replay_names_requests_with_no_recorded_score_or_cue_words():
    traffic = [RequestSample(), *record_samples(build_config(), ["Hello"] * 3, has_request=False)]
    no_score, no_cues = list_gaps(replay_traffic(build_config(weights={"tools": 1}), build_config(), traffic))
    assert no_score.startswith("25.0% of requests have no recorded score of their text")
    assert no_cues.startswith("75.0% of requests were scored by their text")
