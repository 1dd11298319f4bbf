"""A layered layout of a directed graph, from the top down. The same input always gives the same positions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import combinations, pairwise
from math import inf
from statistics import fmean

GAP = 18
SWEEPS = 24
PULL = 0.95  # Towards the middle, or parts that are not connected would drift apart.

Edge = tuple[str, str]


@dataclass(eq=False)
class Slot:
    """A node's place in its row or, with no width, the place where edges pass through a row."""

    row: int
    width: float = 0
    x: float = 0  # Of its centre.


@dataclass(frozen=True)
class Layout:
    nodes: dict[str, Slot]
    routes: dict[Edge, list[Slot]]  # From the upper end to the lower, whichever way the edge points.
    width: float


def arrange(widths: Mapping[str, float], edges: Sequence[Edge]) -> Layout:
    """Every edge points down, except those that close a cycle."""
    closing = _closing_edges(widths, edges)
    downward = {edge: (edge[1], edge[0]) if edge in closing else edge for edge in edges if edge[0] != edge[1]}
    nodes = {name: Slot(row, widths[name]) for name, row in _rows(widths, downward.values()).items()}
    # Edges to one target share their way through a row, so that many causes make one line.
    passes: dict[tuple[str, int], Slot] = {}
    routes = {}
    for edge, (upper, lower) in downward.items():
        between = range(nodes[upper].row + 1, nodes[lower].row)
        routes[edge] = [nodes[upper], *(passes.setdefault((edge[1], row), Slot(row)) for row in between), nodes[lower]]

    slots = [*nodes.values(), *passes.values()]
    links = list(dict.fromkeys(link for route in routes.values() for link in pairwise(route)))
    rows = [[slot for slot in slots if slot.row == row] for row in sorted({slot.row for slot in slots})]
    _order(rows, links)
    _place(rows, links)
    for target in nodes:
        _straighten([slot for (name, _), slot in passes.items() if name == target], rows)
    left = min((slot.x - slot.width / 2 for slot in slots), default=0)
    for slot in slots:
        slot.x = round(slot.x - left)
    return Layout(nodes, routes, max((slot.x + slot.width / 2 for slot in slots), default=0))


def _closing_edges(names: Iterable[str], edges: Sequence[Edge]) -> set[Edge]:
    closing: set[Edge] = set()
    seen: set[str] = set()

    def visit(path: list[str]) -> None:
        seen.add(path[-1])
        for target in (target for source, target in edges if source == path[-1]):
            if target in path:
                closing.add((path[-1], target))
            elif target not in seen:
                visit([*path, target])

    targets = {target for _, target in edges}
    for name in sorted(names, key=lambda name: name in targets):
        if name not in seen:
            visit([name])
    return closing


def _rows(names: Iterable[str], edges: Iterable[Edge]) -> dict[str, int]:
    parents: dict[str, set[str]] = {name: set() for name in names}
    for upper, lower in edges:
        parents[lower].add(upper)
    depth: dict[str, int] = {}
    for name in TopologicalSorter(parents).static_order():
        depth[name] = max((depth[parent] + 2 for parent in parents[name]), default=0)
    # More edges out than in are shortest with the node just above its first child. A root gets a row of its own
    # there, where it widens no busy row.
    for name in reversed(depth):
        children = [depth[child] for child in parents if name in parents[child]]
        if len(children) > len(parents[name]):
            depth[name] = min(children) - (2 if parents[name] else 1)
    used = sorted(set(depth.values()))
    return {name: used.index(depth[name]) for name in parents}


def _order(rows: list[list[Slot]], links: Sequence[tuple[Slot, Slot]]) -> None:
    """Move each slot towards its neighbours above, then below, and keep the order with the fewest crossings."""
    above, below = _neighbours(links), _neighbours((lower, upper) for upper, lower in links)
    rank = {slot: index - len(row) / 2 for row in rows for index, slot in enumerate(row)}

    def crossings() -> int:
        return sum(
            a.row == c.row and (rank[a] - rank[c]) * (rank[b] - rank[d]) < 0
            for (a, b), (c, d) in combinations(links, 2)
        )

    best = crossings(), dict(rank)
    for sweep in range(SWEEPS):
        neighbours = below if sweep % 2 else above
        for row in reversed(rows) if sweep % 2 else rows:
            row.sort(key=lambda slot: fmean(rank[other] for other in neighbours[slot] or [slot]))
            rank.update({slot: index - len(row) / 2 for index, slot in enumerate(row)})
        best = min(best, (crossings(), dict(rank)), key=lambda attempt: attempt[0])
    for row in rows:
        row.sort(key=best[1].__getitem__)


def _place(rows: list[list[Slot]], links: Sequence[tuple[Slot, Slot]]) -> None:
    neighbours = _neighbours([*links, *((lower, upper) for upper, lower in links)])
    for _ in range(SWEEPS):
        for row in (*rows, *reversed(rows)):
            _pack(row, [PULL * fmean(other.x for other in neighbours[slot] or [slot]) for slot in row])


def _pack(row: list[Slot], wanted: list[float]) -> None:
    """Put each slot as near to where it wants to be as it can without overlap: those that collide move as a block."""
    offsets = [0.0]
    for left, right in pairwise(row):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + GAP)
    blocks: list[list[float]] = []
    for x, offset in zip(wanted, offsets, strict=True):
        blocks.append([x - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = (fmean(block) for block in blocks for _ in block)
    for slot, offset, shift in zip(row, offsets, shifts, strict=True):
        slot.x = offset + shift


def _straighten(line: list[Slot], rows: list[list[Slot]]) -> None:
    """Give a long edge one x in all its rows, if they have room."""
    low, high = -inf, inf
    for slot in line:
        row = rows[slot.row]
        index = row.index(slot)
        low = max([low, *(other.x + other.width / 2 + GAP for other in row[:index])])
        high = min([high, *(other.x - other.width / 2 - GAP for other in row[index + 1 :])])
    if line and low <= high:
        x = min(max(fmean(slot.x for slot in line), low), high)
        for slot in line:
            slot.x = x


def _neighbours(links: Iterable[tuple[Slot, Slot]]) -> defaultdict[Slot, list[Slot]]:
    found = defaultdict(list)
    for other, slot in links:
        found[slot].append(other)
    return found
