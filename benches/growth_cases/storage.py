"""The bytes stored for a value that gains 200 random bytes at each step, against the bytes that it ends with.

Each step returns the whole new value, and the run then waits at a gate. The figure is how much the database has grown,
with indexes and dead rows. A new store object must then read the same value back.
"""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel

from contenders import SMALL, text
from perdure import Context, SqlStore, Workflow, agent, human, loop
from probes import stored_bytes

from . import BYTES, Row, Setup, connected, within

KEY_LENGTH = 16


class Notebook(BaseModel):
    title: str
    notes: list[str]


# Each shape has its first value, and a function that gives the value with one more note.
SHAPES: dict[str, tuple[Any, Callable[[Any, str], Any]]] = {
    "a dict": ({}, lambda value, note: {**value, note[:KEY_LENGTH]: note[KEY_LENGTH:]}),
    "a list in a dict": ({"title": "", "notes": []}, lambda value, note: {**value, "notes": [*value["notes"], note]}),
    "a list in a model": (
        Notebook(title="", notes=[]),
        lambda value, note: value.model_copy(update={"notes": [*value.notes, note]}),
    ),
}


def grow(url: str, shape: str, count: int) -> int:
    @agent(output_key="value")
    def add(value: Any, ctx: Context) -> Any:
        return with_note(value, notes[ctx.iteration])

    (expected, with_note), notes = SHAPES[shape], [text(SMALL) for _ in range(count)]
    with connected(url) as store:
        before = stored_bytes(url)
        workflow = Workflow("storage", loop(add, max_iterations=count), human("ok", prompt="Go on?"), store=store)
        workflow.run({"value": expected}, run_id="run")
    for note in notes:
        expected = with_note(expected, note)
    with SqlStore(url) as store:
        assert store.get("run").scope["value"] == expected
    return stored_bytes(url) - before


def measure(setup: Setup) -> Iterator[Row]:
    count = setup.size(2000)
    for shape in SHAPES:
        title = f"Stored for {shape} that grows for {count:,} steps, against its final size"
        yield Row(title, grow(setup.new_database(), shape, count), count * SMALL, BYTES, within(5))
