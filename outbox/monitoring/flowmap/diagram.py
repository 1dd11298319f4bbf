"""The map as an SVG that needs nothing else: each arrow leads from a cause to a message or a job."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from django.template.loader import render_to_string
from django.utils.safestring import SafeString

from outbox.flows import Step
from outbox.monitoring.flowmap.layout import Edge, Slot, arrange
from outbox.monitoring.flowmap.messages import Message, messages

COLOURS = ("#1a9c6b", "#3b82f6", "#d9820b", "#a565e8", "#e0527e", "#12a0b8", "#8a9a1b", "#b0714f")
OUTSIDE = "#8a8f98"
MARGIN = 28
ROW = 94
LOOP = 24  # Room beside a message that can trigger itself.
HALF_HEIGHT = {"origin": 14, "job": 22, "event": 22, "command": 22}
LETTER = {
    "origin": 6.4,
    "job": 7.8,
    "event": 7.8,
    "command": 7.8,
}  # The viewer's font is unknown, so these are generous.
KEY_WIDTH = 700


@dataclass
class Node:
    shape: str
    label: str
    colour: str
    note: str = ""
    tip: str = ""
    readers: dict[str, str] = field(default_factory=dict)  # Each consumer that publishes nothing, and its colour.
    x: int = 0
    y: int = 0

    @property
    def half_width(self) -> int:
        text = max(LETTER[self.shape] * len(self.label), 6 * len(self.note))
        return round(text / 2) + (22 if self.shape in ("command", "job") else 12)

    @property
    def outline(self) -> str:
        w, h = self.half_width, HALF_HEIGHT[self.shape]
        if self.shape == "command":
            return f"M{-w} 0l14 {-h}H{w - 14}L{w} 0l-14 {h}H{14 - w}z"
        r = h if self.shape in ("origin", "job") else 6
        arc = f"a{r} {r} 0 0 1"
        return f"M{r - w} {-h}H{w - r}{arc} {r} {r}V{h - r}{arc} {-r} {r}H{r - w}{arc} {-r} {-r}V{r - h}{arc} {r} {-r}z"

    @property
    def dots(self) -> list[tuple[int, str, str]]:
        return [(self.half_width - 22 - 12 * n, *reader) for n, reader in enumerate(self.readers.items())]


def _palette(steps: Sequence[Step]) -> dict[str, str]:
    return {name: COLOURS[n % len(COLOURS)] for n, name in enumerate(sorted({step.service for step in steps}))}


def draw(steps: Sequence[Step]) -> SafeString:
    colours, found = _palette(steps), messages(steps)
    ids = {message.kind: message.id for message in found}
    nodes = {step.id: _start(step, colours) for step in steps if not step.trigger}
    nodes |= {message.id: _node(message, colours) for message in found}
    edges: dict[Edge, list[Step]] = {}
    for step in steps:
        for target in (*(ids[kind] for kind in step.publishes), *(job.id for job in step.enqueues or ())):
            edges.setdefault((ids[step.trigger] if step.trigger else step.id, target), []).append(step)

    widths = {name: 2 * (node.half_width + LOOP * ((name, name) in edges)) for name, node in nodes.items()}
    layout = arrange(widths, list(edges))
    key, x = [], MARGIN
    for service, colour in colours.items():
        key.append((x, service, colour))
        x += 40 + 7 * len(service)
    width = round(max(layout.width, KEY_WIDTH, x - MARGIN)) + 2 * MARGIN
    left = round(width - layout.width) // 2
    for name, slot in layout.nodes.items():
        nodes[name].x, nodes[name].y = left + round(slot.x), _y(slot)
    arrows = [
        {
            "path": _path(nodes[edge[0]], nodes[edge[1]], layout.routes.get(edge, []), left),
            "colour": colours[causes[0].service],
            "tip": ", ".join(f"{step.service}: {step.name}" for step in causes),
            "returns": nodes[edge[1]].y <= nodes[edge[0]].y,
        }
        for edge, causes in edges.items()
    ]
    bottom = max((node.y for node in nodes.values()), default=0) + 22 + MARGIN
    context = {"nodes": nodes.values(), "arrows": arrows, "key": key, "width": width, "bottom": bottom}
    return render_to_string("outbox/flows.svg", context)


def _start(step: Step, colours: dict[str, str]) -> Node:
    if step.job:
        return Node("job", step.name, colours[step.service], f"job of {step.service}", step.job)
    return Node("origin", step.topic or step.name, OUTSIDE if step.topic else colours[step.service])


def _node(message: Message, colours: dict[str, str]) -> Node:
    node = Node("event", message.name, colours.get(message.service, OUTSIDE), message.service, message.summary)
    if message.is_command:
        node.shape = "command"
        node.note += f" → {', '.join(step.service for step in message.reactions)}"
    else:
        silent = [step for step in message.reactions if not (step.publishes or step.enqueues)]
        node.readers = {str(step.consumer): colours[step.service] for step in silent}
    return node


def _y(slot: Slot) -> int:
    return MARGIN + 14 + ROW * slot.row


def _path(source: Node, target: Node, route: list[Slot], left: int) -> str:
    if source is target:
        return f"M{source.x + source.half_width - 4} {source.y - 10}c34 -22 34 42 4 20"
    way, aside = 1, 0
    if target.y < source.y:  # It keeps to one side, clear of the arrows that go down.
        way, aside, route = -1, -24, route[::-1]
    # In each row: the x, and the y at which the line arrives and leaves. It bends only between rows, so crosses no box.
    stops = [
        (source.x + aside, source.y, source.y + way * HALF_HEIGHT[source.shape]),
        *((left + round(slot.x), _y(slot) - way * 22, _y(slot) + way * 22) for slot in route[1:-1]),
        (target.x + aside, target.y - way * 30, target.y - way * 24),
    ]
    path = f"M{stops[0][0]} {stops[0][2]}"
    for (x0, _, y0), (x1, y1, leaves) in pairwise(stops):
        middle = (y0 + y1) // 2
        path += f"C{x0} {middle} {x1} {middle} {x1} {y1}V{leaves}"
    return f"{path}m-4 {-6 * way}l4 {6 * way}l4 {-6 * way}"
