"""Reads what a person has typed into a field, in the inbox or on the command line."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable
from typing import Any

from .._base.errors import InvalidAnswer
from .dates import date_readings, datetime_readings, spelled_out, time_readings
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
_LONGEST_NUMBER, _LONGEST_CSV = 100, 100_000


def read_entry(field: Field, text: str, *, trusts_points: bool, splits_at_commas: bool = True) -> Any:
    """Returns JSON-shaped data that fits the field, or raises `InvalidAnswer` with words for the person.

    With `trusts_points`, a number that is valid JSON is never doubted, as a script needs. Otherwise 1.200 is as
    ambiguous as 1,200.
    """
    value = from_text(field.declared, text, field.root)
    has_doubtful_point = not trusts_points and _takes_numbers(field) and len(number_readings(text)) > 1
    if field.fits(value) and not has_doubtful_point:
        return value
    for option in field.alternatives:
        if option.kind == "list" and not isinstance(value, list):
            readings = [_list(option, text, trusts_points, splits_at_commas)]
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


def _takes_numbers(field: Field) -> bool:
    kinds = {option.kind for option in field.alternatives}
    return bool(kinds & {"integer", "number"}) and "text" not in kinds


def _readings(field: Field, text: str) -> list[Any]:
    """The one value that the text means, if any. It raises `InvalidAnswer` if there are two."""
    if field.kind in ("integer", "number"):
        return _number(field, text.strip())
    if field.kind == "boolean":
        return [value for word, value in _DECISIONS.items() if word == text.strip().lower()]
    readings = _TIME_READERS[field.kind](text) if field.kind in _TIME_READERS else []
    if len(readings) > 1:
        raise _ambiguous(text, list(map(spelled_out, readings)))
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


def _list(field: Field, text: str, trusts_points: bool, splits_at_commas: bool) -> list[Any]:
    text = text.strip()
    if re.match(r"\[\s*[\"{\[]", text):
        raise InvalidAnswer(f"This is not valid JSON. Enter {expected(field)}.")
    items = []
    for number, part in enumerate(_parts(field.item, text, splits_at_commas), 1):
        try:
            items.append(
                part
                if field.item.kind == "text" and field.item.fits(part)
                else read_entry(field.item, part, trusts_points=trusts_points)
            )
        except InvalidAnswer as error:
            raise InvalidAnswer(f"Item {number} is “{part:.50}”. {error}") from None
    return items


def _parts(item: Field, text: str, splits_at_commas: bool) -> list[str]:
    """Splits at line ends if there are any, or else at semicolons, or else at commas outside quotes."""
    if "\n" in text or not splits_at_commas:
        parts = text.split("\n")
    else:
        text = text[1:-1] if re.fullmatch(r"\[[^][]*\]", text) else text
        if ";" in text:
            parts = text.split(";")
        elif _takes_numbers(item) and ", " in text:
            parts = text.split(", ")
        elif _takes_numbers(item) and "," in text and _could_be_one_number(item, text):
            raise InvalidAnswer(
                f"“{text}” can be one number or several. Put a space after each comma between two, "
                "or leave out the commas within one."
            )
        else:
            parts = next(csv.reader([text], skipinitialspace=True), []) if len(text) < _LONGEST_CSV else text.split(",")
    return [part.strip() for part in parts if part.strip()]


def _could_be_one_number(item: Field, text: str) -> bool:
    return any(item.kind != "integer" or "." not in reading for reading in number_readings(text))
