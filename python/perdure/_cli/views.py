"""Runs, questions and events, as data for --json and as lines for people."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sized
from functools import partial
from typing import Any

from .._runs.events import Event
from .._runs.questions import PendingResponse
from .._runs.records import Status, StepRecord
from .._runs.run import Run
from .._runs.views.attachments import described
from .._runs.views.batches import Batch, Fold, Progress
from .._runs.views.previews import preview_of
from .._runs.views.waits import WAIT_WORDS
from .._runs.waits import Cancellation, Wait
from .._values.traversal import attachments_in
from .json_form import readable
from .output import brief, clock, listed, table

_ATTACHMENTS, _ROWS, _CELL = 20, 20, 40


def _fields(source: object, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}


def summary_data(run: Run) -> dict[str, Any]:
    return _fields(run, "id workflow version status labels created_at updated_at wake_at")


def question_data(question: PendingResponse) -> dict[str, Any]:
    fields = _fields(
        question, "run_id id prompt workflow schema data asked_at deadline rejected quorum arguments_schema"
    )
    return fields | {"initial": readable(lambda: question.initial), "votes": readable(lambda: question.votes)}


def _result_data(run: Run) -> dict[str, Any]:
    pending = [question_data(question) for question in run.pending]
    return (
        summary_data(run) | {"output": readable(lambda: run.output), "pending": pending} | _fields(run, "error usage")
    )


def outcome_data(run: Run, below: list[PendingResponse]) -> dict[str, Any]:
    """`below` holds the questions of the child runs that it waits for."""
    standing = _fields(run, "parent priority cancellation waiting_for")
    return _result_data(run) | standing | {"child_questions": [question_data(question) for question in below]}


def run_data(run: Run, below: list[PendingResponse]) -> dict[str, Any]:
    history = [_record_data(record) for record in run.history]
    batches = [_batch_data(batch) for batch in Progress(run._past).batches.values()]
    return outcome_data(run, below) | {
        "children": run.children,
        "batches": batches,
        "scope": run.scope,
        "history": history,
    }


def _batch_data(batch: Batch) -> dict[str, Any]:
    return _fields(batch, "step total completed waiting failed usage")


def event_data(event: Event) -> dict[str, Any]:
    data = event.data
    if isinstance(data, StepRecord):
        data = _record_data(data)
    elif isinstance(data, Run):
        data = _result_data(data)
    return _fields(event, "id kind run_id workflow path attempt is_repeat") | {"data": data}


def event_line(event: Event) -> str:
    if isinstance(data := event.data, StepRecord):
        remark = _remark(data)
    elif isinstance(data, Run):
        remark = f"{data.status}: {data.error}" if data.error else str(data.status)
    else:
        remark = "" if data is None else brief(data)
    kind = f"{event.kind} (repeat)" if event.is_repeat else event.kind
    return "  ".join(filter(None, [event.id, event.path, kind, remark]))


def _record_data(record: StepRecord) -> dict[str, Any]:
    fields = _fields(record, "path kind status at attempt writes deleted error missing detail by usage outcome")
    return fields | {
        "seconds": None if record.duration is None else record.duration.total_seconds(),
        "result": readable(lambda: record.result),
    }


def labels_text(run: Run) -> str:
    return " ".join(f"{name}={value}" for name, value in run.labels.items())


def question_lines(question: PendingResponse) -> Iterator[str]:
    yield f"{question.run_id}  {question.id}  ({question.workflow}, asked {clock(question.asked_at)})"
    # Each line of a prompt gets a bar, so that it cannot pass for another question.
    yield from (f"  | {line}" for line in question.prompt.split("\n"))
    for key, text, lines in _values(question.data):
        yield f"  {key} = {text}"
        yield from (f"    {line}" for line in lines)
    yield f"  Answer: {_expected(question)}"
    if (initial := readable(lambda: question.initial)) is not None:
        yield f"  Initial value: {brief(initial)}"
    if question.quorum > 1:
        given = votes_text(question.votes) or "nobody has answered"
        yield f"  {question.quorum} people have to agree, each with --by; so far {given}"
    if question.deadline:
        yield f"  Deadline: {clock(question.deadline)}"
    if question.rejected:
        yield f"  The last answer was rejected: {question.rejected}"


def votes_text(votes: Mapping[str, Any]) -> str:
    return listed([f"{name}: {brief(vote)}" for name, vote in votes.items()])


def _expected(question: PendingResponse) -> str:
    from .._answers.fields import fields_of, whole_field
    from .._answers.wording import expected

    if question.arguments_schema is not None:
        return "yes, also with --set NAME=VALUE to change an argument; or no, also with --reason"
    schema = question._form_schema
    has_fields = fields_of(schema)[0].key is not None
    return expected(whole_field(schema)) + "; or --set NAME=VALUE for each" * has_fields


def outcome_lines(run: Run, below: list[PendingResponse]) -> Iterator[str]:
    facts = {
        "Run": run.id,
        "Workflow": run.workflow + (f" (version {run.version})" if run.version else ""),
        "Status": str(run.status),
        "Cancelled": _cancellation_text(run.cancellation) if run.cancellation else "",
        "Parent": run.parent or "",
        "Priority": str(run.priority or ""),
        "Labels": labels_text(run),
        "Created": clock(run.created_at),
        "Updated": clock(run.updated_at),
        "Wakes": clock(run.wake_at),
        "Tokens": f"{run.usage.input_tokens} in, {run.usage.output_tokens} out" if run.usage.total_tokens else "",
        "Output": brief(readable(lambda: run.output)) if run.status is Status.COMPLETED else "",
        "Error": str(run.error or ""),
    }
    yield from table(fact for fact in facts.items() if fact[1])
    yield from _section("Waiting for", table(map(_wait_row, run.waiting_for[:_ROWS]), "  ") + _more(run.waiting_for))
    yield from _section("Questions", _questions_lines(run.pending))
    yield from _section("Questions of child runs", _questions_lines(below[:_ROWS]) + _more(below))
    if below:
        yield "  Give `perdure answer` the child's id, which is first on the question's line."


def _cancellation_text(cancellation: Cancellation) -> str:
    by, reason = cancellation.by, cancellation.reason
    return clock(cancellation.at) + (f" by {by}" if by else "") + (f": {reason}" if reason else "")


def _wait_row(wait: Wait) -> tuple[str, str]:
    details = [f"at {wait.path}" if wait.path else "", f"until {clock(wait.until)}" if wait.until else ""]
    return f"{WAIT_WORDS[wait.kind]} {wait.name}", ", ".join(filter(None, details))


def _questions_lines(questions: list[PendingResponse]) -> list[str]:
    return [f"  {line}" for question in questions for line in question_lines(question)]


def _more(items: Sized) -> list[str]:
    return [f"  and {len(items) - _ROWS:,} more (--json has them)"] * (len(items) > _ROWS)


def run_lines(run: Run, below: list[PendingResponse]) -> Iterator[str]:
    yield from outcome_lines(run, below)
    yield from _section("Children", [f"  {child}" for child in run.children[:_ROWS]] + _more(run.children))
    progress = Progress(run._past)
    yield from _section("Items", [line for batch in progress.batches.values() for line in _batch_lines(batch)])
    steps = [_history_row(run, row) for row in progress.folded(record.path for record in run.history)]
    yield from _section("History", table(steps, "  "))
    rows = []
    for key, text, lines in _values(run.scope):
        rows += [(key, text), *(("", line) for line in lines)]
    yield from _section("Scope", table(rows, "  "))


def _batch_lines(batch: Batch) -> list[str]:
    return [f"  {batch.step}: {batch.summary}", *table(batch.failures, "    ")]


def _history_row(run: Run, row: int | Fold) -> tuple[str, str, str, str]:
    if isinstance(row, Fold):
        return clock(run.history[row.last].at), row.path, "", f"{row.remark} (--json has them)"
    record = run.history[row]
    return clock(record.at), record.path, record.outcome or record.status, _remark(record)


def _values(stored: Mapping[str, Any]) -> Iterator[tuple[str, str, list[str]]]:
    """Yields each key, its value in brief, and lines for a frame's first rows or for cut-off attachments."""
    for key in stored:
        value = readable(partial(stored.__getitem__, key))
        preview = preview_of(value, _CELL)
        text = preview.caption if preview else brief(value)
        hidden = [attachment for attachment in attachments_in(value) if brief(attachment, None) not in text]
        lines = [f"attached: {described(attachment)}" for attachment in hidden[:_ATTACHMENTS]]
        if len(hidden) > len(lines):
            lines.append(f"attached: {len(hidden) - len(lines):,} more")
        yield key, text, [*(table([preview.headings, *preview.rows]) if preview else ()), *lines]


def _remark(record: StepRecord) -> str:
    if record.error:
        return f"attempt {record.attempt}: {record.error}"
    result = brief(readable(lambda: record.result), 80) if record._result else ""
    return " ".join(filter(None, [record.detail, result, record.by and f"by {record.by}"]))


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *lines] if lines else []
