"""Test doubles for services that use Gearplane. See docs/testing.md for examples."""

from runtime_agent.testing.behaviours import Drop, Fail, Hang, Raw, Say
from runtime_agent.testing.clock import Clock
from runtime_agent.testing.http_server import ReceivedRequest
from runtime_agent.testing.provider import FakeProvider

__all__ = ["Clock", "Drop", "Fail", "FakeProvider", "Hang", "Raw", "ReceivedRequest", "Say"]
