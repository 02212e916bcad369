"""The SQL database: the engine, and its PostgreSQL and SQLite backends."""
