"""Turns advice into a draft of the live version, with its replayed cost. It saves and publishes nothing."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from control_plane.analysis.replay.engine import replay_traffic
from control_plane.common.config_patch import patch_document
from control_plane.common.errors import ConflictError, Message, NotFoundError
from control_plane.common.text_format import format_cost, format_names
from control_plane.common.views import View
from control_plane.insights import remedy_edits
from control_plane.insights.advice import FALLBACK_LIMIT, Advice, compute_advice
from control_plane.insights.comparison import Sentence
from control_plane.insights.periods import TimeWindow
from control_plane.insights.remedy_edits import ConfigData
from control_plane.insights.traffic_metrics import compute_success_rate
from control_plane.releases import release_log
from control_plane.telemetry.rollups import StatsByName
from control_plane.telemetry.traffic import get_recent_traffic
from control_plane.versions import store
from runtime_agent.errors import ConfigError
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.protocol.stats import POLICY_REASONS, CallStats
from runtime_agent.rules import Config, load_config
from runtime_agent.rules.document import parse_document
from runtime_agent.rules.schema import quote_value


class Remedy(View):
    """A change to the live version, and the replayed cost of the recent requests that it affects."""

    description: Sentence
    requests: int | None
    """Null if there is no sample of recent traffic."""
    cost_before: float | None
    cost_after: float | None
    cost_sentence: Sentence


class AdviceWithRemedy(Advice):
    """Advice, and its remedy if a change to the config is one."""

    remedy: Remedy | None


class RemedyDraft(Remedy):
    """The text of the live version `base`, with one remedy applied."""

    base: int
    source: str


class _Change(NamedTuple):
    description: Message
    data: ConfigData


def list_advice_with_remedies(window: TimeWindow) -> list[AdviceWithRemedy]:
    """Return the advice for `window`, each item with its remedy."""
    advice = compute_advice(window)
    live = release_log.get_live_release(window.session, window.namespace)
    if live is None:
        return []
    planner = _RemedyPlanner(window, live)
    return [
        AdviceWithRemedy(
            **dict(item), remedy=(change := planner.plan_change(item)) and planner.price_change(item, change)
        )
        for item in advice
    ]


def build_remedy_draft(window: TimeWindow, advice_id: str) -> RemedyDraft:
    """Return the draft that remedies the advice `advice_id`.

    Raises NotFoundError if there is no such remedy now, and ConflictError if it gives no valid config.
    """
    live = release_log.get_live_release(window.session, window.namespace)
    advice = next((item for item in compute_advice(window) if item.id == advice_id), None)
    planner = _RemedyPlanner(window, live) if live else None
    if not (live and planner and advice and (change := planner.plan_change(advice))):
        message = Message(
            "No advice with the id %(id)s has a remedy in this period. The live version or its traffic may "
            "have changed.",
            id=quote_value(advice_id),
        )
        raise NotFoundError("no_remedy", message)
    try:
        source = patch_document(live.stable.source, parse_document(live.stable.source) | change.data)
        load_config(source)
    except (ConfigError, ValueError) as error:
        message = Message("This change must be made by hand: %(cause)s", cause=error)
        raise ConflictError("remedy_failed", message) from None
    return RemedyDraft(base=live.stable.number, source=source, **dict(planner.price_change(advice, change)))


class _RemedyPlanner:
    """Plans and prices changes to the live version. Its inputs are read once, when they are first needed."""

    def __init__(self, window: TimeWindow, live: release_log.LiveRelease) -> None:
        self._window, self._config = window, store.load_version_config(live.stable)
        self._disabled_models = live.release.disabled_models or []

    def plan_change(self, advice: Advice) -> _Change | None:
        config, rule = self._config, quote_value(advice.rule)
        if advice.kind == "unreachable" or advice.is_dead:
            description = Message("Delete the rule %(rule)s.", rule=rule)
            return _Change(description, remedy_edits.delete_rules(config.data, {advice.rule}))
        if advice.kind == "mergeable":
            others = format_names(advice.other_rules)
            description = Message(
                "Merge %(others)s into %(rule)s. Every request keeps its model.", others=others, rule=rule
            )
            return _Change(description, remedy_edits.merge_rules(config, [advice.rule, *advice.other_rules]))
        if advice.intent is not None:
            name = remedy_edits.choose_rule_name(config, advice.intent)
            description = Message(
                "Add the rule %(rule)s with a copy of the default's settings, then choose its model.",
                rule=quote_value(name),
            )
            if (budget := config.rules.routes[-1].budget) and budget.per_day is not None:
                description = Message(
                    "%(description)s Its daily budget is in addition to the default's.",
                    description=description,
                )
            return _Change(description, remedy_edits.add_rule(config, name, advice.intent))
        return self._plan_move(advice) if advice.kind == "falling_back" else None

    def price_change(self, advice: Advice, change: _Change) -> Remedy:
        requests, before, after = None, None, None
        sentence = Message("There is no recent traffic to replay.")
        if self._samples_by_rule:
            requests, before, after = 0, 0.0, 0.0
            sentence = Message("It affects none of the replayed requests, so the cost stays the same.")
        rules = (advice.rule, *advice.other_rules)
        if samples := [
            sample
            for rule in rules
            for sample in self._samples_by_rule.get(rule, ())
            if advice.intent in (None, sample.intent)
        ]:
            # These requests match one of `rules` or a new rule, so the others need not be compiled.
            other_rules = {route.name for route in self._config.rules.routes} - set(rules)
            live, draft = (_omit_rules(data, other_rules) for data in (self._config.data, change.data))
            if advice.is_dead:
                draft = Config(change.data, "")
            result = replay_traffic(draft, live, samples, is_sample=True)
            assert result.before
            requests, before, after = (
                round(result.requests),
                result.before.total.cost,
                result.after.total.cost,
            )
            sentence = Message(
                "Replayed, its %(count)s recent requests cost %(before)s now and %(after)s after the change.",
                count=f"{requests:,}",
                before=format_cost(before, result.currency),
                after=format_cost(after, result.currency),
            )
        return Remedy(
            description=change.description,
            requests=requests,
            cost_before=before,
            cost_after=after,
            cost_sentence=sentence,
        )

    def _plan_move(self, advice: Advice) -> _Change | None:
        """Replace the first choice with its first healthy fallback. A split is not changed."""
        route = next(route for route in self._config.rules.routes if route.name == advice.rule)
        policy_count = sum(advice.causes.get(reason, 0) for reason in (*POLICY_REASONS, "unsupported"))
        if route.split or (advice.observed - policy_count / advice.out_of) <= FALLBACK_LIMIT:
            return None
        failing_model = max(route.chains, key=self._get_failure_rate)
        # Another rule's traffic can hide a model's failures here, so a replacement need only do better.
        max_failure_rate = max(
            FALLBACK_LIMIT, min(advice.observed, self._get_failure_rate(failing_model)) / 2
        )
        for model in route.chains[failing_model].models[1:]:
            is_candidate = model not in route.chains and model not in self._disabled_models
            if is_candidate and self._get_failure_rate(model) <= max_failure_rate:
                description = Message(
                    "Move the rule %(rule)s from %(old)s to %(new)s, and keep %(old)s as its last fallback.",
                    rule=quote_value(route.name),
                    old=quote_value(failing_model),
                    new=quote_value(model),
                )
                data = remedy_edits.move_rule(self._config, route.name, failing_model, model)
                return _Change(description, data)
        return None

    def _get_failure_rate(self, model: str) -> float:
        success_rate = compute_success_rate(self._stats_by_model.get(model, CallStats()), is_model=True)
        return 0.0 if success_rate is None else 1 - success_rate

    @cached_property
    def _stats_by_model(self) -> StatsByName:
        return self._window.query_totals("model")

    @cached_property
    def _samples_by_rule(self) -> dict[str, list[RequestSample]]:
        traffic, rules = get_recent_traffic(self._window.session, self._window.namespace), self._config.rules
        samples = defaultdict(list)
        for sample in traffic.samples if traffic else ():
            samples[rules.routes[rules.index.find_first_match(sample)].name].append(sample)
        return samples


def _omit_rules(data: ConfigData, names: set[str]) -> Config:
    return Config(remedy_edits.delete_rules({"routes": []} | data, names), "")
