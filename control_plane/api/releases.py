"""Publishing, canaries and rollbacks."""

import json
from typing import Annotated, Any, Literal

from flask import request
from pydantic import Field, Json

from control_plane import namespaces
from control_plane.access.permissions import Permission
from control_plane.analysis.stats.forecast import DEFAULT_PERCENT
from control_plane.analysis.stats.metrics import Tolerances
from control_plane.api.blueprint import PageQuery, PositiveInt32, RequestBody, SequenceNumber, api
from control_plane.common.publish_origin import ORIGIN_HEADER, PublishOrigin
from control_plane.common.views import View
from control_plane.drafts.review import DraftReview, DraftWhatIf, compare_draft_models, review_draft
from control_plane.drafts.shadow_plan import add_shadow_stage
from control_plane.guard import rollouts
from control_plane.guard.confirmation import require_confirmation
from control_plane.guard.rollouts import Rollout
from control_plane.releases import plans, release_log
from control_plane.releases.actions import ReleaseOutcome
from control_plane.releases.guard_settings import GuardSettings
from control_plane.releases.plans import Publication
from control_plane.releases.release_log import ReleaseView
from control_plane.releases.shadow_settings import ShadowCap, ShadowOptions, ShadowPercent
from control_plane.releases.status import NamespaceStatus
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.versions import store
from control_plane.versions.draft import Draft
from runtime_agent.rules.normalization import normalize_data

# The token in admin.env, which everyone who can read that file shares.
_SHARED_TOKEN_ACTOR = "token:admin"


class ConfigBody(RequestBody):
    """A request that contains a config."""

    config: str | dict[str, Any]
    """YAML or JSON text, which is stored with its comments, or the config as an object."""

    def to_draft(self) -> Draft:
        """Parse and validate `config`. Raises ConfigError if it is invalid."""
        if isinstance(self.config, str):
            return Draft.from_source(self.config)
        return Draft.from_source(json.dumps(normalize_data(self.config), indent=2, ensure_ascii=False) + "\n")


class PublishBody(ConfigBody):
    """A request to publish a config."""

    reason: str
    base: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """The stable version that the edit started from, or 0 for none."""
    force: bool = False
    """With no `base`, replace the live version even if someone else published it. Implies `reapply`."""
    reapply: bool = False
    """Publish even if the config brings back a change that was rolled back."""
    end_canary: bool = False
    """End a running canary in the same release."""
    comments: bool = False
    """Publish even if only comments or layout differ from the live version."""
    canary_percent: float | None = None
    """Publish as a canary for this share of keys."""
    shadow: ShadowOptions | None = None
    """Publish as a shadow, which serves nobody. `guard.stages` follow if it passes."""
    guard: GuardSettings = GuardSettings()


class ReleaseBody(RequestBody):
    """A request to change the live release."""

    expect: SequenceNumber
    """The expected sequence of the live release. If it differs, the request is rejected."""
    reason: str = ""


class PromoteBody(ReleaseBody):
    """A request to give the canary more traffic."""

    force: bool = False
    """Proceed even if the canary was judged worse."""


class ReviewQuery(View):
    """The canary that a review forecasts."""

    canary_percent: Annotated[float, Field(ge=0.01, le=99.99)] = DEFAULT_PERCENT
    tolerances: Json[Tolerances] | None = None
    """The guard's tolerances, as a JSON object."""
    shadow: Json[ShadowOptions] | None = None
    """The settings of the shadow run, as a JSON object."""


class ShadowBody(ReleaseBody):
    """A request to change the running shadow. Null keeps a setting."""

    percent: ShadowPercent | None = None
    cap: ShadowCap | None = None
    """The spending cap, which cannot be lowered."""


class RampBody(PromoteBody):
    """A request to change the canary percentage."""

    percent: float


class RollbackBody(ReleaseBody):
    """A request to roll back."""

    to: PositiveInt32 | None = None
    """An earlier stable version. By default, end the canary, or else restore the previous version.

    Required for an hour after a rollback, so that two requests for one incident go back only once.
    """


class ConflictBody(ReleaseBody):
    """A request to resolve a conflict between etcd and the database."""

    choice: Literal["adopt", "replace"]


class ReleasePageQuery(PageQuery):
    """Pagination by release sequence."""

    before: SequenceNumber | None = None


class ReleaseList(View):
    """A page of releases."""

    releases: list[ReleaseView]


@api.get("/namespaces/<namespace>")
@require_access(Permission.VIEW)
@api.output(NamespaceStatus)
def get_status(namespace: str) -> NamespaceStatus:
    """Get the live release and its delivery status"""
    return get_control_plane().get_status(namespace)


@api.get("/namespaces/<namespace>/releases")
@require_access(Permission.VIEW)
@api.input(ReleasePageQuery, location="query", arg_name="page")
@api.output(ReleaseList)
def list_releases(namespace: str, page: ReleasePageQuery) -> ReleaseList:
    """List releases, newest first"""
    with get_control_plane().database.begin_read() as session:
        namespaces.get_namespace(session, namespace)
        return ReleaseList(releases=release_log.list_releases(session, namespace, page.before, page.limit))


