"""Chat memory that the runs of one conversation share. It is a journal of its own in the same store."""

from dataclasses import dataclass
from typing import Any

from .. import _core
from .._base import checks
from .._base.errors import NoSuchRun
from .._base.public import public
from .._calls.call import Call
from .._stores.selection import conversation_run_id
from .._values import decode, encode
from .asking import Messages, ModelSource, summarise, transcript


@public
@dataclass(frozen=True)
class ChatMemory:
    """What an `LlmAgent` recalls of earlier runs with the same `conversation_id`.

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

    async def _recall(self, call: Call, agent: str, model: ModelSource) -> tuple[str, Messages]:
        """Returns the summary of the older messages, and the messages after it."""
        assert call.conversation_id
        try:
            run = await call.load_run(conversation_run_id(call.conversation_id))
        except NoSuchRun:
            return "", []
        entries = [decode(blob) for blob in run._snapshot.events(self.name or agent)]
        messages = [message for entry in entries for message in entry.get("messages", ())]
        # The window holds whole exchanges, because some APIs refuse messages that begin with the assistant's.
        window = self.window // 2 * 2
        if not self.summarize:
            return "", messages[-window:]
        covered, summary = max(
            [(0, ""), *((entry["covers"], entry["summary"]) for entry in entries if "summary" in entry)]
        )
        if len(messages) - covered > window:
            # Only half a window of messages is kept, so that a new summary is not needed at every turn.
            until = len(messages) - window // 4 * 2
            older = f"{summary}\n{transcript(messages[covered:until])}".strip()
            covered, summary = until, await summarise(call, await model.chosen(call), "memory", older)
            await self._add(
                call, agent, {"covers": covered, "summary": summary}, f"summary {covered} {self.name or agent}"
            )
        return summary, messages[covered:]

    async def _add(self, call: Call, agent: str, entry: dict[str, Any], key: str) -> None:
        """Appends an entry to the memory, unless an entry with the same key is already there."""
        assert call.conversation_id
        run = call.workflow.name, sorted(call.task.labels)
        action = _core.Action.remember(self.name or agent, encode(entry, "the chat memory"), key, *run)
        await call.act_on(conversation_run_id(call.conversation_id), action)
