"""A log inside a step, for a library that saves its own state."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from .._base.error_info import ErrorInfo
from .._base.escaping import printable
from .._base.public import public
from .._calls.call import Call
from .._calls.context import context_of
from .._models import ModelCall, ToolCall
from ._parts import Part, Parts
from ._records import arguments_of, storable, summary_of, trace_tool

_NAME = "\0log {}"


@public
class StateLog:
    """Entries that a step records in order, and the values that they refer to. Get it from `Recorder.open_log`.

    Equal values are stored once, and a list, dict or text that extends an earlier one stores only what is new.

    Attributes:
        entries: The entries that were recorded before the step was entered this time.
    """

    def __init__(self, call: Call) -> None:
        self._call, self._context = call, context_of(call)
        self.entries: list[Any] = []
        stored: list[Part] = []
        while found := call.task.checkpoint(_NAME.format(len(self.entries))):
            entry, parts, text = call.decode(found[1])
            self.entries.append(entry)
            stored += parts
            if text and call.streams:
                call.publish("token", text)
        self._parts = Parts(stored, call.decode)
        self._parts_written, self._length = len(stored), len(self.entries)
        #: The calls that were reported and the text that was streamed since the last entry.
        self._reports: deque[tuple[str, dict[str, Any]]] = deque()
        self._tokens: deque[str] = deque()
        self._report_numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._failure: BaseException | None = None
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
        return self._parts.put(value, key)

    def get(self, number: int) -> Any:
        """Reads a value.

        Args:
            number: What `put` returned, now or before the step was entered again.

        Returns:
            A new copy of the value.
        """
        return self._parts.get(number)

    def append(self, entry: Any) -> Future[None]:
        """Records an entry after those that were appended before it. Any thread may call this.

        Args:
            entry: A storable value, which must not be changed afterwards.

        Returns:
            A future that is done once the entry is durable. It cannot be cancelled, as later entries need this one.
        """
        written: Future[None] = Future()
        written.set_running_or_notify_cancel()
        self._writer.submit(copy_context().run, self._write, entry, written)
        return written

    def _write(self, entry: Any, written: Future[None]) -> None:
        try:
            if self._failure:
                raise self._failure
            self._record_reports()
            text = "".join(self._tokens.popleft() for _ in range(len(self._tokens)))
            parts = self._parts.all[self._parts_written :]
            self._context.once(_NAME.format(self._length), lambda: (entry, parts, text))
        except BaseException as error:
            self._failure = error
            written.set_exception(error)
        else:
            self._parts_written += len(parts)
            self._length += 1
            written.set_result(None)

    def report_model(self, call: ModelCall, error: BaseException | None = None) -> None:
        """Counts and traces a model call that the library has made. The run lists it from the log's next entry on.

        Args:
            call: The call.
            error: What it raised, if it failed.
        """
        self._context.add_usage(call.reply.usage, call.model or None)
        if error:
            self._call.tell_tracers("model_failed", (call, ErrorInfo.of(error)))
        else:
            self._call.publish("model_call", call)
            self._reports.append(("model", summary_of(call.reply)))

    def report_tool(self, call: ToolCall, result: Any, seconds: float, error: BaseException | None = None) -> None:
        """Traces a tool call that the library has made. The run lists it from the log's next entry on.

        Args:
            call: The call.
            result: What the tool gave.
            seconds: How long it took.
            error: What it raised, if it failed.
        """
        trace_tool(self._call, call, result, seconds, error)
        outcome = {"error": str(ErrorInfo.of(error))} if error else {"result": storable(result, call.name)}
        self._reports.append((printable(call.name), {"arguments": arguments_of(call)} | outcome))

    def _record_reports(self) -> None:
        while self._reports:
            name, record = self._reports.popleft()
            names = (f"{name} #{number}" for number in self._report_numbers[name])
            self._context.once(next(name for name in names if not self._call.task.checkpoint(name)), record.copy)

    def _close(self) -> None:
        self._writer.shutdown(wait=False)
