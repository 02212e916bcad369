"""Budgets and rate limits, and the counters that the processes of one machine share."""
