"""The guard settings that a canary is published with."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator
from sqlalchemy.orm import Session

from control_plane.analysis.stats.metrics import Tolerances
from control_plane.analysis.stats.stages import DEFAULT_MIN_DURATION_S
from control_plane.common.views import View
from control_plane.releases.tables import GuardRecord


class CanaryStage(View):
    """One stage of a rollout."""

    model_config = ConfigDict(extra="forbid")

    percent: Annotated[float, Field(ge=0.01, le=100)]
    """The canary's share of users. 100 means promotion."""
    least_s: Annotated[float, Field(ge=0, le=30 * 86400)] = DEFAULT_MIN_DURATION_S
    """The minimum duration of this stage, in seconds."""


class GuardSettings(View):
    """The tolerances and stages that the guard applies to a canary."""

    model_config = ConfigDict(extra="forbid")

    enabled: bool = True
    """Whether the guard acts on its verdict. The verdict is computed either way."""
    tolerances: Tolerances = Tolerances()
    stages: list[CanaryStage] = Field(default_factory=list, max_length=20)
    """The guard advances to the next stage on a safe verdict. If empty, promotion is manual."""

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if self.stages and not self.enabled:
            raise ValueError("stages must be empty when the guard is disabled (enabled is false)")
        percents = [stage.percent for stage in self.stages]
        if any(earlier >= later for earlier, later in pairwise(percents)):
            raise ValueError(f"stage percents must be strictly increasing, got {percents}")
        if any(round(percent, 2) != percent for percent in percents):
            raise ValueError(f"stage percents must be multiples of 0.01, got {percents}")
        return self

    def get_next_stage(self, percent: float) -> CanaryStage | None:
        """Return the first stage above `percent`, or None."""
        return next((stage for stage in self.stages if stage.percent > percent), None)

    def get_min_duration_s(self, percent: float) -> float:
        """Return the minimum duration of the highest stage at or below `percent`, or the default."""
        reached = [stage for stage in self.stages if stage.percent <= percent]
        return reached[-1].least_s if reached else DEFAULT_MIN_DURATION_S


def get_guard_settings(session: Session, namespace: str, version: int) -> GuardSettings:
    """Return the settings of `version`. One that was adopted from etcd has the default settings."""
    guard_record = session.get(GuardRecord, (namespace, version))
    return GuardSettings.model_validate(guard_record.settings if guard_record else {})
