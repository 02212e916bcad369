"""Immutable config versions and their diffs."""
