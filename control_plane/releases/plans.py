"""Planners, which compute each action's release inside the transaction that appends it."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy.orm import Session

from control_plane.analysis.stats.shadow_forecast import describe_shadow
from control_plane.common.errors import ConflictError, InvalidInputError, Message
from control_plane.common.publish_origin import PublishOrigin
from control_plane.namespaces import Namespace
from control_plane.releases import checks, release_log, rollbacks
from control_plane.releases.fleet_facts import BoundProvidersQuery
from control_plane.releases.foreign_release import ForeignRelease
from control_plane.releases.guard_settings import GuardSettings
from control_plane.releases.release_log import CanaryArm, LiveRelease, ReleaseView
from control_plane.releases.shadow_settings import ShadowSettings
from control_plane.releases.tables import GuardRecord, ReleaseAction
from control_plane.versions import store
from control_plane.versions.draft import Draft
from control_plane.versions.tables import Version, VersionStanding


class ReleasePlan(NamedTuple):
    """The release to append. If `action` is None, the live release is unchanged."""

    message: Message
    action: ReleaseAction | None = None
    stable: Version | None = None
    canary: CanaryArm | None = None
    warnings: tuple[str, ...] = ()
    proposal: int | None = None
    disabled_models: frozenset[str] | None = None  # None keeps those of the live release
    model: str | None = None  # the model that `action` disables or enables


type ReleasePlanner = Callable[[Session, Namespace], ReleasePlan]

_ACTION_NAMES = {
    ReleaseAction.PUBLISH: Message("a publish"),
    ReleaseAction.CANARY: Message("a canary"),
    ReleaseAction.SHADOW: Message("a shadow run"),
    ReleaseAction.SHADOW_CHANGE: Message("a change to a shadow run"),
    ReleaseAction.RAMP: Message("a change of share"),
    ReleaseAction.PROMOTE: Message("a promotion"),
    ReleaseAction.ROLLBACK: Message("a rollback"),
    ReleaseAction.ADOPT: Message("an adoption from etcd"),
    ReleaseAction.REPLACE: Message("a replacement in etcd"),
    ReleaseAction.DISABLE: Message("the disabling of a model"),
    ReleaseAction.ENABLE: Message("the enabling of a model"),
}


class ReviewedState(NamedTuple):
    """What a review displayed: whether the namespace was protected, and the version of its canary."""

    is_protected: bool
    canary: int | None

    def check_current(self, namespace: Namespace, live: LiveRelease | None) -> None:
        """Raise ConflictError if the review's buttons would now do something other than they said."""
        if self.is_protected and not namespace.protected:
            message = Message(
                "Nothing was proposed or published: this namespace no longer requires approval, so the "
                "change would go live at once. Review it again."
            )
        elif namespace.protected and not self.is_protected:
            message = Message("Nothing was published: this namespace now requires approval. Review it again.")
        elif live and live.canary and live.canary.version.number != self.canary:
            message = Message(
                "Nothing was published: %(author)s has started a trial of version %(number)d since this "
                "review. Review it again.",
                author=live.canary.version.author,
                number=live.canary.version.number,
            )
        else:
            return
        raise ConflictError("stale_review", message)


