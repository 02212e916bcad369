"""Builds self-contained HTML reports from template strings, in which every value is escaped."""

import html
import math
from collections.abc import Callable, Iterable, Sequence
from string.templatelib import Template
from typing import NamedTuple

_STYLE = """
:root { color-scheme: light dark; --line: light-dark(#d9dde3, #363c46); --muted: light-dark(#59636e, #9ba5b1);
  --card: light-dark(#f6f8fa, #1b1f26); --good: light-dark(#16753a, #5bd186);
  --bad: light-dark(#c2262e, #ff8b8b); --accent: light-dark(#2458d3, #86adff); }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: 0.25rem; } h2 { margin-top: 2.25rem; } h3, h4 { margin: 0; font-size: 1rem; }
.muted, th, figcaption { color: var(--muted); } .good { color: var(--good); } .bad { color: var(--bad); }
.scroll { overflow-x: auto; } table { border-collapse: collapse; width: 100%; }
th, td { padding: 0.4rem 0.6rem; border-bottom: 1px solid var(--line); text-align: right; }
td { white-space: nowrap; } th { font-weight: 500; }
:is(th, td):first-child { text-align: left; padding-left: 0; }
article { border: 1px solid var(--line); border-radius: 8px; padding: 1rem; margin: 1rem 0; }
pre { font: inherit; white-space: pre-wrap; overflow-wrap: anywhere; background: var(--card);
  border-radius: 6px; padding: 0.6rem; margin: 0.3rem 0 0.6rem; max-height: 24rem; overflow-y: auto; }
.columns { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(18rem, 100%), 1fr));
  gap: 0 1rem; }
figure { margin: 0 0 1rem; max-width: 40rem; } svg { width: 100%; font-size: 12px; overflow: visible; }
svg text { fill: var(--muted); } svg line { stroke: var(--line); }
svg .series { fill: none; stroke: var(--accent); stroke-width: 2; }
svg .reference { fill: none; stroke: var(--muted); stroke-dasharray: 4 4; }
svg circle { fill: var(--accent); } svg .label { fill: CanvasText; }
"""
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 560, 300, 56, 44, 16
_TICK_COUNT = 4

type Point = tuple[float, float]


class Axis(NamedTuple):
    """An axis of a chart, and the function that formats its ticks."""

    title: str
    format_tick: Callable[[float], str]


def render_html(value: object) -> str:
    """Return `value` as HTML. The literal parts of a template are markup, and all else is text."""
    if isinstance(value, Template):
        return "".join(
            part
            if isinstance(part, str)
            else render_html(format(part.value, part.format_spec) if part.format_spec else part.value)
            for part in value
        )
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "".join(map(render_html, value))
    return "" if value is None else html.escape(str(value))


def render_page(title: str, body: Template) -> bytes:
    """Return a document that has no script and loads nothing."""
    head = t"""<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    page = f"{render_html(head)}<style>{_STYLE}</style><main>{render_html(body)}</main></html>"
    return page.encode(errors="replace")


def build_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Template:
    """Return a table whose first column is text and whose others are numbers."""
    headings = [t"<th>{name}</th>" for name in header]
    body = [t"<tr>{[t'<td>{cell}</td>' for cell in row]}</tr>" for row in rows]
    return t'<div class="scroll" tabindex="0"><table><tr>{headings}</tr>{body}</table></div>'


def build_chart(
    x_axis: Axis,
    y_axis: Axis,
    lines: Sequence[tuple[str, Sequence[Point]]],
    markers: Sequence[tuple[str, Point]],
) -> Template:
    """Return an SVG chart. Each line has the class "series" or "reference", and each marker a label."""
    points = [*(point for _, line in lines for point in line), *(point for _, point in markers)]
    x_ticks = _choose_ticks(0, max(x for x, _ in points))
    y_ticks = _choose_ticks(min(y for _, y in points), max(y for _, y in points))
    right, bottom = _WIDTH - _MARGIN, _HEIGHT - _BOTTOM

    def scale_point(x: float, y: float) -> Point:
        return (
            round(_LEFT + (right - _LEFT) * x / x_ticks[-1], 1),
            round(bottom - (bottom - _MARGIN) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1),
        )

    parts = []
    for tick in y_ticks:
        y = scale_point(0, tick)[1]
        parts.append(t'<line x1="{_LEFT}" x2="{right}" y1="{y}" y2="{y}"/>')
        parts.append(t'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{y_axis.format_tick(tick)}</text>')
    for tick in x_ticks:
        x = scale_point(tick, 0)[0]
        parts.append(
            t'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{x_axis.format_tick(tick)}</text>'
        )
    for class_name, line in lines:
        path = " ".join("{},{}".format(*scale_point(*point)) for point in line)
        parts.append(t'<polyline class="{class_name}" points="{path}"/>')
    label_positions: list[Point] = []
    for label, point in markers:
        x, y = scale_point(*point)
        label_y, anchor = y - 10, "end" if x > _WIDTH / 2 else "start"
        while any(
            abs(x - other_x) < 160 and abs(label_y - other_y) < 14 for other_x, other_y in label_positions
        ):
            label_y += 14
        label_positions.append((x, label_y))
        parts.append(t'<circle cx="{x}" cy="{y}" r="5"/>')
        label_x = x + (-8 if anchor == "end" else 8)
        parts.append(t'<text class="label" x="{label_x}" y="{label_y}" text-anchor="{anchor}">{label}</text>')
    parts.append(
        t'<text x="{(_LEFT + right) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">{x_axis.title}</text>'
    )
    description = f"{y_axis.title} against {x_axis.title.lower()}"
    return t"""<figure><figcaption>{y_axis.title}</figcaption>
<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{description}">{parts}</svg></figure>"""


def _choose_ticks(low: float, high: float) -> list[float]:
    rough_step = (high - low) / _TICK_COUNT or 0.05
    magnitude = 10 ** math.floor(math.log10(rough_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= rough_step)
    first = math.floor(round(low / step, 6))
    return [index * step for index in range(first, max(first + 1, math.ceil(round(high / step, 6))) + 1)]
