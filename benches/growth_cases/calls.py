"""`send`, `complete` and a resume by one step, on a large run against one of a tenth of its size.

A sample sends two events, answers a gate, and resumes the run, which takes one step and waits again. Each call is timed
in the process that made the run, and then in a fresh process for each call. Such a process has its imports, its
workflow and one connection before the clock starts; whatever else the call opens is counted. At the end the run must
give back every answer and event.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from contenders import text
from perdure import Context, SqlStore, Workflow, agent, for_each, human, loop, sequence, wait_for
from probes import apart, interleaved, medians, timed

from . import MILLISECONDS, Row, Setup, connected, within

CALLS = ("`send`", "`send` with `key=`", "`complete`", "A resume by one step")
FRESH_SAMPLES, SAMPLES = 7, 15
ALL_SAMPLES = FRESH_SAMPLES + SAMPLES

answers_used: list[int] = []


class Side(NamedTuple):
    url: str
    shape: str
    size: int

    @property
    def gates(self) -> int:
        return self.size if self.shape == "open gates" else ALL_SAMPLES + 1


def use_answer(ok: int) -> None:
    answers_used.append(ok)


def keep_event(event: str, ctx: Context) -> None:
    ctx.scope.append("events", event)


def build(side: Side, store: SqlStore) -> Workflow:
    gate = sequence(human("ok", prompt="Go on?", answer_type=int), use_answer)
    if side.shape == "open gates":
        steps = [for_each("items", gate)]
    else:
        work = agent(lambda: text(), name="work", output_key="latest")
        steps = [loop(work, max_iterations=side.size), loop(gate, max_iterations=side.gates)]
    events = loop(sequence(wait_for("note", output_key="event"), keep_event), max_iterations=2 * ALL_SAMPLES)
    return Workflow("calls", *steps, events, store=store)


def time_call(workflow: Workflow, call: int, number: int) -> float:
    def resume() -> None:
        assert workflow.resume("run").status == "waiting"
        assert answers_used == [number]

    store = workflow.store
    actions = (
        lambda: store.send("run", "note", f"plain {number}"),
        lambda: store.send("run", "note", f"keyed {number}", key=str(number)),
        lambda: store.complete("run", f"ok[{number}]", number),
        resume,
    )
    answers_used.clear()
    return timed(actions[call]) * 1e3


def time_first_call(side: Side, call: int, number: int) -> float:
    with connected(side.url) as store:
        return time_call(build(side, store), call, number)


def finish(side: Side, workflow: Workflow) -> None:
    answers_used.clear()
    for number in range(ALL_SAMPLES, side.gates):
        workflow.store.complete("run", f"ok[{number}]", number)
    run = workflow.resume("run")
    assert run.status == "completed" and sorted(answers_used) == list(range(ALL_SAMPLES, side.gates))
    assert run.scope["events"] == [f"{kind} {number}" for number in range(ALL_SAMPLES) for kind in ("plain", "keyed")]
    assert sum(record.name == "work" for record in run.history) == side.size * (side.shape == "steps")


def compare(sides: list[Side]) -> Iterator[Row]:
    def here(side: Side, number: int) -> list[float]:
        return [time_call(workflows[side], call, number) for call in range(len(CALLS))]

    def fresh(side: Side, number: int) -> list[float]:
        return [apart(time_first_call, side, call, number) for call in range(len(CALLS))]

    with ExitStack() as stack:
        workflows = {side: build(side, stack.enter_context(SqlStore(side.url))) for side in sides}
        for side, workflow in workflows.items():
            open_gates = side.size if side.shape == "open gates" else 1
            assert len(workflow.run({"items": list(range(open_gates))}, run_id="run").pending) == open_gates
        sizes = f"{sides[0].size:,} against {sides[1].size:,} {sides[0].shape}"
        places = (("", here, range(SAMPLES)), (", in a fresh process", fresh, range(SAMPLES, ALL_SAMPLES)))
        for place, sample, numbers in places:
            for call, large, small in zip(CALLS, *map(medians, interleaved(sample, sides, numbers)), strict=True):
                yield Row(f"{call} at {sizes}{place}", large, small, MILLISECONDS, within(2))
        for side, workflow in workflows.items():
            finish(side, workflow)


def measure(setup: Setup) -> Iterator[Row]:
    for shape, size in (("steps", 10_000), ("open gates", 1000)):
        sizes = (setup.size(full, least=ALL_SAMPLES + 1) for full in (size, size // 10))
        yield from compare([Side(setup.new_database(), shape, size) for size in sizes])
