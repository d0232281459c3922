"""A model that says what a test tells it to."""

from __future__ import annotations

import threading
from typing import Any

from .._base.errors import ModelError
from .._base.public import public
from .._calls.call import current_call
from .._models import ChatReply


@public
class ScriptedModel:
    """A chat model for tests, which gives its replies in order.

    A step that is run again after a crash gets the same replies again.

    Args:
        *replies: The replies, or one list of them. Each is a str, a `ChatReply`, an exception to raise, or a function
            of the messages.

    Attributes:
        prompts: The list of messages of each call so far.
    """

    def __init__(self, *replies: Any) -> None:
        self.prompts: list[list[dict[str, Any]]] = []
        self._replies = list(replies[0] if len(replies) == 1 and isinstance(replies[0], list | tuple) else replies)
        self._used = 0
        self._given: dict[Any, tuple[object, Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, messages: list[dict[str, Any]]) -> str | ChatReply:
        """Gives the next reply.

        Args:
            messages: The conversation so far.

        Returns:
            The reply. If the script has a function in its place, it is what that function returns.

        Raises:
            ModelError: The script has no reply left.
        """
        call = current_call.get()
        place = call and (call.task.idempotency_key, call.task.attempt, repr(messages))
        with self._lock:
            self.prompts.append(messages)
            if call and place in self._given and self._given[place][0] is not call.task:
                reply = self._given[place][1]
            elif self._used < len(self._replies):
                reply, self._used = self._replies[self._used], self._used + 1
            else:
                raise ModelError(
                    f"the script has only {self._used} replies; add one for {messages[-1]['content']!r:.200}"
                )
            if call and not isinstance(reply, BaseException):
                self._given[place] = call.task, reply
        if isinstance(reply, BaseException):
            raise reply
        said: str | ChatReply = reply(messages) if callable(reply) else reply
        return said
