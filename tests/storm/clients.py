"""The processes that start, answer, signal and cancel runs while the workers drive them."""

import random
import time
import traceback
from collections import Counter
from contextlib import closing, contextmanager
from functools import cached_property

from perdure import AlreadyAnswered, NoSuchPending, RunConflict, StoreError
from storm.connections import DRIVER_ERRORS, connect, insert, unfinished_runs
from storm.workflow import IGNORED, ITEMS, TICKS
from support import databases


class Client:
    """It opens its `tx=` connections at `tx_url`, and looks for runs at `direct_url`, where nothing fails."""

    def __init__(self, workflow, store, tx_url, direct_url, notes):
        self._workflow, self._store, self._notes = workflow, store, notes
        self._tx_url, self._direct_url = tx_url, direct_url
        self._accepted = Counter()

    @cached_property
    def _direct(self):
        return databases.connect(self._direct_url, autocommit=True)

    def repeat(self, act):
        while True:
            with self._surviving():
                act(self)
            time.sleep(0.15)

    def start_runs(self, at_once):
        """Returns once the faults have ended, and its last start is known to be recorded."""
        number, is_uncertain = 0, False
        while number < at_once or is_uncertain or not self._notes.is_calm:
            if not is_uncertain and len(unfinished_runs(self._direct)) >= at_once:
                time.sleep(0.1)
                continue
            is_uncertain = True
            with self._surviving():
                with self._transaction(random.random() < 0.4) as tx:
                    self._workflow.start({"number": number, "items": [*range(ITEMS)]}, run_id=f"run-{number}", tx=tx)
                self._notes.add("started", run=f"run-{number}")
                number, is_uncertain = number + 1, False

    def answer(self):
        questions = [question for question in self._store.pending() if question.id != IGNORED]
        for question in random.sample(questions, len(questions)):
            value = True if question.schema["type"] == "boolean" else random.getrandbits(48)
            with self._offer("answer", question.run_id, question.id, value) as tx:
                self._store.complete(question.run_id, question.id, value, tx=tx)
                if tx:
                    insert(tx, "receipts", question.run_id, question.id, str(value))

    def send(self):
        """Every sender sends every key, in order, each time with a value of its own."""
        for run in unfinished_runs(self._direct):
            if (count := self._accepted["event", run]) < TICKS:
                key, value = str(count), f"{count}:{random.getrandbits(48)}"
                with self._offer("event", run, key, value) as tx:
                    self._store.send(run, "tick", value, key=key, tx=tx)

    def cancel(self):
        for run in unfinished_runs(self._direct):
            if int(run.removeprefix("run-")) % 5 == 4 and random.random() < 0.1:
                self._notes.add("cancelling", run=run)
                self._notes.add("cancelled", run=run, status=self._store.cancel(run).status.value)

    @contextmanager
    def _offer(self, kind, run, name, value):
        """Notes an answer or an event before it is given, and then its outcome if that is known."""
        has_tx = random.random() < 0.4
        commits = not has_tx or random.random() < 0.85
        offer = {"kind": kind, "run": run, "name": name, "value": value}
        self._notes.add("offered", **offer, has_tx=has_tx, commits=commits)
        try:
            with self._transaction(has_tx, commits=commits) as tx:
                yield tx
        except (AlreadyAnswered, NoSuchPending, RunConflict):
            self._notes.add("refused", **offer)
        else:
            if commits:
                self._notes.add("accepted", **offer)
                self._accepted[kind, run] += 1

    @contextmanager
    def _transaction(self, is_wanted, *, commits=True):
        if not is_wanted:
            yield None
            return
        with closing(connect(self._tx_url)) as connection:
            yield connection
            if commits:
                connection.commit()

    @contextmanager
    def _surviving(self):
        try:
            yield
        except (StoreError, *DRIVER_ERRORS) as error:
            self._notes.add("error", text=repr(error))
        except Exception:
            self._notes.add("unexpected", text=traceback.format_exc())
