"""`transaction=`: runs an agent's transaction again until it commits, or fails for a cause of the agent's own."""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from .. import _core
from .._base.errors import TransactionError
from .._base.log import log_exception
from .._stores.transactions.causes import Unanswered
from .call import Call
from .transaction_attempt import OWN_CONNECTION, Attempt, Body

# How often an agent is run again, without spending an attempt, for each cause. An outage is limited by time instead.
_REPEATS = {"conflict": 100, "broken": 10, "unreachable": 3}
_LONGEST_OUTAGE = 600


async def transact(call: Call, factory: Callable[[], Any], body: Body) -> _core.Reply:
    external = call.external_transaction()
    transaction = _core.StepTransaction(external, call.task)
    repeats: Counter[str] = Counter()
    pause, outage, unanswered = 0.005, 0.0, 0
    while True:
        attempt, began = Attempt(call, external, transaction, factory, unanswered), time.monotonic()
        try:
            await attempt.run(body)
        except Exception as error:
            cause, took = attempt.transient_cause(error), time.monotonic() - began
            # Waiting for the store to accept a write keeps an outage of the database from using the repeats up.
            if await call.waiter.call(transaction.settle, False, cause not in (None, "conflict")):
                log_exception(f"{call.label} is committed, although its commit raised", error)
                break
            if not cause or (outage > _LONGEST_OUTAGE if cause == "outage" else repeats[cause] == _REPEATS[cause]):
                raise
            level = "DEBUG" if repeats[cause] else "WARNING"
            log_exception(f"the transaction of {call.label} was not committed, and is tried again", error, level)
            repeats[cause] += 1
            unanswered += attempt.has_entered_agent and isinstance(error, Unanswered)
            pause = min(pause * 2, transaction.reply_limit() if cause == "outage" else 1)
            await call.waiter.call(transaction.sleep, seconds := random.uniform(0, pause))
            outage += took + seconds if cause == "outage" else 0
            call.discard_writes()
        else:
            if await call.waiter.call(transaction.settle, True, False):
                break
            raise TransactionError(
                f"the transaction of {call.task.path!r} was rolled back by other code; {OWN_CONNECTION}"
            )
    # The step is recorded, so there is nothing left to say.
    return _core.Reply.again()