@dataclass(frozen=True)
class Publication:
    """A request to publish a draft.

    With neither `base` nor `force`, it can replace only the version that it was exported from, or one that
    was published from the same working copy. `reapply`, which `force` implies, allows changes that were
    rolled back. `end_canary` replaces a running canary. `origin` is set if the author is a shared token.
    `shadow` excludes `canary_percent`. `warnings` are added to the outcome. `comments` publishes a draft that
    differs from the live version only in comments or layout. `reviewed` is what the author's review showed.
    """

    draft: Draft
    author: str
    reason: str
    base: int | None = None
    force: bool = False
    canary_percent: float | None = None
    guard: GuardSettings = field(default_factory=GuardSettings)
    reapply: bool = False
    end_canary: bool = False
    origin: PublishOrigin | None = None
    shadow: ShadowSettings | None = None
    warnings: tuple[str, ...] = ()
    comments: bool = False
    reviewed: ReviewedState | None = None

    def check_preconditions(
        self, session: Session, namespace: str, live: LiveRelease | None
    ) -> ReleasePlan | None:
        """Raise if the publish is not allowed. Return a no-op plan if the config is already live."""
        checks.validate_reason(self.reason, required=True)
        if self.canary_percent is not None:
            checks.validate_canary_percent(self.canary_percent)
        elif self.shadow is None and self.guard != GuardSettings():
            raise InvalidInputError(
                "not_a_canary", Message("The guard's settings need a canary. Give its share too.")
            )
        if not self.end_canary:
            checks.check_no_canary(live)
        if self.base is not None:
            checks.check_base(session, namespace, live, self.base)
        if live and live.stable.hash == self.draft.config.hash:
            checks.check_no_canary(live)  # ending the canary and nothing else is a rollback
            if not self.comments or self.draft.has_same_text(live.stable.source):
                number = live.stable.number
                return ReleasePlan(
                    Message("Nothing to publish: version %(number)d has this config.", number=number)
                )
            if self.canary_percent:
                raise InvalidInputError(
                    "nothing_to_compare",
                    Message("Only comments or layout differ, so a canary has nothing to compare."),
                )
        if not (self.reapply or self.force):
            rollbacks.check_not_reverted(session, live, self.draft.config)
        if live and self.base is None and not self.force:
            checks.check_implicit_base(session, live, self.draft.source, self.author, self.origin)
        if (self.canary_percent or self.shadow) and live is None:
            raise ConflictError(
                "no_stable", Message("A canary needs a stable version. Publish one to everyone.")
            )
        return None

    def plan_release(
        self, session: Session, namespace: Namespace, live: LiveRelease | None, approved_by: str | None = None
    ) -> ReleasePlan:
        """Check the preconditions, store the new version, and return the plan that releases it."""
        if noop_plan := self.check_preconditions(session, namespace.name, live):
            return noop_plan
        warnings = (
            *checks.iter_publish_warnings(
                session, self.draft.config, live, may_reapply=self.reapply or self.force
            ),
            *self.warnings,
        )
        is_trial = bool(self.canary_percent or self.shadow)
        version = store.add_version(
            session,
            namespace,
            self.draft.config,
            source=self.draft.source,
            base=live.stable if live else None,
            standing=VersionStanding.CANARY if is_trial else VersionStanding.STABLE,
            author=self.author,
            reason=checks.validate_reason(self.reason),
            approved_by=approved_by,
            origin=self.origin.to_header() if self.origin else None,
        )
        if not (is_trial and live):
            return ReleasePlan(_describe_stable(version), ReleaseAction.PUBLISH, version, None, warnings)
        session.add(
            GuardRecord(namespace=namespace.name, version=version.number, settings=self.guard.model_dump())
        )
        percent = checks.validate_canary_percent(self.canary_percent) if self.canary_percent else 0.0
        canary = CanaryArm(version, percent, secrets.token_hex(8), self.shadow)
        action = ReleaseAction.SHADOW if self.shadow else ReleaseAction.CANARY
        return ReleasePlan(_describe_canary(canary), action, live.stable, canary, warnings)


def plan_ramp(percent: float, expect: int) -> ReleasePlanner:
    """Return a planner that sets the canary's percentage, if the live sequence is `expect`.

    A shadow becomes a canary.
    """

    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        stable, current_canary = _require_canary(_require_expected_release(session, namespace, expect))
        canary = current_canary._replace(percent=checks.validate_canary_percent(percent), shadow=None)
        return ReleasePlan(
            _describe_canary(canary), None if canary == current_canary else ReleaseAction.RAMP, stable, canary
        )

    return build_plan


def plan_shadow_change(percent: float | None, cap: float | None, expect: int) -> ReleasePlanner:
    """Return a planner that sets the shadow's share or raises its cap, if the live sequence is `expect`."""

    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        live = _require_expected_release(session, namespace, expect)
        if not (live.canary and (current := live.shadow)):
            raise ConflictError("no_shadow", Message("No shadow is running."))
        shadow = ShadowSettings(
            percent=percent or current.percent, judge=current.judge, cap=cap or current.cap
        )
        if shadow.cap < current.cap:
            message = Message(
                "The cap must be at least %(current)g, which agents may already hold, got %(cap)g. To stop "
                "spending, roll back.",
                current=current.cap,
                cap=shadow.cap,
            )
            raise InvalidInputError("invalid_cap", message)
        currency = store.load_version_config(live.canary.version).rules.currency
        return ReleasePlan(
            describe_shadow(shadow.percent, shadow.judge, shadow.cap, currency),
            None if shadow == current else ReleaseAction.SHADOW_CHANGE,
            live.stable,
            live.canary._replace(shadow=shadow),
        )

    return build_plan


