"""Text with the scope's keys in braces."""

from __future__ import annotations

import re
import string
from typing import Any, Literal

from .._base.attachments import Attachment
from .._base.errors import InvalidArgument, InvalidWorkflow
from .._values.missing import is_missing, missing_as_none
from .._values.records import is_a
from .call import Call
from .callback import missing_argument

_JSON_START = re.compile(r"""\{(\s*(["'}]|\.\.\.|…|//)|\s+\w+\s*:)""")
# These patterns find the fields inside a JSON example. Outside the example's strings, a field's format may have no
# spaces or quotes, which tells it from an object such as `{key: "value"}`.
_KEY = r"(?!\d+\b)[\w-]+(\.\w+|\[[^][{}]*\])*(![rsa])?"
_FIELD = re.compile(r"\{" + _KEY + r"""(:[^\s"'{}]*)?\}""")
_QUOTED_FIELD = re.compile(r"\{" + _KEY + r"""(:[^"{}]*)?\}""")
_ESCAPED_FIELD = re.compile(r"\{\{[\w .-]*\}\}")
_ANY_FIELD = re.compile(r"\{[^{}]*(\{[^{}]*\}[^{}]*)*\}")
_LOOKUP = re.compile(r"\.([^.[]+)|\[([^]]+)\]")
_AS_REPR = ("r", "a")
_WIDTH = re.compile(r"(?:.?[<>=^])?[-+ ]?z?#?(\d*)", re.DOTALL)
_FRAMES = ("pandas.DataFrame", "pandas.Series", "polars.DataFrame", "polars.Series")


class Template:
    """A text in `str.format` syntax, in which JSON needs no escaping.

    Values are put in only once, so any braces in them stay braces. The `reader` of an id is None.
    """

    def __init__(self, what: str, text: str, *, reader: Literal["model", "person"] | None = "model") -> None:
        self._what, self._reader = what, reader
        try:
            try:
                self._text, keys = text, _keys(text)
            except ValueError:
                self._text = _with_json_escaped(text)
                keys = _keys(self._text)
        except ValueError as error:
            raise InvalidWorkflow(f"{what} is not a template: {error}; write a literal brace as {{{{ or }}}}") from None
        self.keys = list(dict.fromkeys(keys))

    def render(self, call: Call, **given: str) -> str:
        return self._format(call, self._text, self._read(call, given))

    def values(self, call: Call, **given: str) -> list[Any]:
        """The values that the fields show, except those whose class writes its own text and so may hide its parts."""
        formatter, values = string.Formatter(), self._read(call, given)
        fields = ((field, conversion) for _, field, _, conversion in formatter.parse(self._text) if field)
        shown = (self._field(call, field, conversion, values) for field, conversion in fields)
        return [value for value in shown if isinstance(value, Attachment) or not _has_own_text(value)]

    def _read(self, call: Call, given: dict[str, str]) -> dict[str, Any]:
        for key in self.keys:
            if key not in call.scope and key not in given:
                raise missing_argument(call, key)
        return {key: given[key] if key in given else call.scope[key] for key in self.keys}

    def _format(self, call: Call, text: str, values: dict[str, Any]) -> str:
        formatter, parts = string.Formatter(), []
        for literal, field, spec, conversion in formatter.parse(text):
            parts.append(literal)
            if field is None:
                continue
            value, spec = self._field(call, field, conversion, values), self._format(call, spec or "", values)
            if self._hides_empty_cells(call, field, conversion):
                if _is_empty_cell(call, field, value):
                    parts.append(_blank(spec))
                    continue
                value = missing_as_none(value)
            shown = self._full_text(field, value, conversion)
            parts.append(format(formatter.convert_field(value, conversion) if shown is None else shown, spec))
        return "".join(parts)

    def _hides_empty_cells(self, call: Call, field: str, conversion: str | None) -> bool:
        """A model is shown no NaN, since any may have come from a frame. A person misses only those that surely did."""
        if conversion in _AS_REPR or self._reader is None:
            return False
        return self._reader == "model" or _is_from_frame(call, field)

    def _field(self, call: Call, field: str, conversion: str | None, values: dict[str, Any]) -> Any:
        """Looks a field up as `str.format` does. A dot also finds a dict's key, and an empty cell has no parts."""
        value = values[key := _key_of(field)]
        if _LOOKUP.sub("", field[len(key) :]):
            raise ValueError(f"only .name and [key] may follow the key in {{{field}}} in {self._what}")
        for attribute, name in _LOOKUP.findall(field, len(key)):
            if _is_empty_cell(call, field, value) and self._hides_empty_cells(call, field, conversion):
                break
            if type(value) is dict and (attribute in value or not hasattr(value, attribute)):
                value = self._entry(call, field, value, attribute or _subscript(name))
            else:
                value = getattr(value, attribute) if attribute else value[_subscript(name)]
        return value

    def _entry(self, call: Call, field: str, entries: dict[Any, Any], key: str | int) -> Any:
        if key not in entries:
            fix = "; for the frame's index, give for_each an index_key=" * _is_from_frame(call, field)
            raise KeyError(f"{{{field}}} in {self._what} needs {key!r}, but finds only {list(entries)!r:.500}{fix}")
        return entries[key]

    def _full_text(self, field: str, value: Any, conversion: str | None) -> str | None:
        """The whole text of a value that `format` would shorten or garble, and None for any other value."""
        if isinstance(value, str | int | float):
            return None
        from .._text import BINARY, as_text, is_tabular, values_in

        if not isinstance(value, BINARY) and not is_tabular(value) and _has_own_text(value):
            return None
        parts = list(values_in(value))
        if conversion not in _AS_REPR and any(isinstance(part, BINARY) for part in parts):
            raise InvalidArgument(
                f"{{{field}}} in {self._what} holds bytes, which are not text; decode them in an earlier step, "
                f"or write {{{field}!r}} to show them as Python does"
            )
        # A sqlite3 row is converted too, because it would print as its memory address.
        return as_text(value) if any(is_tabular(part) or is_a(part, "sqlite3", "Row") for part in parts) else None


