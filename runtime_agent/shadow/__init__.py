"""Compares two answers to one request, for shadow runs and for `gearplane eval`."""
