from contextlib import ExitStack

import msgspec
import pytest

from control_plane import namespaces
from control_plane.db.engine import Database
from control_plane.telemetry import aggregation, ingestion
from control_plane.telemetry.pipeline import TelemetryPipeline

CHAT_REQUEST = {"messages": [{"role": "user", "content": "Why is my secret plan late?"}]}


class PipelineHarness:
    """The server's telemetry pipeline on a dedicated database, run synchronously."""

    def __init__(self, url):
        self.url = url
        self.database = Database(url)
        self.pipeline = TelemetryPipeline(self.database)

    def ingest_reports(self, *reports):
        for report in reports:
            ack = self.pipeline.ingest_report("default", ingestion.parse_report(msgspec.json.encode(report)))
        while aggregation.aggregate_batches(self.database):
            pass
        return ack

    def run_query(self, function, *arguments):
        with self.database.begin_read() as session:
            return function(session, "default", *arguments)


@pytest.fixture
def replica_factory(database_url):
    """A function that opens the test database again, to simulate a replica or a restarted server."""
    with ExitStack() as stack:

        def open_replica():
            store = PipelineHarness(database_url)
            stack.callback(store.database.close)
            return store

        yield open_replica


@pytest.fixture
def store(replica_factory):
    store = replica_factory()
    store.database.migrate()
    with store.database.begin_write() as session:
        namespaces.create_namespace(session, "default", "tests")
    return store
