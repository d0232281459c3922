"""Reads what a person has typed into a field, in the inbox or on the command line."""

from __future__ import annotations

import contextlib
import csv
import itertools
import re
from collections.abc import Callable
from typing import Any

from .._base.errors import InvalidAnswer
from .dates import date_readings, datetime_readings, time_readings, with_month_name
from .fields import Field
from .numbers import number_readings, unmistakable
from .typed_text import from_text
from .wording import expected

_TIME_READERS: dict[str, Callable[[str], list[str]]] = {
    "date": date_readings,
    "date-time": datetime_readings,
    "time": time_readings,
}
_DECISIONS = {"approve": True, "approved": True, "reject": False, "rejected": False}
_LONGEST_NUMBER = 100


def read_entry(field: Field, text: str, *, is_for_scripts: bool, splits_at_commas: bool = True) -> Any:
    """Returns JSON-shaped data that fits the field, or raises `InvalidAnswer` with words for the person.

    With `is_for_scripts`, valid JSON and ISO 8601 are never doubted. Otherwise 1.200 is as ambiguous as 1,200.
    """
    value, options = from_text(field.declared, text, field.root), _options(field)
    if field.fits(value) and not _is_doubtful(field, text, value, is_for_scripts):
        return value
    if is_for_scripts and field.kind == "integer" and isinstance(value, float):
        options = []
    for option in options:
        if option.kind == "list" and not isinstance(value, list):
            readings = [_list(option, text, is_for_scripts, splits_at_commas)]
        else:
            readings = _readings(option, text)
        if readings and field.fits(readings[0]):
            return readings[0]
    if field.kind not in ("json", "list"):
        raise InvalidAnswer(f"Enter {expected(field)}.")
    if isinstance(value, list | dict):
        raise InvalidAnswer(f"Enter {expected(field)}. This does not fit: {field.problem_with(value)}.")
    raise InvalidAnswer(
        "This is not valid JSON. " * (field.kind == "json" and value == text) + f"Enter {expected(field)}."
    )


def _kinds(field: Field) -> set[str]:
    return {option.kind for option in field.alternatives}


def _options(field: Field) -> list[Field]:
    """The alternatives in the order in which they are tried.

    A number comes first, since it has the most readings. Text comes before an integer, which is then likely an id.
    """
    return sorted(field.alternatives, key=lambda option: {"number": 0, "text": 1}.get(option.kind, 2))


def _is_doubtful(field: Field, text: str, value: Any, is_for_scripts: bool) -> bool:
    """Whether a value that fits may yet not be what the person means."""
    kinds = _kinds(field)
    if {"number", "text"} <= kinds and isinstance(value, str):
        return True
    if "text" in kinds and type(value) is int and str(value) != text.strip():
        return not is_for_scripts or text.strip().startswith("0")
    if is_for_scripts:
        return False
    if "text" in kinds and value is None:
        return True
    if kinds & {"time", "date-time"}:
        return bool(re.search(r"(^|\s)[0-9]{2}:[0-9]{2}-", text))
    return bool(kinds & {"integer", "number"}) and len(number_readings(text)) > 1


def _readings(field: Field, text: str) -> list[Any]:
    """The one value that the text means, if any. It raises `InvalidAnswer` if there are two."""
    if field.kind in ("integer", "number"):
        return _number(field, text.strip())
    if field.kind == "text":
        return [text]
    if field.kind == "boolean":
        return [value for word, value in _DECISIONS.items() if word == text.strip().lower()]
    readings = _TIME_READERS[field.kind](text) if field.kind in _TIME_READERS else []
    if len(readings) > 1:
        raise _ambiguous(text, list(map(with_month_name, readings)))
    return list(readings)


def _number(field: Field, text: str) -> list[Any]:
    readings = number_readings(text) if len(text) < _LONGEST_NUMBER else []
    if field.kind == "integer":
        # Nobody writes a whole number with a decimal comma and three zeros.
        wholes = [reading for reading in readings if not reading.partition(".")[2].strip("0")]
        readings = wholes[:1] if "," in text else wholes
    if len(readings) > 1:
        raise _ambiguous(text, list(map(unmistakable, readings)))
    if field.is_decimal:
        return list(readings)
    is_whole = field.kind == "integer"
    return [int(each.partition(".")[0]) if is_whole or "." not in each else float(each) for each in readings]


def _ambiguous(text: str, readings: list[str]) -> InvalidAnswer:
    return InvalidAnswer(f"“{text.strip()}” can mean {' or '.join(readings)}. Enter the one that you mean.")


def _list(field: Field, text: str, is_for_scripts: bool, splits_at_commas: bool) -> list[Any]:
    text = text.strip()
    if re.match(r"\[\s*[\"{\[]", text):
        raise InvalidAnswer(f"This is not valid JSON. Enter {expected(field)}.")
    items = []
    for number, part in enumerate(_parts(field.item, text, splits_at_commas), 1):
        try:
            items.append(
                part
                if field.item.kind == "text" and field.item.fits(part)
                else read_entry(field.item, part, is_for_scripts=is_for_scripts)
            )
        except InvalidAnswer as error:
            raise InvalidAnswer(f"Item {number} is “{part:.50}”. {error}") from None
    return items


def _parts(item: Field, text: str, splits_at_commas: bool) -> list[str]:
    """Splits at line ends if there are any, or else at semicolons, or else at commas outside quotes."""
    takes_numbers = bool(_kinds(item) & {"integer", "number"}) and "text" not in _kinds(item)
    if "\n" in text or not splits_at_commas:
        parts = text.split("\n")
    else:
        text = text[1:-1] if re.fullmatch(r"\[[^][]*\]", text) else text
        parts = text.split(";" if ";" in text else ", " if takes_numbers and ", " in text else ",")
        if takes_numbers and not re.search(";|, ", text) and _has_doubtful_comma(item, parts):
            raise InvalidAnswer(
                f"A comma in “{text:.100}” can be inside a number or between two. Put a space after each comma "
                "between two, or leave out the commas within one."
            )
        if ";" not in text and '"' in text:
            with contextlib.suppress(csv.Error):  # The quotes are then part of the text.
                parts = next(csv.reader([text], skipinitialspace=True, strict=True))
    return [part.strip() for part in parts if part.strip()]


def _has_doubtful_comma(item: Field, parts: list[str]) -> bool:
    """Whether a comma could mark a fraction or a thousand. It cannot do so after a decimal point."""
    after = r"[0-9]+(\..*)?" if "number" in _kinds(item) else "[0-9]{3}"
    return any("." not in one and re.fullmatch(after, other) for one, other in itertools.pairwise(parts))
