"""Process-level utilities: background loops, fork and exit hooks, atomic writes, translatable messages."""
