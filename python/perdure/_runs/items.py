"""The items of a `for_each`, as far as they have come."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from .. import _core
from .._base.error_info import ErrorInfo
from .._base.public import public
from .._base.usage import Usage
from .scope import Decoder


@public
@dataclass(frozen=True, eq=False)
class Item:
    """One item of a `for_each`.

    Attributes:
        index: Its position, counted from 0.
        status: `"completed"`, `"failed"`, `"waiting"`, or `"pending"` if it has not begun or its code is running.
        error: What it failed with, or None.
        usage: The tokens of its model calls and of its child runs that have ended.
    """

    index: int
    status: Literal["pending", "waiting", "completed", "failed"]
    error: ErrorInfo | None
    usage: Usage
    _read_item: Callable[[], Any] = field(repr=False)
    _read_result: Callable[[], Any] | None = field(repr=False)

    @property
    def item(self) -> Any:
        """The value that the step was run for."""
        return self._read_item()

    @property
    def result(self) -> Any:
        """Its result, or None unless it has completed."""
        return self._read_result() if self._read_result else None


@public
class Items(list[Item]):
    """A list of the `Item`s of a `for_each`, in their order."""

    _read_source: Callable[[], Any] | None = None

    def to_pandas(self) -> Any:
        """Returns a pandas DataFrame with a row for each item. Items that are a frame's rows keep its index.

        Raises:
            ImportError: pandas is not installed.
        """
        from .views.frames import frame_of

        frame = frame_of(self, ["item", "result"])
        # A tuple has an `index` too, which is a method.
        index = getattr(self._read_source(), "index", None) if self._read_source else None
        if index is not None and not callable(index) and len(index) == len(frame):
            frame.index = index
        return frame


def items_of(source: _core.Blob | None, stored: list[tuple[Any, ...]], decode: Decoder) -> Items:
    items = Items(
        Item(
            index,
            status,
            error and ErrorInfo(**error),
            Usage(*tokens),
            partial(decode, value),
            result and partial(decode, result),
        )
        for index, (value, status, result, error, tokens) in enumerate(stored)
    )
    items._read_source = None if source is None else partial(decode, source)
    return items
