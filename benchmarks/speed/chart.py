"""Renders the README's chart: a bar panel for each workload, with light and dark themes."""

from statistics import median

from benchmarks.speed.results import format_quantity
from benchmarks.speed.steady_load import WORKLOADS

_PANEL_WIDTH, _NAME_WIDTH, _BAR_WIDTH, _ROW_HEIGHT, _TOP = 420, 100, 205, 28, 68
_COLUMN_COUNT, _HEADER_HEIGHT = 2, 28
_NOTES = (
    "Chat completions through one worker on one core. The upstream answers after 300 ms.",
    "Gearplane has rules, keys, limits, costs and reports on. vllm-router only balances load.",
)
_STYLE = """
text { font: 14px system-ui, -apple-system, "Segoe UI", sans-serif; fill: #1f2328 }
.page { fill: #fff; stroke: #d1d9e0 } .bar { fill: #afb8c1 } .bar.ours { fill: #2563eb }
.title, text.ours { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d } .bar { fill: #656c76 } .bar.ours { fill: #60a5fa }
}
"""


def render_chart(results):
    """Render the `results` of the section `workloads` as SVG."""
    panels = [
        (workload.title, _describe_workload(workload), _build_bars(results, workload.title))
        for workload in WORKLOADS.values()
    ]
    panel_height = _TOP + _ROW_HEIGHT * max(len(bars) for *_, bars in panels) - 8
    width = _PANEL_WIDTH * _COLUMN_COUNT
    height = _HEADER_HEIGHT + panel_height * len(panels) // _COLUMN_COUNT + 68
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
        f"<title>Gearplane beside its peers</title><style>{_STYLE}</style>",
        f'<rect class="page" x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8"/>',
        '<text class="title" x="20" y="30">Requests per CPU second (longer is better)</text>',
    ]
    for index, panel in enumerate(panels):
        row, column = divmod(index, _COLUMN_COUNT)
        offset = f"{20 + column * _PANEL_WIDTH} {_HEADER_HEIGHT + row * panel_height}"
        parts += [f'<g transform="translate({offset})">', *_render_panel(*panel), "</g>"]
    for index, note in enumerate(_NOTES):
        parts.append(f'<text class="note" x="20" y="{height - 34 + 18 * index}">{note}</text>')
    return "\n".join([*parts, "</svg>", ""])


def _describe_workload(workload):
    request = "108 KB: 91 messages and 20 tools" if workload.is_agent_turn else "A prompt of 1 KB"
    return f"{request}; {workload.pace.chunk_count} chunks in 2 s" if workload.pace.chunk_count else request


def _build_bars(results, workload):
    peers = [
        comparison
        for comparison in results.comparisons
        if comparison.workload == workload and comparison.reference_name not in ("floor", "pass-through")
    ]
    unit = peers[0].unit
    samples = {"Gearplane": peers[0].samples} | {
        comparison.reference_name: comparison.reference_samples for comparison in peers
    }
    bars = [(median(values), name, format_quantity(values, unit)) for name, values in samples.items()]
    return sorted(bars, reverse=True)


def _render_panel(title, note, bars):
    yield f'<text class="title" y="32">{title}</text><text class="note" y="50">{note}</text>'
    for index, (value, name, label) in enumerate(bars):
        top, length = _TOP + index * _ROW_HEIGHT, max(1.5, value / max(bars)[0] * _BAR_WIDTH)
        css_class = "ours" if name == "Gearplane" else "peer"
        yield f'<text class="{css_class}" y="{top + 15}">{name}</text>'
        yield f'<rect class="bar {css_class}" x="{_NAME_WIDTH}" y="{top}" width="{length:.1f}" height="20"/>'
        yield f'<text class="{css_class}" x="{_NAME_WIDTH + length + 8:.1f}" y="{top + 15}">{label}</text>'
