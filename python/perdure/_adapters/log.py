"""A log inside a step, for a library that saves its whole state again and again."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import reduce
from typing import Any, NamedTuple

from .. import _core
from .._base.public import public
from .._calls.call import Call
from .._calls.context import context_of
from .._values import encode
from .._values.records import is_a

_NAME = "\0log {}"
_TEXT_PIECE = 1024
#: A part is the bytes of one value, the name of an empty container, or the numbers of a container and its next item.
Part = bytes | str | tuple[int, int]
_CONTAINERS: dict[str, Callable[[list[Any]], Any]] = {
    "list": list,
    "tuple": tuple,
    "dict": lambda items: dict(zip(items[::2], items[1::2], strict=True)),
    "str": "".join,
}


class _KnownModel(NamedTuple):
    #: It is kept so that its `id()` is not used again.
    model: Any
    copy: Any
    number: int


@public
class StateLog:
    """Entries that a step records in order, and the values that they refer to. Get it from `Recorder.open_log`.

    Equal values are stored once, and a list, dict or text that extends an earlier one stores only what is new.

    Attributes:
        entries: The entries that were recorded before the step was entered this time.
    """

    def __init__(self, call: Call, before_write: Callable[[], str], on_text: Callable[[str], None]) -> None:
        self._call, self._before_write = call, before_write
        self._parts: list[Part] = []
        self.entries: list[Any] = []
        while found := call.task.checkpoint(_NAME.format(len(self.entries))):
            entry, parts, text = call.decode(found[1])
            self.entries.append(entry)
            self._parts += parts
            on_text(text)
        self._numbers = {part: number for number, part in enumerate(self._parts)}
        self._parts_written, self._length = len(self._parts), len(self.entries)
        self._models: dict[int, _KnownModel] = {}
        self._lock = threading.Lock()
        # One thread keeps the entries in order, and writes even while the agent's code blocks its loop.
        self._writer = ThreadPoolExecutor(1, "perdure-log")

    def put(self, value: Any, key: str = "state") -> int:
        """Takes a copy of a value. It is stored with the next entry.

        Args:
            value: The value.
            key: Its name, for messages.

        Returns:
            The number by which entries refer to it.

        Raises:
            UnstorableValue: The value cannot be stored.
        """
        if (items := _items(value)) is None:
            return self._put_whole(value, key)
        empty = self._number_of(type(value).__name__)
        return reduce(lambda start, item: self._number_of((start, self.put(item, key))), items, empty)

    def _put_whole(self, value: Any, key: str) -> int:
        """Each checkpoint has the same messages again, and comparing one with its copy costs far less than encoding."""
        if known := self._models.get(id(value)):
            with contextlib.suppress(Exception):  # An array inside it has no truth value.
                if vars(value) == vars(known.copy) and value.model_extra == known.copy.model_extra:
                    return known.number
        number = self._number_of(encode(value, key).bytes())
        if is_a(value, "pydantic", "BaseModel") and not value.__pydantic_private__:
            self._models[id(value)] = _KnownModel(value, self.get(number), number)
        return number

    def _number_of(self, part: Part) -> int:
        with self._lock:
            if (number := self._numbers.setdefault(part, len(self._parts))) == len(self._parts):
                self._parts.append(part)
        return number

    def get(self, number: int) -> Any:
        """Reads a value.

        Args:
            number: What `put` returned, now or before the step was entered again.

        Returns:
            A new copy of the value.
        """
        items = []
        while isinstance(part := self._parts[number], tuple):
            number = part[0]
            items.append(self.get(part[1]))
        return self._call.decode(_core.Blob(part)) if isinstance(part, bytes) else _CONTAINERS[part](items[::-1])

    def append(self, entry: Any) -> Future[None]:
        """Records an entry after those that were appended before it. Any thread may call this.

        Args:
            entry: A storable value, which must not be changed afterwards.

        Returns:
            A future that is done once the entry is durable.
        """
        return self._writer.submit(copy_context().run, self._write, entry)

    def _write(self, entry: Any) -> None:
        text, parts = self._before_write(), self._parts[self._parts_written :]
        context_of(self._call).once(_NAME.format(self._length), lambda: (entry, parts, text))
        self._parts_written += len(parts)
        self._length += 1

    def _close(self) -> None:
        self._writer.shutdown(wait=False, cancel_futures=True)


def _items(value: Any) -> Iterator[Any] | None:
    """The items of a value that is stored item by item, or None for one that is stored whole."""
    if type(value) is dict:
        return itertools.chain.from_iterable(value.items())
    if type(value) is str and len(value) > _TEXT_PIECE:
        return (value[start : start + _TEXT_PIECE] for start in range(0, len(value), _TEXT_PIECE))
    return iter(value) if type(value) in (list, tuple) else None
