"""Errors, view models and text formatting that every server package uses."""
