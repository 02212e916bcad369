"""The Gearplane agent: routes each LLM request by rules that change while the service runs."""

from runtime_agent.calls.errors import CallFailed, ProviderRefused, StreamBroken, Unavailable
from runtime_agent.calls.reply import Reply
from runtime_agent.errors import ConfigError, GearplaneError, RequestRefused, StartupError
from runtime_agent.protocol.records import BreakerChange, CallRecord
from runtime_agent.protocol.reports import AgentStatus
from runtime_agent.routing import Decision, Explanation
from runtime_agent.telemetry.decision_log import DecisionLog
lazy from runtime_agent.agent import Agent  # most commands use a module of this package, and no agent

__all__ = [
    "Agent",
    "AgentStatus",
    "BreakerChange",
    "CallFailed",
    "CallRecord",
    "ConfigError",
    "Decision",
    "DecisionLog",
    "Explanation",
    "GearplaneError",
    "ProviderRefused",
    "Reply",
    "RequestRefused",
    "StartupError",
    "StreamBroken",
    "Unavailable",
]