@api.post("/namespaces/<namespace>/review")
@require_access(Permission.VIEW)
@api.input(ConfigBody, arg_name="body")
@api.input(ReviewQuery, location="query", arg_name="query")
@api.output(DraftReview)
def review_config(namespace: str, body: ConfigBody, query: ReviewQuery) -> DraftReview:
    """Validate a config and see what it would change"""
    draft = body.to_draft()
    with get_control_plane().database.begin_read() as session:
        return review_draft(session, namespace, draft, query.canary_percent, query.tolerances, query.shadow)


@api.post("/namespaces/<namespace>/what-if")
@require_access(Permission.VIEW)
@api.input(ConfigBody, arg_name="body")
@api.output(DraftWhatIf)
def compare_models(namespace: str, body: ConfigBody) -> DraftWhatIf:
    """Estimate each rule's cost on a config's other models"""
    draft = body.to_draft()
    with get_control_plane().database.begin_read() as session:
        return compare_draft_models(session, namespace, draft)


@api.post("/namespaces/<namespace>/publish")
@require_access(Permission.PUBLISH)
@api.input(PublishBody, arg_name="body")
@api.output(ReleaseOutcome)
def publish_config(namespace: str, body: PublishBody) -> ReleaseOutcome:
    """Publish a version, to all traffic, as a canary or as a shadow"""
    actor = get_actor()
    origin = PublishOrigin.from_header(request.headers.get(ORIGIN_HEADER))
    publication = Publication(
        body.to_draft(),
        actor.name,
        **{name: value for name, value in body if name not in ("config", "shadow")},
        origin=origin if actor.name == _SHARED_TOKEN_ACTOR else None,
    )
    if body.shadow:
        with get_control_plane().database.begin_read() as session:
            publication = add_shadow_stage(session, namespace, publication, body.shadow)
    return get_control_plane().releases.publish_config(namespace, publication, actor.person)


@api.post("/namespaces/<namespace>/canary")
@require_access(Permission.PUBLISH)
@api.input(RampBody, arg_name="body")
@api.output(ReleaseOutcome)
def ramp_canary(namespace: str, body: RampBody) -> ReleaseOutcome:
    """Change the canary percentage, or make the shadow a canary"""
    planner = require_confirmation(plans.plan_ramp(body.percent, body.expect), is_confirmed=body.force)
    return get_control_plane().releases.apply_plan(namespace, planner, get_actor().name, body.reason)


@api.post("/namespaces/<namespace>/shadow")
@require_access(Permission.PUBLISH)
@api.input(ShadowBody, arg_name="body")
@api.output(ReleaseOutcome)
def change_shadow(namespace: str, body: ShadowBody) -> ReleaseOutcome:
    """Change the shadow's share, or raise its spending cap"""
    planner = plans.plan_shadow_change(body.percent, body.cap, body.expect)
    return get_control_plane().releases.apply_plan(namespace, planner, get_actor().name, body.reason)


@api.post("/namespaces/<namespace>/promote")
@require_access(Permission.PUBLISH)
@api.input(PromoteBody, arg_name="body")
@api.output(ReleaseOutcome)
def promote_canary(namespace: str, body: PromoteBody) -> ReleaseOutcome:
    """Make the canary the stable version"""
    planner = require_confirmation(plans.plan_promotion(body.expect), is_confirmed=body.force)
    return get_control_plane().releases.apply_plan(namespace, planner, get_actor().name, body.reason)


@api.post("/namespaces/<namespace>/rollback")
@require_access(Permission.ROLL_BACK)
@api.input(RollbackBody, arg_name="body")
@api.output(ReleaseOutcome)
def roll_back_release(namespace: str, body: RollbackBody) -> ReleaseOutcome:
    """End the canary, or return to an earlier stable version"""
    return get_control_plane().releases.roll_back(
        namespace, body.expect, body.to, get_actor().name, body.reason
    )


@api.post("/namespaces/<namespace>/conflict")
@require_access(Permission.MANAGE)
@api.input(ConflictBody, arg_name="body")
@api.output(ReleaseOutcome)
def resolve_conflict(namespace: str, body: ConflictBody) -> ReleaseOutcome:
    """Adopt or replace a release that etcd holds and the database lacks

    `expect` is the sequence of that release, from `foreign` in the status.
    """
    planner = plans.plan_conflict_resolution(body.expect, get_actor().name, adopt=body.choice == "adopt")
    return get_control_plane().releases.apply_plan(
        namespace, planner, get_actor().name, body.reason, allow_conflict=True
    )


@api.get("/namespaces/<namespace>/rollout")
@require_access(Permission.VIEW)
@api.output(Rollout)
def get_latest_rollout(namespace: str) -> Rollout:
    """Get the progress or outcome of the latest canary"""
    with get_control_plane().database.begin_read() as session:
        return rollouts.get_rollout(session, namespace)


@api.get("/namespaces/<namespace>/rollouts/<int:number>")
@require_access(Permission.VIEW)
@api.output(Rollout)
def get_rollout(namespace: str, number: int) -> Rollout:
    """Get the progress or outcome of a version's canary"""
    with get_control_plane().database.begin_read() as session:
        return rollouts.get_rollout(session, namespace, store.get_version(session, namespace, number).number)
