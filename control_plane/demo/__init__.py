"""A server, a sample config and simulated traffic, in one command."""
