"""A profile of recorded traffic, and a starter config that is derived from it. No network access."""
