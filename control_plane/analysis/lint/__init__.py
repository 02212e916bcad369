"""Static checks for configs that are valid but probably wrong. No I/O."""

from control_plane.analysis.lint.findings import Finding, with_lines
from control_plane.analysis.lint.linter import lint

__all__ = ["Finding", "lint", "with_lines"]
