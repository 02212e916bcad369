"""Unpublished configs: storage for each user and namespace, diagnostics, dry runs and review."""
