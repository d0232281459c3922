"""Chat memory that the runs of one conversation share. It is a journal of its own in the same store."""

from dataclasses import dataclass
from typing import Any

from .. import _core
from .._base import checks
from .._base.errors import NoSuchRun
from .._base.public import public
from .._calls.call import Call
from .._stores.store import conversation_run_id
from .._values import decode, encode
from .asking import Messages, ModelSource, summarise, transcript


@public
@dataclass(frozen=True)
class ChatMemory:
    """The last `window` messages of the conversation, and with `summarize` a summary of the earlier ones.

    A memory goes by its agent's name, in whichever workflow, unless it is given a `name`.
    """

    window: int = 20
    summarize: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        checks.count("window", self.window, 2)
        checks.flag("summarize", self.summarize)
        checks.optional_text("a memory's name", self.name)

    async def _recall(self, call: Call, agent: str, model: ModelSource) -> tuple[str, Messages]:
        """The summary, and the messages after it."""
        assert call.conversation_id
        try:
            run = await call.load_run(conversation_run_id(call.conversation_id))
        except NoSuchRun:
            return "", []
        entries = [decode(blob) for blob in run._snapshot.events(self.name or agent)]
        messages = [message for entry in entries for message in entry.get("messages", ())]
        # Whole exchanges only: some APIs refuse to begin with the assistant.
        window = self.window // 2 * 2
        if not self.summarize:
            return "", messages[-window:]
        covered, summary = max(
            [(0, ""), *((entry["covers"], entry["summary"]) for entry in entries if "summary" in entry)]
        )
        if len(messages) - covered > window:
            # Down to half the window, so that it is not needed at every turn.
            until = len(messages) - window // 4 * 2
            older = f"{summary}\n{transcript(messages[covered:until])}".strip()
            covered, summary = until, await summarise(call, await model.chosen(call), "memory", older)
            await self._add(
                call, agent, {"covers": covered, "summary": summary}, f"summary {covered} {self.name or agent}"
            )
        return summary, messages[covered:]

    async def _add(self, call: Call, agent: str, entry: dict[str, Any], key: str) -> None:
        """An entry with a key that is already there is dropped."""
        assert call.conversation_id
        run = call.workflow.name, sorted(call.task.labels)
        action = _core.Action.remember(self.name or agent, encode(entry, "the chat memory"), key, *run)
        await call.act_on(conversation_run_id(call.conversation_id), action)
