"""Splits values into numbered parts, so that what they have in common is stored once."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

from .. import _core
from .._values import encode
from .._values.records import is_a

#: A part is the bytes of one value, the kind of an empty container, or the numbers of a container and its next item.
Part = bytes | str | tuple[int, int]

# Long texts and long lists of numbers are split into pieces of these lengths, and not into their items.
_TEXT_PIECE, _NUMBERS_PIECE = 1024, 256
_CONTAINERS: dict[str, Callable[[list[Any]], Any]] = {
    "list": list,
    "tuple": tuple,
    "dict": lambda items: dict(zip(items[::2], items[1::2], strict=True)),
    "text": "".join,
    "numbers": lambda pieces: list(itertools.chain.from_iterable(pieces)),
}


class _KnownModel(NamedTuple):
    #: It is kept so that its `id()` is not used again.
    model: Any
    copy: Any
    text: str
    number: int


class Parts:
    def __init__(self, stored: list[Part], decode: Callable[[_core.Blob], Any]) -> None:
        self.all, self._decode = stored, decode
        self._numbers = {part: number for number, part in enumerate(stored)}
        self._models: dict[int, _KnownModel] = {}
        self._lock = threading.Lock()

    def put(self, value: Any, key: str) -> int:
        kind = type(value)
        if kind is str and len(value) > _TEXT_PIECE:
            return self._chain("text", (self._whole(piece, key) for piece in _pieces(value, _TEXT_PIECE)))
        if kind is list and value and set(map(type, value)) <= {int, float}:
            return self._chain("numbers", (self._whole(piece, key) for piece in _pieces(value, _NUMBERS_PIECE)))
        if kind in (list, tuple, dict):
            items = itertools.chain.from_iterable(value.items()) if kind is dict else value
            return self._chain(kind.__name__, (self.put(item, key) for item in items))
        return self._model(value, key) if is_a(value, "pydantic", "BaseModel") else self._whole(value, key)

    def _chain(self, kind: str, items: Iterable[int]) -> int:
        return reduce(lambda start, item: self._number_of((start, item)), items, self._number_of(kind))

    def _whole(self, value: Any, key: str) -> int:
        return self._number_of(encode(value, key).bytes())

    def _model(self, model: Any, key: str) -> int:
        """Each checkpoint has the same messages again, and comparing one with its copy costs far less than encoding.

        The repr tells equal values apart, such as 1 and True. Equality finds what a repr leaves out.
        """
        state = _state_of(model)
        with contextlib.suppress(Exception):  # An array has no truth value.
            if (known := self._models.get(id(model))) and repr(state) == known.text and state == known.copy:
                return known.number
        number = self._whole(model, key)
        with contextlib.suppress(Exception):
            self._models[id(model)] = _KnownModel(model, _state_of(self.get(number)), repr(state), number)
        return number

    def _number_of(self, part: Part) -> int:
        with self._lock:
            if (number := self._numbers.setdefault(part, len(self.all))) == len(self.all):
                self.all.append(part)
        return number

    def get(self, number: int) -> Any:
        items = []
        while isinstance(part := self.all[number], tuple):
            number = part[0]
            items.append(self.get(part[1]))
        return self._decode(_core.Blob(part)) if isinstance(part, bytes) else _CONTAINERS[part](items[::-1])


def _pieces(value: Any, length: int) -> Iterable[Any]:
    return (value[start : start + length] for start in range(0, len(value), length))


def _state_of(model: Any) -> tuple[Any, ...]:
    return vars(model), model.__pydantic_extra__, model.__pydantic_private__
