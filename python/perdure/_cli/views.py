"""Runs and questions, as data for --json and as lines for people."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from .._runs.questions import PendingResponse
from .._runs.records import Status, StepRecord
from .._runs.run import Run
from .._runs.views.attachments import described
from .._values.traversal import attachments_in
from .json_form import readable
from .output import brief, clock, table

_ATTACHMENTS = 20


def _fields(source: object, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}


def summary_data(run: Run) -> dict[str, Any]:
    return _fields(run, "id workflow version status labels created_at updated_at wake_at")


def question_data(question: PendingResponse) -> dict[str, Any]:
    return _fields(question, "run_id id prompt workflow schema data asked_at deadline rejected")


def outcome_data(run: Run) -> dict[str, Any]:
    pending = [question_data(question) for question in run.pending]
    return (
        summary_data(run) | {"output": readable(lambda: run.output), "pending": pending} | _fields(run, "error usage")
    )


def run_data(run: Run) -> dict[str, Any]:
    return outcome_data(run) | {"scope": run.scope, "history": [_record_data(record) for record in run.history]}


def _record_data(record: StepRecord) -> dict[str, Any]:
    fields = _fields(record, "path kind status at attempt writes deleted error missing detail by usage")
    return fields | {"result": readable(lambda: record.result)}


def labels_text(run: Run) -> str:
    return " ".join(f"{name}={value}" for name, value in run.labels.items())


def question_lines(question: PendingResponse) -> Iterator[str]:
    yield f"{question.run_id}  {question.id}  ({question.workflow}, asked {clock(question.asked_at)})"
    # Each line of a prompt gets a bar, so that it cannot pass for another question.
    yield from (f"  | {line}" for line in question.prompt.split("\n"))
    for key, text, attachments in _values(question.data):
        yield f"  {key} = {text}"
        yield from (f"    {line}" for line in attachments)
    yield f"  Answer: {_expected(question.schema)}"
    if question.deadline:
        yield f"  Deadline: {clock(question.deadline)}"
    if question.rejected:
        yield f"  The last answer was rejected: {question.rejected}"


def _expected(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return "one of " + ", ".join(map(str, schema["enum"]))
    words = {"boolean": "yes or no", "integer": "a whole number", "number": "a number", "string": "text"}
    if word := words.get(str(schema.get("type"))):
        return f"{word} ({schema['format']})" if "format" in schema else word
    return f"JSON that fits {brief(schema, None)}" if schema else "text or JSON"


def outcome_lines(run: Run) -> Iterator[str]:
    facts = {
        "Run": run.id,
        "Workflow": run.workflow + (f" (version {run.version})" if run.version else ""),
        "Status": str(run.status),
        "Labels": labels_text(run),
        "Created": clock(run.created_at),
        "Updated": clock(run.updated_at),
        "Wakes": clock(run.wake_at),
        "Tokens": f"{run.usage.input_tokens} in, {run.usage.output_tokens} out" if run.usage.total_tokens else "",
        "Output": brief(readable(lambda: run.output)) if run.status is Status.COMPLETED else "",
        "Error": str(run.error or ""),
    }
    yield from table(fact for fact in facts.items() if fact[1])
    yield from _section("Questions", [f"  {line}" for question in run.pending for line in question_lines(question)])


def run_lines(run: Run) -> Iterator[str]:
    yield from outcome_lines(run)
    steps = [(clock(record.at), record.path, record.status, _remark(record)) for record in run.history]
    yield from _section("History", table(steps, "  "))
    rows = []
    for key, text, attachments in _values(run.scope):
        rows += [(key, text), *(("", line) for line in attachments)]
    yield from _section("Scope", table(rows, "  "))


def _values(stored: Mapping[str, Any]) -> Iterator[tuple[str, str, list[str]]]:
    """Yields each key, its value in brief, and a line for each attachment that the brief form has cut off."""
    for key in stored:
        value = readable(partial(stored.__getitem__, key))
        text = brief(value)
        hidden = [attachment for attachment in attachments_in(value) if brief(attachment, None) not in text]
        lines = [f"attached: {described(attachment)}" for attachment in hidden[:_ATTACHMENTS]]
        if len(hidden) > len(lines):
            lines.append(f"attached: {len(hidden) - len(lines):,} more")
        yield key, text, lines


def _remark(record: StepRecord) -> str:
    if record.error:
        return f"attempt {record.attempt}: {record.error}"
    result = brief(readable(lambda: record.result), 80) if record._result else ""
    return " ".join(filter(None, [record.detail, result, record.by and f"by {record.by}"]))


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *lines] if lines else []
