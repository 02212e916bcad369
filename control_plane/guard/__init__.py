"""The canary guard: automatic rollback, ramp and promotion."""
