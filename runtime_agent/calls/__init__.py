"""Executes a request against its chain of models: attempt policy, breakers and the driver."""
