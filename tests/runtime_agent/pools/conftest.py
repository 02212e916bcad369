from contextlib import ExitStack

import pytest

from runtime_agent.testing import FakeProvider


@pytest.fixture
def replicas():
    """Three running providers, by endpoint name."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(FakeProvider()) for name in "abc"}
