"""`perdure answer`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._base.errors import InvalidAnswer, InvalidArgument
from .._runs.approvals import Approve, Reject
from .._runs.questions import PendingResponse
from .arguments import add_command
from .output import brief, listed, note, report
from .stores import open_store
from .views import votes_text

if TYPE_CHECKING:
    from .._answers.fields import Field


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    parser = add_command(commands, common, answer, "answer a question")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("id", metavar="ID", help="the question's id, as `perdure pending` shows it")
    value = parser.add_argument("value", metavar="VALUE", help="read by the question's type: yes, 42, text, or JSON")
    # With nargs="?", argparse before Python 3.12 would miss a value that follows an option.
    value.required = False
    parser.add_argument("--by", metavar="NAME", help="who answers, for the run's history; a quorum needs it")
    parser.add_argument(
        "--set",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="changes one of a tool's arguments, or one field of the answer; may be repeated",
    )
    parser.add_argument("--reason", metavar="TEXT", help="with `no` to a tool's approval: what the model is told")


def answer(options: argparse.Namespace) -> None:
    with open_store(options) as store:
        run = store.get(options.run)
        before = run._question(options.id)
        try:
            value = _value(before, options) if before else None
        except InvalidAnswer as error:
            if before and before._is_open:
                raise InvalidAnswer(f"that does not answer {options.id!r} of run {run.id!r}. {error}") from None
            value = options.value  # The store says why the question is closed.
        store.complete(run.id, options.id, value := _as_answered(before, value), options.by)
        after = store.get(run.id)._question(options.id)
        assert before and after
        where, is_repeat, votes = f"{options.id} of run {run.id}", not before._is_open, after.votes
    is_counted = after._is_open and bool(votes)
    if is_repeat:
        line = (
            f"{where} already has the answer {brief(value)}" + f", from {listed(before._by)}" * bool(before._by) + "."
        )
    elif is_counted:
        given = votes_text(votes)
        line = f"Counted {brief(value)} for {where}. It stays open until {after.quorum} people agree; so far {given}."
    else:
        who = "The run has failed, so only" if run.status == "failed" else "A worker or"
        line = f"Answered {where} with {brief(value)}. {who} `perdure resume` goes on."
    data = {"run_id": run.id, "id": options.id, "value": value, "repeated": is_repeat}
    report(options, data | {"open": is_counted, "votes": votes} if after.quorum > 1 else data, [line])


def _as_answered(question: PendingResponse | None, value: Any) -> Any:
    """Text that differs from a question's answer only in case or surrounding spaces is a repeat of that answer."""
    from .._answers import from_text

    if not (question and question._fields["answer"] and isinstance(value, str)):
        return value
    given = question._value(question._fields["answer"][1])
    schema = {"type": "boolean"} if isinstance(given, bool) else {"const": given} if isinstance(given, str) else None
    return given if schema and from_text(schema, value) == given else value


def _value(question: PendingResponse, options: argparse.Namespace) -> Any:
    from .._answers.fields import fields_of, whole_field

    if options.value is None and (question.arguments_schema is not None or not options.set):
        raise InvalidArgument("give the answer after the question's id, as in `perdure answer RUN ID yes`")
    if question.arguments_schema is not None:
        return _decision(question, question.arguments_schema, options)
    if options.reason is not None:
        raise InvalidArgument(f"--reason is for a tool's approval, which {question.id!r} is not")
    if not options.set:
        return _read(whole_field(question._form_schema), options.value)
    if options.value is not None:
        raise InvalidArgument("give either the whole answer or --set, which starts from the question's initial value")
    fields, initial = fields_of(question._form_schema), question.initial
    known = {field.key for field in fields}
    kept = {key: value for key, value in initial.items() if key in known} if isinstance(initial, Mapping) else {}
    return kept | _changes(fields, options.set)


def _decision(question: PendingResponse, schema: dict[str, Any], options: argparse.Namespace) -> Any:
    from .._answers import from_text
    from .._answers.fields import argument_fields, whole_field

    if isinstance(whole := from_text({}, options.value), dict) and not (options.set or options.reason):
        return Approve(whole["arguments"]) if whole.keys() == {"arguments"} else whole
    if not _read(whole_field(question._form_schema), options.value):
        if options.set:
            raise InvalidArgument("--set changes the arguments of a call that is approved; leave it out with `no`")
        return Reject(options.reason) if options.reason else False
    if options.reason is not None:
        raise InvalidArgument("--reason is told to the model when a call is declined; leave it out with `yes`")
    given = question.data["arguments"]
    return Approve(given | _changes(argument_fields(schema, given), options.set)) if options.set else True


def _changes(fields: list[Field], settings: list[str]) -> dict[str, Any]:
    by_name, changes = {field.key: field for field in fields if field.key is not None}, {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals or (name := name.strip()) not in by_name or name in changes:
            names = f"each of {listed(list(by_name))} once" if by_name else "nothing here, as the answer has no fields"
            raise InvalidArgument(f"--set takes NAME=VALUE for {names}, not {setting!r}")
        try:
            changes[name] = _read(by_name[name], text)
        except InvalidAnswer as error:
            raise InvalidAnswer(f"{name}: {error}") from None
    return changes


def _read(field: Field, text: str) -> Any:
    from .._answers import from_text
    from .._answers.entry import read_entry
    from .._answers.numbers import number_readings, unmistakable

    if field.kind == "any":
        return from_text({}, text)
    value = read_entry(field, text, is_for_scripts=True)
    if field.kind in ("integer", "number") and len(readings := number_readings(text)) > 1 and str(value) != readings[0]:
        note(f"{text.strip()} is read as {unmistakable(readings[1])}; write {readings[0]} if you mean that")
    return value
