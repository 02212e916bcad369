"""Trains the shipped scorer, and measures it and `gearplane train`."""
