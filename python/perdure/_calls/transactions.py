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
from .._stores.transactions.causes import is_connection_limit
from .call import Call
from .transaction_attempt import OWN_CONNECTION, Attempt, Body, EarlierTries

# How often an agent is run again, without spending an attempt, for each cause. An outage is limited by time instead.
_REPEATS = {"conflict": 100, "broken": 10, "stale": 200, "unreachable": 3, "full table": 20}
_LONGEST_OUTAGE = 600


async def transact(call: Call, factory: Callable[[], Any], body: Body) -> _core.Reply:
    external = call.external_transaction()
    transaction = _core.StepTransaction(external, call.task)
    repeats: Counter[str] = Counter()
    pause, outage, earlier = 0.005, 0.0, EarlierTries()
    while True:
        attempt, began = Attempt(call, external, transaction, factory, earlier), time.monotonic()
        try:
            await attempt.run(body)
        except Exception as error:
            cause, took = attempt.reason_to_repeat(error), time.monotonic() - began
            # Waiting for the store to accept a write keeps an outage of the database from using the repeats up.
            tests_store = cause not in (None, "conflict")
            if await call.waiter.call(transaction.settle_failure, tests_store):
                log_exception(f"{call.label} is committed, although its commit raised", error)
                break
            if not cause or (outage > _LONGEST_OUTAGE if cause == "outage" else repeats[cause] == _REPEATS[cause]):
                raise
            level = "DEBUG" if repeats[cause] else "WARNING"
            log_exception(f"the transaction of {call.label} was not committed, and is tried again", error, level)
            repeats[cause] += 1
            # The next connection from a pool may well be sound, so a stale one is no reason to wait longer.
            longest = transaction.reply_limit() if cause in ("outage", "full table") else 1
            pause = pause if cause == "stale" else min(pause * 2, longest)
            seconds = random.uniform(0, pause)
            await call.waiter.call(transaction.pause, seconds, is_connection_limit(error))
            outage += took + seconds if cause == "outage" else 0
            call.discard_writes()
        else:
            if await call.waiter.call(transaction.settle_commit):
                break
            raise TransactionError(
                f"the transaction of {call.task.path!r} was rolled back by other code; {OWN_CONNECTION}"
            )
    # The commit has recorded the step, so the reply carries no result.
    return _core.Reply.again()
