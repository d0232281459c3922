"""Chat memory that the runs of one conversation share. It is a journal of its own in the same store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _core
from .._base import checks
from .._base.errors import InvalidArgument
from .._base.public import public
from .._calls.call import Call
from .._retriever.follow_ups import asker_of
from .._stores.selection import conversation_run_id
from .._values import decode, encode
from .asking import NOTHING, Messages, ModelSource, summarise, transcript
from .queries import SourcedQuery


@public
@dataclass(frozen=True)
class ChatMemory:
    """What an `LlmAgent` or a supervisor recalls of earlier runs with the same `conversation_id`.

    Args:
        window: The most earlier messages that the model sees, in whole exchanges. It is at least 2.
        summarize: Whether the agent's model summarises the messages that leave the window.
        name: The memory's name. Agents with the same one share a memory, in whichever workflow. The default is the
            agent's name.

    Raises:
        InvalidArgument: An argument cannot be used.
    """

    window: int = 20
    summarize: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        checks.count("window", self.window, 2)
        checks.flag("summarize", self.summarize)
        checks.optional_text("a memory's name", self.name)

    @property
    def _even_window(self) -> int:
        """The window holds whole exchanges, because some APIs refuse messages that begin with the assistant's."""
        return self.window // 2 * 2

    async def _recall(self, call: Call, agent: str, model: ModelSource) -> tuple[str, Messages]:
        """Returns the summary of the older messages, and the messages after it."""
        recent, window = await self._read(call, agent), self._even_window
        if not self.summarize:
            return "", recent.messages[-window:]
        assert recent.first is not None
        (covered, summary), total = recent.summary, recent.first + len(recent.messages)
        if total - covered > window:
            # Only half a window of messages is kept, so that a new summary is not needed at every turn.
            until = total - window // 4 * 2
            older = f"{summary}\n{transcript(recent.messages[covered - recent.first : until - recent.first])}".strip()
            covered, summary = until, await summarise(call, await model.chosen(call), "memory", older)
            entry = {"covers": covered, "summary": summary, "seen": [recent.end, total]}
            await self._add(call, agent, entry, f"summary {covered} {self.name or agent}")
        return summary, recent.messages[covered - recent.first :]

    async def _earlier_turns(self, call: Call, agent: str) -> tuple[str, Messages]:
        """Returns the summary that there is, and the messages in the window that other runs have added."""
        recent = await self._read(call, agent)
        entries = (entry for entry in recent.entries if entry.get("run") != call.task.nonce)
        messages = [message for entry in entries for message in entry.get("messages", ())]
        if not self.summarize:
            return "", messages[-self._even_window :]
        # The summary is renewed only when its own agent runs, so a full window and one more exchange may follow it.
        return recent.summary[1], messages[-self._even_window - 2 :]

    async def _earlier_queries(self, call: Call, agent: str) -> list[SourcedQuery]:
        """Returns the queries behind this agent's own answers in the window."""
        if (asker := asker_of(call)) is None:
            return []
        exchanges = [entry for entry in (await self._read(call, agent)).entries if "messages" in entry]
        own = (entry for entry in exchanges[-(self.window // 2) :] if entry.get("asker") == asker)
        return [query for entry in own for query in entry["queries"]]

    async def _read(self, call: Call, agent: str) -> "_Recent":
        """Reads as many of the last entries as hold all that the model is to see."""
        assert call.conversation_id
        # Each entry is an exchange or a summary.
        count = self._even_window if self.summarize else self._even_window // 2
        while True:
            start, blobs = await call.last_events(conversation_run_id(call.conversation_id), self.name or agent, count)
            recent = _Recent(start, [decode(blob) for blob in blobs])
            if recent.reaches(self._even_window, self.summarize):
                return recent
            count *= 2

    async def _add_exchange(
        self,
        call: Call,
        agent: str,
        prompt: str,
        answer: str,
        provider_data: Any = None,
        queries: Sequence[SourcedQuery] = (),
    ) -> None:
        said = {"role": "assistant", "content": answer or NOTHING}
        said |= {} if provider_data is None else {"provider_data": provider_data}
        messages = [{"role": "user", "content": prompt or NOTHING}, said]
        entry: dict[str, Any] = {"messages": messages, "run": call.task.nonce}
        if queries and (asker := asker_of(call)):
            entry |= {"asker": asker, "queries": queries}
        await self._add(call, agent, entry, call.task.idempotency_key)

    async def _add(self, call: Call, agent: str, entry: dict[str, Any], key: str) -> None:
        """Appends an entry to the memory, unless an entry with the same key is already there."""
        assert call.conversation_id
        run = call.workflow.name, sorted(call.task.labels)
        action = _core.Action.remember(self.name or agent, encode(entry, "the chat memory"), key, *run)
        await call.act_on(conversation_run_id(call.conversation_id), action)


def check_memory(memory: object) -> ChatMemory | None:
    if not isinstance(memory, ChatMemory | None):
        raise InvalidArgument(f"memory= takes a ChatMemory or None, not {memory!r}")
    return memory


def memory_in_use(memory: ChatMemory | None, call: Call) -> ChatMemory | None:
    """A memory applies only in a run that belongs to a conversation."""
    return None if call.conversation_id is None else memory


class _Recent:
    """The entries of a memory from the one numbered `start` on."""

    def __init__(self, start: int, entries: list[dict[str, Any]]) -> None:
        self.entries, self.end = entries, start + len(entries)
        self.messages: Messages = [message for entry in entries for message in entry.get("messages", ())]
        #: How many messages the best summary covers, and its text.
        self.summary: tuple[int, str] = max(
            [(0, ""), *((it["covers"], it["summary"]) for it in entries if "summary" in it)]
        )
        #: The number of the first message, if that is known. A summary notes how many entries and messages it has seen.
        self.first: int | None = None if start else 0
        for number, entry in enumerate(entries, start):
            seen, messages = entry.get("seen", (0, 0))
            # A summary has seen more entries than precede it if the conversation was deleted meanwhile.
            if 0 < start <= seen <= number:
                self.first = messages - sum(len(entry.get("messages", ())) for entry in entries[: seen - start])

    def reaches(self, window: int, is_summarised: bool) -> bool:
        """Whether these entries hold all that the model is to see."""
        if is_summarised:
            return self.first is not None and self.first <= self.summary[0]
        return self.first == 0 or len(self.messages) >= window