def _key_of(field: str) -> str:
    return re.split(r"[.\[]", field)[0]


def _subscript(name: str) -> str | int:
    return int(name) if name.isdecimal() else name


def _is_empty_cell(call: Call, field: str, value: Any) -> bool:
    """None counts only in what comes from a frame. Elsewhere it is a value like any other."""
    return is_missing(value) or (value is None and _is_from_frame(call, field))


def _is_from_frame(call: Call, field: str) -> bool:
    """Whether the field begins with the item or the index of an enclosing `for_each` over a frame or a series."""
    key = _key_of(field)
    keys = next((keys for keys in call.for_each_keys if key in (keys.item_key, keys.index_key)), None)
    source = None if keys is None else call.task.scope().get(keys.items_key)
    return source is not None and source.kind() in _FRAMES


def _blank(spec: str) -> str:
    """As many spaces as the format is wide, so that columns stay aligned."""
    width = _WIDTH.match(spec)
    return " " * int(width[1]) if width and width[1] else ""


def _has_own_text(value: Any) -> bool:
    """Whether the value's class defines `__str__` or `__format__`, other than through pydantic's base."""
    writers = (cls for cls in type(value).__mro__[:-1] if {"__str__", "__format__"} & vars(cls).keys())
    return any(not cls.__module__.startswith("pydantic.") for cls in writers)


def _keys(text: str) -> list[str]:
    keys = []
    for _, field, spec, _ in string.Formatter().parse(text):
        if field is not None:
            key = _key_of(field)
            if not re.fullmatch(r"[\w-]+", key) or key.isdigit():
                raise ValueError(f"{{{field}}} does not name a key")
            keys += [key, *_keys(spec or "")]
    return keys


def _with_json_escaped(text: str) -> str:
    """Doubles the braces of each JSON object, except those of the template's fields inside it."""
    parts, at, depth, in_string = [], 0, 0, False
    while at < len(text):
        piece = escaped = text[at]
        if not depth and text.startswith(("{{", "}}"), at):
            piece = escaped = piece * 2
        elif not depth and not _JSON_START.match(text, at):
            piece = escaped = field[0] if (field := _ANY_FIELD.match(text, at)) else piece
        elif field := _ESCAPED_FIELD.match(text, at) or (_QUOTED_FIELD if in_string else _FIELD).match(text, at):
            piece = escaped = field[0]
        elif text.startswith(('\\"', "\\\\"), at):
            piece = escaped = text[at : at + 2]
        elif piece in '"\n':
            in_string = piece == '"' and not in_string
        elif piece in "{}":
            escaped = piece * 2
            depth += 0 if in_string else 1 if piece == "{" else -1
        parts.append(escaped)
        at += len(piece)
    if depth:
        raise ValueError("a JSON object in it is not closed")
    return "".join(parts)
