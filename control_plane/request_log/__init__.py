"""Stores recent requests, and explains each one."""
