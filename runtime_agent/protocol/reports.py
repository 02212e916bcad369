"""The wire format of agent reports, shared with the control plane."""

from datetime import date
from typing import Annotated

import msgspec

from runtime_agent.protocol.batches import ReportBatch
from runtime_agent.protocol.shadow import ShadowDemand, ShadowGrant
from runtime_agent.protocol.spend import UsageReport, UsageUpdate
from runtime_agent.protocol.stats import NonEmptyName, Timestamp

MAX_REPORT_BYTES = 8 * 1024 * 1024
MAX_REASON_LENGTH = 2000
MAX_NAMES = 400

_Names = Annotated[tuple[NonEmptyName, ...], msgspec.Meta(max_length=MAX_NAMES)]
_Reason = Annotated[str, msgspec.Meta(max_length=MAX_REASON_LENGTH)]
_Sequence = Annotated[int, msgspec.Meta(ge=1, le=2**53)]
_Version = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]


class AgentStatus(msgspec.Struct, frozen=True):
    """The release that an agent serves, and the reason if it differs from the source's release."""

    release: _Sequence
    version: _Version
    canary_version: _Version | None = None
    rejection: _Reason | None = None
    rejected_release: _Sequence | None = None
    source_fault: _Reason | None = None
    providers: _Names | None = None  # bound providers; None for a routing-only agent
    unbound_models: _Names = ()  # skipped because their provider is not bound
    ignored_params: _Names = ()  # "model.param" entries that the provider binding does not allow
    agent_version: NonEmptyName | None = None  # of the package; None from release 0.1.0
    features: _Names = ()  # the names in `features.FEATURE_PATHS` that the agent reads


class NewName(msgspec.Struct, frozen=True, array_like=True):
    """A name that belongs in `field` of the row or breaker change `index`, in the batch numbered `batch`."""

    batch: int
    field: NonEmptyName
    index: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    name: NonEmptyName
    count: Annotated[int, msgspec.Meta(ge=0)] = 0


class AgentReport(msgspec.Struct, frozen=True):
    """A report from one agent process.

    `instance` is unique to the process, and `leaving` marks its final report. The server corrects the
    timestamps in `batches` for clock skew by comparing `sent_at` with its own clock.
    """

    instance: NonEmptyName
    service: NonEmptyName
    host: NonEmptyName
    pid: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    status: AgentStatus
    leaving: bool = False
    sent_at: Timestamp | None = None
    batches: Annotated[tuple[ReportBatch, ...], msgspec.Meta(max_length=2)] = ()
    # Names of the rules that have a daily budget.
    budgets: Annotated[tuple[NonEmptyName, ...], msgspec.Meta(max_length=2002)] = ()
    new_names: list[NewName] = []  # see `report_names`
    usage: UsageReport | None = None  # from a gateway
    shadow: ShadowDemand | None = None  # from an agent that takes part in a shadow run


class FleetSpend(msgspec.Struct, frozen=True, omit_defaults=True):
    """The fleet's spend on one rule in one day. A share is the largest fraction of keys that a canary had."""

    stable: float = 0.0
    canaries: float = 0.0
    canary_version: int = 0  # the most recent canary version with spend
    canary_start: float = 0.0  # the portion of `canaries` spent by earlier canary versions
    canary_share: float = 0.0
    earlier_shares: float = 0.0


class ReportAck(msgspec.Struct, frozen=True):
    """The response to a report. It confirms that the report's batches are stored."""

    day: date | None = None
    spend: dict[str, FleetSpend] = {}  # fleet spend on `day`, for each rule in the report's `budgets`
    release: int | None = None
    slow_ms: float | None = None  # the stable arm's p95 latency, for the canary stage of `release`
    least_interval_s: float = 0.0  # minimum report interval; limits the load from a large fleet
    # The live sequence of each document, by name. None if the server does not deliver over HTTP.
    sequences: dict[str, int] | None = None
    usage: UsageUpdate | None = None  # if the report has `usage`
    shadow: ShadowGrant | None = None  # if the report has `shadow`
