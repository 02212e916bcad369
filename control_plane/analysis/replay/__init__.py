"""Replay of recorded traffic through a config. No database or network access."""
