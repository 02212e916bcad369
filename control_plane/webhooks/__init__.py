"""Delivers audit events to webhooks, and raises alerts."""
