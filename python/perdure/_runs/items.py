"""The items of a `for_each`, as far as they have come."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Literal

from .. import _core
from .._base.error_info import ErrorInfo
from .._base.public import public
from .._base.usage import Usage
from .._values.items import index_of
from .scope import Decoder
from .views.batches import Batch, FailedItem

_SHOWN = 10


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
    _read_index: Callable[[], Any] = field(repr=False)

    @property
    def index_label(self) -> Any:
        """Its row's label in the index of a pandas frame or series. For any other item it is the position."""
        index = self._read_index()
        return self.index if index is None else next(iter(index[self.index : self.index + 1]))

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

    _step = ""

    def _batch(self) -> Batch:
        statuses = Counter(item.status for item in self)
        failed = [FailedItem((item.index,), str(item.error)) for item in self if item.error]
        usage = sum((item.usage for item in self), Usage())
        return Batch(self._step, len(self), statuses["completed"], statuses["waiting"], failed, usage)

    def _repr_html_(self) -> str:
        from .views.notebook import items_html

        rows = [(item.index_label, item.status, item.item, item.result) for item in self[:_SHOWN]]
        return items_html(self._batch(), rows)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """A notebook saves this text beside the HTML, where the repr of every item would swell its file."""
        printer.text(f"<Items of {self._step!r}: {self._batch().summary}>")

    def to_pandas(self) -> Any:
        """Returns a pandas DataFrame with a row for each item. Items that are a frame's rows keep its index.

        Raises:
            ImportError: pandas is not installed.
        """
        from .views.frames import frame_of

        frame = frame_of(self, ["item", "result"])
        if self and (index := self[0]._read_index()) is not None:
            # The list may have been sorted or shortened. If it has not, the index keeps its type and frequency.
            positions = [item.index for item in self]
            frame.index = index if positions == list(range(len(index))) else index[positions]
        return frame


def items_of(step: str, source: _core.Blob | None, stored: list[tuple[Any, ...]], decode: Decoder) -> Items:
    @cache
    def read_index() -> Any:
        return None if source is None else index_of(decode(source))

    items = Items(
        Item(
            index,
            status,
            error and ErrorInfo(**error),
            Usage(*tokens),
            partial(decode, value),
            result and partial(decode, result),
            read_index,
        )
        for index, (value, status, result, error, tokens) in enumerate(stored)
    )
    items._step = step
    return items
