"""A scenario is a run that a release leaves in some state, and what must happen when today's code goes on with it.

The release and today's code both import the scenarios, so they use only the public API.
"""

import json
import os
import signal
from contextlib import suppress

from perdure import RunFailed, Workflow, agent

SCENARIOS = {}


class Scenario:
    """Each subclass with a `status` is a scenario. Its name is the id of its run and the name of its workflow."""

    inputs = {}
    #: Arguments of `Workflow`.
    options = {}
    conversation_id = None

    #: The effect just after which the release gets SIGKILL, and the one after which its step raises.
    killed_at = fails_at = None
    #: The answers that the release records, by question id. It resumes the run between them, but not after the last.
    release_answers = [{}]
    #: The status in which the release leaves the run.
    status = None

    #: The answers given after the upgrade: to the questions that are open, and to those that come later.
    open_answers = {}
    later_answers = {}
    #: How many later questions a fork answers by itself.
    kept_answers = 0
    #: The effects that are left for today's code, in any order.
    left = ()
    final_status = "completed"
    output = None

    def __init_subclass__(cls):
        if "status" in vars(cls):
            SCENARIOS[cls.__name__] = cls

    def __init__(self, store, folder, *, is_release=False):
        self.store, self.is_release = store, is_release
        self.id = type(self).__name__
        self.labels = {"scenario": self.id, "Tenant": "Zoë's \\ shop"}
        self._log = folder / f"{self.id}.effects"
        self._log.touch()
        self.workflow = Workflow(self.id, *self.steps(), store=store, **self.options)

    def steps(self):
        raise NotImplementedError

    def did(self, effect, result=None, *, key=None):
        """Logs an effect where both processes can see it."""
        with self._log.open("a") as log:
            log.write(json.dumps([effect, key]) + "\n")
        if self.is_release and effect == self.killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.is_release and effect == self.fails_at:
            raise ConnectionError(f"{effect} is out of order")
        return result

    def effects(self):
        """Each with its idempotency key, if it gave one."""
        return [tuple(json.loads(line)) for line in self._log.read_text().splitlines()]

    def step(self, name, **options):
        """An agent whose effect and result are its path."""
        return agent(lambda ctx: self.did(ctx.path, ctx.path, key=ctx.idempotency_key), name=name, **options)

    def run(self):
        return self.workflow.run(self.inputs, run_id=self.id, labels=self.labels, conversation_id=self.conversation_id)

    def write(self):
        """What the release does."""
        for answers in self.release_answers:
            with suppress(*[RunFailed] * bool(self.fails_at)):
                self.run()
            for id, answer in answers.items():
                self.store.complete(self.id, id, answer, by="before")

    def after_upgrade(self):
        """What the application does before the run goes on."""

    def check(self):
        """Further assertions, once the run has ended."""
