"""A workflow's outline as an SVG picture or a Mermaid flowchart."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from types import MappingProxyType
from typing import Any

from ... import _core
from ..records import CONCURRENT_KINDS, MEANWHILE_KINDS
from .batches import Progress

Outline = Iterable[Mapping[str, Any]]

_CAPTIONS = {
    "human": "person",
    "llm_agent": "model",
    "wait_for": "from an event",
    "for_each": "for each",
    "agent": "",
    "child": "child run",
}
_BRACKETS = {"human": ("[/", "/]"), "child": ("[[", "]]")}
_CHOICES = ("when", "switch")
_FANS = ("planner", "llm_agent")
# Each state has a fill, an outline and a mark. Text always sits on a fill and lines are mid-grey, to suit any page.
_LOOKS = {
    None: ("#ffffff", "#8792a2", ""),
    "completed": ("#e3f6e9", "#2f9155", "✓ "),
    "skipped": ("#eceef2", "#8792a2", "» "),
    "declined": ("#eceef2", "#8792a2", "⊘ "),
    "failed": ("#fde7e5", "#d0392e", "✕ "),
    "waiting": ("#fff2cf", "#c48408", "… "),
    "unfinished": ("#e6eefc", "#3d6fd1", "◐ "),
}
_LINE, _INK, _FAINT = "#8792a2", "#1c2430", "#566173"
_GAP, _PAD = 20, 14


@dataclass
class _Node:
    kind: str
    name: str = ""
    arm: str | None = None
    event: str | None = None
    #: For a `for_each`, how many of its items have ended.
    counts: str | None = None
    children: list[_Node] = field(default_factory=list)

    @property
    def caption(self) -> str:
        return f"waits for {self.event}" if self.event else _CAPTIONS.get(self.kind, self.kind)

    @property
    def label(self) -> str:
        """The step's own name. It is empty if the name was made up from the kind and the first step."""
        own = self.name.rpartition("/")[2]
        return "" if self.children and own.startswith(f"{self.kind}:") else own

    @property
    def heading(self) -> str:
        return ": ".join(filter(None, (self.caption, self.label)))

    @property
    def arms(self) -> list[_Node]:
        """The branches to draw. A `when` without `otherwise` gets an empty one, for the path that skips it."""
        is_open = self.kind == "when" and len(self.children) == 1
        return [*self.children, _Node("sequence", arm="otherwise")] if is_open else self.children


def _tree(outline: Outline) -> _Node:
    open_nodes = [(-1, root := _Node("sequence"))]
    for fields in outline:
        while open_nodes[-1][0] >= fields["depth"]:
            open_nodes.pop()
        node = _Node(fields["kind"], fields["name"], fields.get("arm"), fields.get("event"), fields.get("counts"))
        open_nodes[-1][1].children.append(node)
        open_nodes.append((fields["depth"], node))
    return root


def statuses_of(run: _core.RunState, progress: Progress | None = None) -> dict[str, str]:
    """Each reached node's state. Among the passes or items of one node, a failure or a wait shows first."""
    states = {"skipped": "skipped", "undone": "skipped", "failed": "failed", "expired": "failed"}
    states |= dict.fromkeys(("completed", "answered"), "completed")
    states |= {"declined": "declined", "tool_error": "failed"}
    # A question that is no longer open, and has no later record, was withdrawn.
    states |= dict.fromkeys(("asked", "voted", "rejected"), "skipped")
    # The records are read raw, which spares decoding a long history.
    latest = {record["path"]: states.get(record.get("outcome") or record["status"]) for record in run.history()}
    latest |= dict.fromkeys(run.asking_paths(), "waiting")
    for wait in run.waiting_for():
        # A step that backs off before its next attempt still shows its failure.
        if wait["kind"] != "timer" or latest.get(wait["step"]) != "failed":
            latest[wait["step"]] = "waiting"
    order = ["skipped", "completed", "declined", "waiting", "failed"]
    statuses: dict[str, str] = {}
    for path, state in latest.items():
        name = path.partition("[")[0]
        if name and state:
            statuses[name] = max(state, statuses.get(name, state), key=order.index)
    for node in (progress or Progress(run)).nodes:
        if not (name := node["name"]) or statuses.get(name, "completed") != "completed":
            continue
        if node["has_finished"] or name in statuses:
            statuses[name] = "unfinished" if node["awaits_items"] else "completed"
        # A person's part is done once they have answered, even if the run has not gone on yet.
        if node["is_unfinished"] and node["kind"] != "human":
            statuses[name] = "unfinished"
    return statuses


