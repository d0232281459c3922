"""A question as the controls of a form, and the posted form as an answer."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .. import _core
from .._answers import to_plain
from .._answers.entry import read_entry
from .._answers.fields import Field, argument_fields, fields_of, whole_field
from .._answers.numbers import unmistakable
from .._answers.wording import expected
from .._base.errors import InvalidAnswer
from .._base.escaping import printable
from .._runs.approvals import Approve, Reject
from .._runs.questions import PendingResponse
from .._values import encode
from ._showing import DIRECTION_MARKS

# It stands for a value that is not there, since None is a value.
_ABSENT: Any = ...
_LONG_TEXT = 300


class FormErrors(Exception):
    """Holds a message for each control, by its name, whose text cannot be used, or a remark on the whole form."""

    def __init__(self, messages: dict[str, str], remark: str = "") -> None:
        self.messages, self.remark = messages, remark


@dataclass
class Control:
    name: str
    field: Field
    #: The value that fills the control, and the one that a blank control stands for.
    initial: Any = _ABSENT
    default: Any = _ABSENT

    @property
    def widget(self) -> str:
        kind = self.field.kind
        if kind in ("boolean", "choice"):
            return "select"
        return "textarea" if kind in ("text", "list", "json", "any") else "input"

    @property
    def options(self) -> list[tuple[str, str]]:
        """The options of a list. Each is posted as JSON, which keeps 1 apart from "1"."""
        if self.field.kind == "boolean":
            return [("true", "Yes"), ("false", "No")]
        names = self.field.schema.get("enumNames", ())
        labels = names if len(names) == len(self.field.choices) else self.field.choices
        return [(json.dumps(choice), str(label)) for choice, label in zip(self.field.choices, labels, strict=True)]

    @property
    def is_optional(self) -> bool:
        return not self.field.is_required or self.field.is_nullable

    @property
    def filling(self) -> Any:
        return self.default if self.initial is _ABSENT else self.initial

    @cached_property
    def text(self) -> str:
        """What the control holds until someone types."""
        value, kind = self.filling, self.field.kind
        if value is _ABSENT or value is None:
            return ""
        if self.widget == "select":
            return json.dumps(value)
        if kind == "list" and isinstance(value, list) and all(map(_fits_a_line, value)):
            return "\n".join(unmistakable(str(item)) if _is_plain_float(item) else str(item) for item in value)
        if isinstance(value, str) and kind != "json" and not (kind == "any" and value.lstrip().startswith(("{", "["))):
            return value
        return json.dumps(value, indent=2, ensure_ascii=False)

    @property
    def is_long(self) -> bool:
        return len(self.text) > _LONG_TEXT or self.text.count("\n") > 5

    @property
    def splits_at_commas(self) -> bool:
        """If an item had a comma from the start, the last line that is left over must not be split at it."""
        return not isinstance(self.filling, list) or not any({",", ";"} & set(str(item)) for item in self.filling)

    @property
    def hint(self) -> str:
        # A single value that is filled in is its own example.
        words = "" if self.widget == "select" or (self.widget == "input" and self.text) else expected(self.field)
        words = words if self.splits_at_commas else words.replace(" or with commas between", "").partition(", such")[0]
        return "" if words in ("text", "") else f"{words[0].upper()}{words[1:]}."

    @property
    def warning(self) -> str:
        has_marks = DIRECTION_MARKS.search(self.text)
        return "This holds invisible marks that change the order in which its characters appear." if has_marks else ""

    def is_unchanged(self, text: str) -> bool:
        """Browsers change line ends, and a page cannot hold a NUL."""
        shown = self.text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")
        return text == (shown if self.widget == "textarea" else shown.replace("\n", ""))

    def read(self, text: str, is_from_page: bool) -> Any:
        """Returns the value, or `_ABSENT` to leave the field out. A script's form was not filled by a page."""
        field = self.field
        if is_from_page and self.filling is not _ABSENT and self.is_unchanged(text) and field.fits(self.filling):
            return self.filling
        if text in dict(self.options) and self.widget == "select":
            return json.loads(text)
        if text.strip():
            value = read_entry(field, text, is_for_scripts=not is_from_page, splits_at_commas=self.splits_at_commas)
            if field.kind != "any":
                return value
            # A question without a type would take mistyped JSON as a string.
            if value == text and text.lstrip().startswith(("{", "[")):
                raise InvalidAnswer("This is not valid JSON. Mend it, or put it in double quotes if it is text.")
            return text if is_from_page and isinstance(self.filling, str) and not isinstance(value, str) else value
        was_cleared = is_from_page and bool(self.text)
        if not field.is_required and not was_cleared:
            return _ABSENT
        if field.is_nullable:
            return None
        empty = {"text": "" if field.key is not None else _ABSENT, "list": []}.get(field.kind, _ABSENT)
        if empty is not _ABSENT and field.fits(empty):
            return empty
        if field.is_required:
            raise InvalidAnswer("Choose one." if self.widget == "select" else f"Enter {expected(field)}.")
        return _ABSENT


