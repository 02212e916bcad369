"""The endpoints that a service binds provider names to."""
