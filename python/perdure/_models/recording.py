"""Model calls that a step records, so that a crash does not repeat them."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable

from .._base.errors import TransactionError
from .._bridge import Waiter
from .._calls.call import Call
from .._calls.context import context_of
from .asking import Model, ask
from .messages import Messages
from .replies import ChatReply


def recording(call: Call, purpose: str) -> Callable[[Waiter, Model, Messages], Awaitable[ChatReply]]:
    """Makes an `ask` function whose replies are recorded as checkpoints of the step.

    After a failed attempt the model is asked again, because the recorded replies would fail the same way.
    """
    if call.tx is not None and call.external_transaction().shared_file():
        raise TransactionError(
            f"{call.task.path!r} records its model's replies as they come, which SQLite does not allow while the "
            "step's own transaction is open; leave transaction= out, and make any writes in an agent of their own"
        )
    numbers = itertools.count()

    async def recorded(waiter: Waiter, model: Model, messages: Messages) -> ChatReply:
        async def text() -> str:
            return (await ask(waiter, model, messages)).text

        return ChatReply(
            await context_of(call)._checkpoint(waiter, f"\0{purpose} {call.task.total_failures} {next(numbers)}", text)
        )

    return recorded
