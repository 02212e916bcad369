"""An HTTP server for the vendors' APIs, on top of the agent."""
