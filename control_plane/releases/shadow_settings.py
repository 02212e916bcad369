"""The settings of a shadow run, in which a version is compared with stable and serves nobody."""

from typing import Annotated

from pydantic import ConfigDict, Field

from control_plane.common.views import View

ShadowPercent = Annotated[float, Field(ge=0.01, le=100)]
ShadowCap = Annotated[float, Field(gt=0, le=1e9)]


class ShadowSettings(View):
    """The settings of a shadow run."""

    percent: ShadowPercent
    """The share that is compared, of the requests that the version gives to another model."""
    judge: str
    """A model of stable's pool, or else of the version's."""
    cap: ShadowCap
    """The most that the whole fleet spends on the run, in the config's currency."""


class ShadowOptions(View):
    """The requested settings of a shadow run. Those that are null are chosen from recent traffic."""

    model_config = ConfigDict(extra="forbid")

    percent: ShadowPercent | None = None
    judge: str | None = None
    """By default, stable's strongest model at a provider that the changed rules use."""
    cap: ShadowCap | None = None
