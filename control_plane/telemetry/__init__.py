"""Agent telemetry: ingestion, aggregation, retention and fleet status."""
