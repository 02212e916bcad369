"""The agent's counters, reports and decision log. All I/O is off the request path."""
