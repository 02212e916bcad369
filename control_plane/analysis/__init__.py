"""Config and traffic analysis that needs only the base install: lint, replay and canary statistics."""
