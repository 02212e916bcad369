"""The geometry of the overview's traffic map. x is a percentage of its width, and y is in pixels."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from control_plane.insights.traffic_flows import COLUMNS, FlowLink, FlowNode, TrafficFlows

_NODE_WIDTH = 27
_COLUMN_PITCH = (100 - _NODE_WIDTH) / (len(COLUMNS) - 1)
_FULL_THICKNESS = 120  # of a link that carries every request
_MIN_THICKNESS = 1.5
_MIN_NODE_HEIGHT = 42
_NODE_GAP = 6


class NodeBox(NamedTuple):
    """A node's rectangle."""

    node: FlowNode
    x: float
    y: float
    height: float
    width: float = _NODE_WIDTH


class TrafficMap(NamedTuple):
    """The boxes, and each link with the SVG path of its band."""

    height: float
    boxes: list[NodeBox]
    bands: list[tuple[FlowLink, str]]


def lay_out_map(flows: TrafficFlows) -> TrafficMap:
    """Lay out three centred columns, with each node's links in the order of their other ends."""
    columns = [[node for node in flows.nodes if node.column == column] for column in COLUMNS]
    columns[1] = _sort_by_main_source(columns[1], columns[0], flows.links)
    column_heights = [sum(_get_height(node) + _NODE_GAP for node in nodes) - _NODE_GAP for nodes in columns]
    boxes = {}
    for index, (nodes, column_height) in enumerate(zip(columns, column_heights, strict=True)):
        y = (max(column_heights) - column_height) / 2
        for node in nodes:
            boxes[node] = NodeBox(node, index * _COLUMN_PITCH, round(y, 1), _get_height(node))
            y += _get_height(node) + _NODE_GAP
    links = sorted(flows.links, key=lambda link: (boxes[link.source].y, boxes[link.target].y, link.is_canary))
    start_tops = _stack_links([(boxes[link.source], link) for link in links])
    end_tops = _stack_links([(boxes[link.target], link) for link in links])
    bands = [
        (
            link,
            _draw_band(
                boxes[link.source].x + _NODE_WIDTH, start, boxes[link.target].x, end, _get_thickness(link)
            ),
        )
        for link, start, end in zip(links, start_tops, end_tops, strict=True)
    ]
    return TrafficMap(round(max(column_heights), 1), list(boxes.values()), bands)


def _sort_by_main_source(
    nodes: list[FlowNode], sources: list[FlowNode], links: Iterable[FlowLink]
) -> list[FlowNode]:
    """Order `nodes` by the position in `sources` of their thickest incoming link, so that few bands cross.

    Models are not sorted this way: a fallback would move them just when somebody wants to click one.
    """
    main_sources = {link.target: link.source for link in sorted(links, key=lambda link: link.share)}
    positions = {source: index for index, source in enumerate(sources)}
    return sorted(
        nodes, key=lambda node: positions[main_sources[node]] if node in main_sources else len(sources)
    )


def _get_height(node: FlowNode) -> float:
    return round(max(_MIN_NODE_HEIGHT, node.share * _FULL_THICKNESS + 2 * _NODE_GAP), 1)


def _get_thickness(link: FlowLink) -> float:
    return max(_MIN_THICKNESS, link.share * _FULL_THICKNESS)


def _stack_links(ends: list[tuple[NodeBox, FlowLink]]) -> list[float]:
    """Return the top of each link at its box. The links of one box are centred on it together."""
    remaining = defaultdict[NodeBox, float](float)
    for box, link in ends:
        remaining[box] += _get_thickness(link)
    next_tops = {box: box.y + (box.height - thickness) / 2 for box, thickness in remaining.items()}
    tops = []
    for box, link in ends:
        tops.append(next_tops[box])
        next_tops[box] += _get_thickness(link)
    return tops


def _draw_band(left: float, start: float, right: float, end: float, thickness: float) -> str:
    middle, start_bottom, end_bottom = (left + right) / 2, start + thickness, end + thickness
    return (
        f"M{left:g} {start:.1f}C{middle:g} {start:.1f} {middle:g} {end:.1f} {right:g} {end:.1f}"
        f"V{end_bottom:.1f}"
        f"C{middle:g} {end_bottom:.1f} {middle:g} {start_bottom:.1f} {left:g} {start_bottom:.1f}Z"
    )
