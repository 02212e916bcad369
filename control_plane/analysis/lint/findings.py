"""Lint findings and their source positions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from runtime_agent.common.messages import Message
from runtime_agent.errors import DocumentPath, Problem
from runtime_agent.rules.document import locate_problems
from runtime_agent.rules.schema import quote_value


@dataclass(frozen=True)
class Finding:
    """A lint warning or note.

    `example` holds request features in the form that `Agent.route` accepts. `line` and `column` are None
    until `with_lines` sets them.
    """

    code: str
    level: Literal["warning", "note"]
    message: str
    path: DocumentPath = ()
    route: str | None = None
    example: dict[str, Any] | None = None
    line: int | None = None
    column: int | None = None

    @property
    def location(self) -> str:
        """The config path as text, such as `routes[0].target`."""
        return Problem(self.message, self.path).location

    @property
    def example_text(self) -> str:
        """The example's features as comma-separated `name=value` pairs."""
        features = dict(self.example or {})
        features |= {f"label {name}": value for name, value in features.pop("labels", {}).items()}
        return ", ".join(f"{name}={quote_value(value)}" for name, value in features.items())

    @property
    def message_with_example(self) -> str:
        """The message, followed by the example if there is one."""
        if not self.example:
            return self.message
        example = self.example_text
        return Message("%(message)s (for example: %(example)s)", message=self.message, example=example)

    def __str__(self) -> str:
        return str(Problem(self.message_with_example, self.path, self.line, self.column))


def with_lines(findings: Iterable[Finding], text: str) -> list[Finding]:
    """Return the findings in the same order, with their line and column in the config's `text`."""
    findings = list(findings)
    if not findings:
        return []
    positions = {
        problem.path: problem
        for problem in locate_problems([Problem("", finding.path) for finding in findings], text)
    }
    return [
        replace(finding, line=positions[finding.path].line, column=positions[finding.path].column)
        for finding in findings
    ]
