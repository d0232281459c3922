"""A chat turn with `window=10`, late in a conversation against early in one.

A turn is one run, with a message of 200 bytes and an instant reply of 1,000. Turns 18 to 22 of five new conversations
alternate with 25 turns of the long one. At each turn the model must see the ten latest messages.
"""

import statistics
from collections.abc import Iterator
from typing import Any

from contenders import text
from perdure import ChatMemory, LlmAgent, SqlStore, Workflow
from probes import interleaved, timed

from . import MILLISECONDS, Row, Setup, within

WINDOW, EARLY_TURN, CONVERSATIONS, TURNS = 10, 20, 5, 5


class Conversation:
    def __init__(self, store: SqlStore, name: str, first_turn: int) -> None:
        """Talks until the next turn is `first_turn`."""
        self.name, self.said, self.seen = name, [], []
        reply = LlmAgent("reply", self.model, "{message}", memory=ChatMemory(window=WINDOW))
        self.workflow = Workflow("chat", reply, store=store)
        for _ in range(first_turn - 1):
            self.time_turn()

    def model(self, messages: list[dict[str, Any]]) -> str:
        self.seen = messages
        self.said.append(text(1000))
        return self.said[-1]

    def time_turn(self) -> float:
        self.said.append(message := text())
        seconds = timed(lambda: self.workflow.run({"message": message}, conversation_id=self.name))
        assert [each["content"] for each in self.seen] == self.said[-WINDOW - 2 : -1]
        return seconds * 1e3


def measure(setup: Setup) -> Iterator[Row]:
    late_turn, late, early = setup.size(2000, least=EARLY_TURN), [], []
    with SqlStore(setup.new_database()) as long_store, SqlStore(setup.new_database()) as short_store:
        long = Conversation(long_store, "long", late_turn)
        for number in range(CONVERSATIONS):
            short = Conversation(short_store, f"short-{number}", EARLY_TURN - TURNS // 2)
            times = interleaved(lambda side, _: side.time_turn(), [long, short], range(TURNS))
            late += times[0]
            early += times[1]
    title = f"A chat turn with `window={WINDOW}`, at turn {late_turn:,} against {EARLY_TURN}"
    yield Row(title, statistics.median(late), statistics.median(early), MILLISECONDS, within(1.5))