def plan_promotion(expect: int) -> ReleasePlanner:
    """Return a planner that makes the canary the stable version, if the live sequence is `expect`."""

    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        _, canary = _require_canary(_require_expected_release(session, namespace, expect))
        return ReleasePlan(_describe_stable(canary.version), ReleaseAction.PROMOTE, canary.version)

    return build_plan


def plan_rollback(
    expect: int, to: int | None = None, get_bound_providers: BoundProvidersQuery | None = None
) -> ReleasePlanner:
    """Return a planner that rolls back, if the live sequence is `expect`.

    It returns to the stable version `to` if given. Otherwise it ends the canary if there is one, or else pops
    the stack of stable versions, unless a recent rollback has done either.
    """

    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        live = _require_expected_release(session, namespace, expect)
        if to is None:
            target = rollbacks.find_previous_version(session, live, get_bound_providers)
            rollbacks.check_not_duplicate(session, live, target)
        else:
            target = rollbacks.get_explicit_target(session, live, to)
        if target is None:
            raise ConflictError(
                "no_earlier_version", Message("There is no earlier stable version to roll back to.")
            )
        if target is live.stable and live.canary is None:
            return ReleasePlan(_describe_stable(target))
        warnings = list_rollback_warnings(session, live, target, get_bound_providers)
        message = Message("Rolled back. Version %(number)d takes all traffic.", number=target.number)
        if ended_shadow := release_log.find_ended_shadow(live.release, target):
            message = Message(
                "Ended the shadow run of version %(shadow)d. Version %(number)d still takes all traffic.",
                shadow=ended_shadow,
                number=target.number,
            )
        return ReleasePlan(message, ReleaseAction.ROLLBACK, target, None, tuple(warnings))

    return build_plan


def list_rollback_warnings(
    session: Session, live: LiveRelease, target: Version, get_bound_providers: BoundProvidersQuery | None
) -> list[Message]:
    """Return the warnings about the unbound providers and the disabled models that `target` uses."""
    warnings = list(rollbacks.iter_binding_warnings(session, live, target, get_bound_providers))
    if live.disabled_models:
        warnings += checks.iter_blocked_route_warnings(
            Message("Version %(number)d", number=target.number),
            store.load_version_config(target).rules.list_blocked_routes(live.disabled_models),
        )
    return warnings


def plan_conflict_resolution(expect: int, author: str, *, adopt: bool) -> ReleasePlanner:
    """Return a planner that adopts etcd's foreign release, or replaces it with the database's."""

    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        live, foreign = release_log.get_live_release(session, namespace.name), ForeignRelease(namespace)
        if foreign.release.sequence != expect:
            raise ConflictError(
                "stale_release", Message("etcd holds another release now. Nothing was changed.")
            )
        foreign.clear_conflict()
        if adopt:
            return ReleasePlan(
                Message("Adopted the release from etcd."),
                ReleaseAction.ADOPT,
                *foreign.adopt_arms(session, live, author),
                disabled_models=foreign.release.stable.disabled_models,
            )
        if live is None:
            raise ConflictError(
                "no_stable", Message("The database has no release to replace it with. Adopt it.")
            )
        return ReleasePlan(
            Message("Replaced the release in etcd."),
            ReleaseAction.REPLACE,
            live.stable,
            live.canary,
            disabled_models=live.disabled_models | foreign.release.stable.disabled_models,
        )

    return build_plan


def _require_expected_release(session: Session, namespace: Namespace, expect: int) -> LiveRelease:
    live = release_log.require_live_release(session, namespace.name)
    if live.release.sequence != expect:
        raise ConflictError(
            "stale_release",
            Message(
                "Nothing was changed: the release you saw is no longer live. "
                "The latest is %(action)s by %(author)s.",
                action=Message("the end of a shadow run")
                if live.release.ended_shadow
                else _ACTION_NAMES[ReleaseAction(live.release.action)],
                author=live.release.author,
            ),
            release=ReleaseView.model_validate(live.release),
        )
    return live


def _require_canary(live: LiveRelease) -> tuple[Version, CanaryArm]:
    if live.canary is None:
        raise ConflictError("no_canary", Message("No canary is running."))
    return live.stable, live.canary


def _describe_canary(canary: CanaryArm) -> Message:
    if canary.shadow:
        return Message(
            "Version %(number)d runs as a shadow, and serves nobody.", number=canary.version.number
        )
    return Message(
        "Version %(number)d is a canary for %(percent)g%% of users.",
        number=canary.version.number,
        percent=canary.percent,
    )


def _describe_stable(version: Version) -> Message:
    return Message("Version %(number)d takes all traffic.", number=version.number)
