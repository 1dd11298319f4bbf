"""Asks Graphviz where a directed graph's boxes and arrows go, from the top down."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

POINTS_PER_INCH = 72

Edge = tuple[str, str]
Point = tuple[int, int]


class Layout(NamedTuple):
    centres: dict[str, Point]
    curves: dict[Edge, list[Point]]  # The start, three points for each cubic Bézier segment, and the arrow's tip.
    width: int
    height: int


def arrange(sizes: Mapping[str, tuple[int, int]], edges: Iterable[Edge]) -> Layout:
    """`sizes` has each box's width and height. Raises ImportError without the extra `flowmap`."""
    from pygraphviz import AGraph

    numbers = {name: number for number, name in enumerate(sizes)}  # So that no name can be read as Graphviz's syntax.
    graph = AGraph(directed=True, nodesep=0.18, ranksep=0.5)
    graph.node_attr.update(shape="box", label="", fixedsize=True)
    graph.edge_attr.update(arrowsize=0.5)
    for name, (width, height) in sizes.items():
        graph.add_node(numbers[name], width=width / POINTS_PER_INCH, height=height / POINTS_PER_INCH)
    links = {edge: (numbers[edge[0]], numbers[edge[1]]) for edge in edges}
    graph.add_edges_from(links.values())
    graph.layout("dot")

    _, _, width, height = (round(float(it)) for it in graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.removeprefix("e,").split(",")
        return round(float(x)), height - round(float(y))  # Graphviz counts from the bottom.

    curves = {}
    for edge, link in links.items():
        tip, *curve = map(point, graph.get_edge(*link).attr["pos"].split())
        curves[edge] = [*curve, tip]
    centres = {name: point(graph.get_node(number).attr["pos"]) for name, number in numbers.items()}
    return Layout(centres, curves, width, height)
