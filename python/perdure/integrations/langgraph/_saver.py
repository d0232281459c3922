"""A checkpointer that records into the step."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.types import Send

from perdure.adapters import StateLog

_SEND = "\0Send"
_PLACE = ("thread_id", "checkpoint_ns", "checkpoint_id")


class _Stored(NamedTuple):
    """A value that the log has, by its number there."""

    number: int


class _Serializer:
    """Keeps values in the log. LangGraph's own would import the modules that stored bytes name."""

    def __init__(self, log: StateLog) -> None:
        self._log = log

    def put(self, value: Any, key: str) -> int:
        """A node's error is kept as its text, as LangGraph's own checkpointers keep it."""
        return self._log.put(
            repr(value) if key == ERROR and isinstance(value, BaseException) else _storable(value), key
        )

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return "perdure", b"%d" % (obj.number if isinstance(obj, _Stored) else self._log.put(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return _restored(self._log.get(int(data[1])))


def _storable(value: Any) -> Any:
    if isinstance(value, Send):
        return {_SEND: (value.node, value.arg, value.timeout)}
    return list(map(_storable, value)) if type(value) is list else value


def _restored(value: Any) -> Any:
    if type(value) is dict and _SEND in value:
        node, arg, timeout = value[_SEND]
        return Send(node, arg, timeout=timeout)
    return list(map(_restored, value)) if type(value) is list else value


class Saver(InMemorySaver):
    """Reads from memory, and appends each change to the log, from which the memory is built again."""

    def __init__(self, log: StateLog) -> None:
        self._log, self._values = log, _Serializer(log)
        #: It is called before the graph's progress is recorded, and may raise to prevent that.
        self.before_progress: Callable[[], None] = lambda: None
        super().__init__(serde=self._values)
        for entry in log.entries:
            self._apply(*entry)

    def _apply(self, kind: str, *fields: Any) -> None:
        if kind == "checkpoint":
            place, rest, values, metadata, versions = fields
            checkpoint = self._log.get(rest) | {"channel_values": {key: _Stored(values[key]) for key in values}}
            super().put({"configurable": place}, checkpoint, self._log.get(metadata), versions)
        elif kind == "writes":
            place, writes, task_id, path = fields
            super().put_writes({"configurable": place}, [(key, _Stored(each)) for key, each in writes], task_id, path)
        elif kind == "deletion":
            super().delete_thread(*fields)

    def _record(self, *entry: Any) -> Future[None]:
        self._apply(*entry)
        return self._log.append(entry)

    def _record_checkpoint(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, versions: ChannelVersions
    ) -> tuple[Future[None], RunnableConfig]:
        self.before_progress()
        rest: dict[str, Any] = dict(checkpoint)
        channels = rest.pop("channel_values")
        values = {key: self._values.put(channels[key], key) for key in versions if key in channels}
        # LangGraph's own checkpointers add the config's values to the metadata, but those may be secrets.
        place, described = _place(config), self._log.put(dict(metadata))
        written = self._record("checkpoint", place, self._log.put(rest), values, described, dict(versions))
        return written, {"configurable": place | {"checkpoint_id": checkpoint["id"]}}

    def _record_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> Future[None]:
        if not {key for key, _ in writes} <= {ERROR, INTERRUPT, RESUME}:
            self.before_progress()
        stored = [(key, self._values.put(value, key)) for key, value in writes]
        return self._record("writes", _place(config), stored, task_id, task_path)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        written, saved = self._record_checkpoint(config, checkpoint, metadata, new_versions)
        written.result()
        return saved

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        written, saved = self._record_checkpoint(config, checkpoint, metadata, new_versions)
        await asyncio.wrap_future(written)
        return saved

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._record_writes(config, writes, task_id, task_path).result()

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.wrap_future(self._record_writes(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        self._record("deletion", thread_id).result()

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.wrap_future(self._record("deletion", thread_id))

    def get_next_version(self, current: Any, channel: None) -> Any:
        """A step's thread never branches, so plain numbers will do, and they are far shorter."""
        return (current or 0) + 1


def _place(config: RunnableConfig) -> dict[str, Any]:
    return {key: config["configurable"][key] for key in _PLACE if key in config["configurable"]}