#: What the buttons Approve and Reject post.
_DECISION = Control("value", whole_field({"type": "boolean"}))


def _is_plain_float(item: Any) -> bool:
    return isinstance(item, float) and "e" not in str(item)


def _fits_a_line(item: Any) -> bool:
    if isinstance(item, str):
        return item == item.strip() and len(item.splitlines()) == 1 and not item.startswith("[")
    return type(item) in (int, float)


class HtmlForm:
    """The controls of one question for one person.

    They hold that person's own vote, or their own answer that could not be used. They never hold anyone else's, which
    this person could send without noticing.
    """

    def __init__(self, question: PendingResponse, name: str) -> None:
        self._question, self.is_approval = question, question.arguments_schema is not None
        given = [([by], value) for by, value, _ in question._fields["votes"]] + [question._fields["rejected_answer"]]
        own = [value for names, value in filter(None, given) if any(is_same_person(name, each) for each in names)]
        #: Whether the controls hold an earlier answer of this person's.
        self.holds_own_answer = bool(own)
        last = question._value(own[0]) if own else None
        if question.arguments_schema is not None:
            self._arguments: dict[str, Any] = question.data["arguments"]
            values = last.get("arguments", self._arguments) if isinstance(last, dict) else self._arguments
            fields = argument_fields(question.arguments_schema, {**self._arguments, **values})
            self.controls = [_control("argument", field, values) for field in fields]
        else:
            initial = _plain(last if own else question.initial)
            self.controls = [_control("value", field, initial) for field in fields_of(question._form_schema)]
        whole = None if self.is_approval else self.controls[0].field
        is_yes_or_no = whole is not None and (whole.key, whole.kind, whole.is_nullable) == (None, "boolean", False)
        #: Whether the answer is given with the buttons Approve and Reject.
        self.has_decision = self.is_approval or is_yes_or_no
        self.controls = [] if is_yes_or_no else self.controls

    def answer(self, posted: Mapping[str, str]) -> Any:
        """Returns the answer, or raises `FormErrors`."""
        if "agree" in posted:
            votes = {vote_key(by, at): value for by, value, at in self._question._fields["votes"]}
            if posted["agree"] not in votes:
                raise FormErrors({}, "The answer that you agreed with has been changed since.")
            return self._question._value(votes[posted["agree"]])
        if not self.has_decision:
            values = _values(self.controls, posted)
            return _checked(self._question.schema, values.get(None, values))
        approves, reason = _values([_DECISION], posted)[None], posted.get("reason", "").strip()
        if not self.is_approval:
            return approves
        if not approves:
            return Reject(reason)
        if reason:
            raise FormErrors({"reason": "A reason is sent only with Reject. Clear it to approve."})
        sent = [each for each in self.controls if each.name in posted]
        edited = [each for each in sent if not each.is_unchanged(posted[each.name])]
        # A script may post only the decision, which then holds for the model's arguments.
        arguments: dict[Any, Any] = self._arguments | {each.field.key: each.initial for each in sent}
        arguments |= {each.field.key: _ABSENT for each in edited} | _values(edited, posted)
        arguments = {key: value for key, value in arguments.items() if value is not _ABSENT}
        is_changed = arguments != self._arguments
        return Approve(_checked(self._question.arguments_schema or {}, arguments) if is_changed else None)


def is_same_person(one: str, other: str) -> bool:
    return _core.is_same_person(printable(one), printable(other))


def vote_key(by: str, at: int) -> str:
    """Names one vote, and not a later one of the same person."""
    return f"{at}:{by.encode().hex()}"


def _checked(schema: dict[str, Any], whole: Any) -> Any:
    """Each field fits by itself, but a schema may have rules that span fields."""
    if schema and (problem := _core.schema_problem(json.dumps(schema), encode(whole, "answer"))):
        raise FormErrors({}, f"It does not fit the question: {problem}.")
    return whole


def _plain(value: Any) -> Any:
    """A question without a type may start from any value, and a form can hold only JSON."""
    try:
        return _ABSENT if value is None else to_plain(value)
    except InvalidAnswer:
        return _ABSENT


def _control(prefix: str, field: Field, values: Any) -> Control:
    if field.key is None:
        return Control(prefix, field, values)
    initial = values.get(field.key, _ABSENT) if isinstance(values, Mapping) else _ABSENT
    return Control(f"{prefix}.{field.key}", field, initial, field.schema.get("default", _ABSENT))


def _values(controls: list[Control], posted: Mapping[str, str]) -> dict[str | None, Any]:
    values, messages = {}, {}
    for control in controls:
        try:
            if (value := control.read(posted.get(control.name, ""), "asked" in posted)) is not _ABSENT:
                values[control.field.key] = value
        except InvalidAnswer as error:
            messages[control.name] = str(error)
    if messages:
        raise FormErrors(messages)
    return values
