"""A question as the controls of a form, and the posted form as an answer."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._answers import to_plain
from .._answers.entry import read_entry
from .._answers.fields import Field, argument_fields, fields_of
from .._answers.wording import expected
from .._base.errors import InvalidAnswer
from .._runs.approvals import Approve, Reject
from .._runs.questions import PendingResponse

# It stands for a value that is not there, since None is a value.
_ABSENT: Any = ...
_LONG_TEXT = 300


class FormErrors(Exception):
    """Holds a message for each control, by its name, whose text cannot be used."""

    def __init__(self, messages: dict[str, str]) -> None:
        self.messages = messages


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
        return [(json.dumps(choice), str(choice)) for choice in self.field.choices]

    @property
    def is_optional(self) -> bool:
        return not self.field.is_required or self.field.is_nullable

    @property
    def filling(self) -> Any:
        return self.default if self.initial is _ABSENT else self.initial

    @property
    def text(self) -> str:
        """What the control holds until someone types."""
        value, kind = self.filling, self.field.kind
        if value is _ABSENT or value is None:
            return ""
        if self.widget == "select":
            return json.dumps(value)
        if kind == "list" and isinstance(value, list) and all(map(_fits_a_line, value)):
            return "\n".join(map(str, value))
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
            value = read_entry(field, text, trusts_points=not is_from_page, splits_at_commas=self.splits_at_commas)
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


def _fits_a_line(item: Any) -> bool:
    if isinstance(item, str):
        return item == item.strip() and len(item.splitlines()) == 1 and not item.startswith("[")
    return type(item) in (int, float)


class Form:
    """The controls of one question. After an answer that could not be used, they hold that answer."""

    def __init__(self, question: PendingResponse) -> None:
        self.is_approval = question.arguments_schema is not None
        last = question._value(question._fields["rejected_answer"])
        if question.arguments_schema is not None:
            self._arguments: dict[str, Any] = question.data["arguments"]
            values = last.get("arguments", self._arguments) if isinstance(last, dict) else self._arguments
            fields = argument_fields(question.arguments_schema, {**self._arguments, **values})
            self.controls = [_control("argument", field, values, {}) for field in fields]
        else:
            defaults = json.loads(question._fields["field_defaults"] or "{}")
            initial = _plain(question.initial if last is None else last)
            self.controls = [_control("value", field, initial, defaults) for field in fields_of(question.schema)]
        whole = None if self.is_approval else self.controls[0].field
        is_yes_or_no = whole is not None and (whole.key, whole.kind, whole.is_nullable) == (None, "boolean", False)
        #: Whether the answer is given with the buttons Approve and Reject.
        self.has_decision = self.is_approval or is_yes_or_no
        self._decision = Control("value", Field.of(None, {"type": "boolean"}, {}))
        self.controls = [] if is_yes_or_no else self.controls

    def answer(self, posted: Mapping[str, str]) -> Any:
        """Returns the answer, or raises `FormErrors`."""
        if not self.has_decision:
            values = _values(self.controls, posted)
            return values.get(None, values)
        approves, reason = _values([self._decision], posted)[None], posted.get("reason", "").strip()
        if not self.is_approval:
            return approves
        if not approves:
            return Reject(reason)
        if reason:
            raise FormErrors({"reason": "A reason is sent only with Reject. Clear it to approve."})
        edited = [each for each in self.controls if each.name in posted and not each.is_unchanged(posted[each.name])]
        kept = {each.field.key: each.initial for each in self.controls if each not in edited}
        changes = _values(edited, posted)
        arguments = {str(key): value for key, value in (kept | changes).items() if value is not _ABSENT}
        return Approve(None if arguments == self._arguments else arguments)


def _plain(value: Any) -> Any:
    """A question without a type may start from any value, and a form can hold only JSON."""
    try:
        return _ABSENT if value is None else to_plain(value)
    except InvalidAnswer:
        return _ABSENT


def _control(prefix: str, field: Field, values: Any, defaults: Mapping[str, Any]) -> Control:
    if field.key is None:
        return Control(prefix, field, values)
    initial = values.get(field.key, _ABSENT) if isinstance(values, Mapping) else _ABSENT
    return Control(
        f"{prefix}.{field.key}", field, initial, defaults.get(field.key, field.schema.get("default", _ABSENT))
    )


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