@dataclass
class _Block:
    """A drawing around x = 0, entered at its top and left at its bottom."""

    width: float
    height: float
    body: str = ""

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:g} {y:g})">{self.body}</g>'


def svg_of_run(run: _core.RunState, progress: Progress) -> str:
    """Draws a run's workflow with the state of each step. A step that waits for an event names that event."""
    events = {wait["step"].partition("[")[0]: wait["name"] for wait in run.waiting_for() if wait["kind"] == "event"}
    counts = {name: batch.counts for name, batch in progress.batches.items()}
    outline = [
        node | {"event": events.get(node["name"]), "counts": counts.get(node["name"])} for node in progress.nodes
    ]
    return svg(outline, statuses_of(run, progress))


def svg(outline: Outline, statuses: Mapping[str, str] = MappingProxyType({})) -> str:
    """An inline picture without styles or ids, so that it passes a strict CSP and can appear twice on a page."""
    dot = _Block(8, 8, f'<circle cy="4" r="4" fill="{_LINE}"/>')
    whole = _stack([dot, *(_draw(node, statuses) for node in _tree(outline).children), dot])
    width, height = whole.width + 8, whole.height + 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="Workflow diagram" width="{width:g}" '
        f'height="{height:g}" viewBox="0 0 {width:g} {height:g}" font-family="system-ui, sans-serif" font-size="13" '
        f'text-anchor="middle">{whole.at(width / 2, 4)}</svg>'
    )


def _draw(node: _Node, statuses: Mapping[str, str]) -> _Block:
    status = statuses.get(node.name)
    if not node.children and node.kind != "sequence":
        return _box(node, status)
    if node.kind in MEANWHILE_KINDS:
        return _fan([_box(node, status), _stack([_pill("meanwhile"), _draw(node.children[0], statuses)])])
    if node.kind in _CHOICES:
        arms = [_stack([_pill(arm.arm or ""), _draw(arm, statuses)]) for arm in node.arms]
        return _stack([_pill(node.heading, node.name, status), _fan(arms)], gap=0)
    parts = [_draw(child, statuses) for child in node.children]
    if node.kind in CONCURRENT_KINDS:
        return _stack([_pill(node.heading, node.name, status), _fan(parts)], gap=0)
    inside = _fan(parts) if node.kind in _FANS else _stack(parts)
    return _frame(node, status, inside) if node.heading != "sequence" else inside


