"""Benchmark results and their Markdown rendering."""

from dataclasses import dataclass, field
from statistics import median

_UNITS = {
    "s": ((1, "s"), (1e-3, "ms"), (1e-6, "µs")),
    "B": ((1e6, "MB"),),
    "/s": ((1, "/s"),),
}


@dataclass
class Comparison:
    """Paired samples of Gearplane and a reference. If `reference_name` is empty, the reference is a limit."""

    workload: str
    unit: str
    samples: list[float]
    reference_name: str
    reference_samples: list[float]
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratios(self):
        return [
            sample / reference for sample, reference in zip(self.samples, self.reference_samples, strict=True)
        ]

    @property
    def target(self):
        if self.at_most is None and self.at_least is None:
            return ""
        if self.at_most is None:
            bound, met = f"≥ {self.at_least:g}×", median(self.ratios) >= self.at_least
        else:
            bound, met = f"≤ {self.at_most:g}×", median(self.ratios) <= self.at_most
        return f"{bound}, {'met' if met else '**missed**'}"

    def format_cells(self):
        ratios = self.ratios
        spread = (
            f" ({format_number(min(ratios))}–{format_number(max(ratios))})" if len(set(ratios)) > 1 else ""
        )
        reference = f"{self.reference_name or 'limit'}: {format_quantity(self.reference_samples, self.unit)}"
        ratio = f"{format_number(median(ratios))}×{spread}"
        return [self.workload, format_quantity(self.samples, self.unit), reference, ratio, self.target]


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]


@dataclass
class SectionResults:
    comparisons: list[Comparison] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)

    def add_comparison(self, *arguments, **target):
        self.comparisons.append(Comparison(*arguments, **target))

    def add_table(self, header, rows):
        self.tables.append(Table(header, [list(row) for row in rows]))

    def render_markdown(self):
        header = ["Work", "Gearplane", "Beside", "Ratio", "Target"]
        tables = [Table(header, [comparison.format_cells() for comparison in self.comparisons]), *self.tables]
        return "\n\n".join([*(_render_table(table) for table in tables if table.rows), *self.texts])


def format_number(value):
    """Format `value` with at most three significant digits, which exceeds the precision of a rerun."""
    rounded = float(f"{value:.3g}" if value >= 10 else f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def format_quantity(samples, unit):
    """Format the median of `samples`, scaled to a suitable unit."""
    value = median(samples)
    size, name = next((scale for scale in _UNITS[unit] if value >= scale[0]), _UNITS[unit][-1])
    return f"{format_number(value / size)}{'' if unit == '/s' else ' '}{name}"


def _render_table(table):
    head, *rows = (f"| {' | '.join(cells)} |" for cells in (table.header, *table.rows))
    return "\n".join([head, "|---" * len(table.header) + "|", *rows])