def _line(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="{_LINE}" stroke-width="1.3" stroke-linejoin="round"/>'


def _clean(text: str, most: int) -> str:
    text = text if len(text) <= most else text[: most - 1] + "…"
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _width(text: str, size: int) -> int:
    """Estimates a text's width generously, since the font is the reader's."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" or letter in "MWmw@" for letter in text)
    return 2 * round(size * (0.6 * len(text) + 0.4 * wide) / 2)


def _shape(width: int, height: int, radius: int, name: str, status: str | None, text: str) -> _Block:
    fill, stroke, _ = _LOOKS.get(status, _LOOKS[None])
    title = f"<title>{escape(_clean(f'{name}: {status}' if status else name, 300))}</title>" if name else ""
    rect = f'<rect x="{-width / 2:g}" width="{width}" height="{height}" rx="{radius}" fill="{fill}" stroke="{stroke}"/>'
    return _Block(width, height, f"<g>{title}{rect}{text}</g>")


def _marked(text: str, status: str | None, most: int = 32) -> str:
    return _LOOKS.get(status, _LOOKS[None])[2] + _clean(text, most)


def _box(node: _Node, status: str | None) -> _Block:
    label, caption = _marked(node.label, status), _clean(node.caption, 32)
    text = f'<text y="{31 if caption else 20}" fill="{_INK}">{escape(label)}</text>'
    if caption:
        text += f'<text y="15" font-size="10" fill="{_FAINT}">{escape(caption)}</text>'
    return _shape(
        max(96, _width(label, 13) + 20, _width(caption, 10) + 20), 40 if caption else 31, 6, node.name, status, text
    )


def _pill(label: str, name: str = "", status: str | None = None, most: int = 32) -> _Block:
    label = _marked(label, status, most)
    text = f'<text y="14" font-size="11" fill="{_FAINT}">{escape(label)}</text>'
    return _shape(_width(label, 11) + 18, 20, 10, name, status, text)


def _stack(blocks: Sequence[_Block], gap: int = _GAP) -> _Block:
    y, body = 0.0, []
    for block in (block for block in blocks if block.height):
        if y and gap:
            body.append(_line(f"M0 {y:g}v{gap - 1}m-3.5 -5l3.5 5l3.5 -5"))
            y += gap
        body.append(block.at(0, y))
        y += block.height
    return _Block(max((block.width for block in blocks), default=0), y, "".join(body))


def _fan(blocks: Sequence[_Block]) -> _Block:
    width = sum(block.width for block in blocks) + _PAD * (len(blocks) - 1)
    height = max(block.height for block in blocks) + 2 * _GAP
    left, body = -width / 2, []
    for block in blocks:
        x, bend = left + block.width / 2, _GAP / 2
        body.append(_line(f"M0 0V{bend:g}H{x:g}V{_GAP}m0 {block.height:g}V{height - bend:g}H0V{height:g}"))
        body.append(block.at(x, _GAP))
        left += block.width + _PAD
    return _Block(width, height, "".join(body))


def _frame(node: _Node, status: str | None, inside: _Block) -> _Block:
    heading = _pill(node.heading, node.name, status)
    if node.counts:
        heading = _stack([heading, _pill(node.counts, most=80)], gap=0)
    content = _stack([heading, inside], gap=0 if node.kind in _FANS else _GAP)
    width, height = content.width + 2 * _PAD, content.height + _PAD
    body = (
        f'<rect x="{-width / 2:g}" y="10" width="{width:g}" height="{height - 10:g}" rx="10" fill="{_LINE}" '
        f'fill-opacity="0.08" stroke="{_LINE}" stroke-dasharray="4 3"/>'
    )
    if node.kind in ("loop", "planner"):
        body += _line(f"M{width / 2 - 4:g} {height / 2 + 8:g}l4 -6l4 6")
    return _Block(width + 8, height, body + _line(f"M0 {content.height:g}V{height:g}") + content.body)


def mermaid(outline: Outline) -> str:
    """Returns the source of a Mermaid flowchart."""
    lines, numbers = ["flowchart TD"], itertools.count()
    edges: list[str] = []
    Ends = list[tuple[str, str | None]]  # The nodes that lead on, each with its edge's label.

    def quoted(text: str) -> str:
        safe = "".join(c if c.isalnum() or c in " _-.,:/" else f"#{ord(c)};" for c in _clean(text, 200))
        return f'"{safe or " "}"'

    def link(ends: Ends, to: str, arrow: str = "-->") -> None:
        edges.extend(f"    {end} {arrow}{f'|{quoted(label)}|' if label else ''} {to}" for end, label in ends)

    def add(text: str, brackets: tuple[str, str], ends: Ends) -> str:
        key = f"n{next(numbers)}"
        lines.append(f"    {key}{brackets[0]}{quoted(text)}{brackets[1]}")
        link(ends, key)
        return key

    def chain(nodes: list[_Node], ends: Ends) -> Ends:
        for node in nodes:
            ends = walk(node, ends)
        return ends

    def walk(node: _Node, ends: Ends) -> Ends:
        if node.heading == "sequence":
            return chain(node.children, ends)
        if not node.children or node.kind in MEANWHILE_KINDS:
            key = add(node.heading, _BRACKETS.get(node.kind, ("[", "]")), ends)
            chain(node.children, [(key, "meanwhile")])
            return [(key, None)]
        if node.kind in ("workflow", "sequence"):
            lines.append(f"    subgraph n{next(numbers)} [{quoted(node.label)}]")
            ends = chain(node.children, ends)
            lines.append("    end")
            return ends
        key = add(node.heading, ("{", "}") if node.kind in _CHOICES else ("{{", "}}"), ends)
        if node.kind in (*_CHOICES, *CONCURRENT_KINDS):
            return [end for arm in node.arms for end in walk(arm, [(key, arm.arm)])]
        if node.kind in _FANS:
            for child in node.children:
                link(walk(child, [(key, None)]), key, "-.->")
            return [(key, "done")]
        ends = chain(node.children, [(key, None)])
        if node.kind == "loop":
            link([(end, label or "again") for end, label in ends], key, "-.->")
        return ends

    add("end", ("([", "])"), walk(_tree(outline), [(add("start", ("([", "])"), []), None)]))
    return "\n".join(lines + edges) + "\n"
