"""Ways for a test to wait that do not depend on the speed of the machine."""

import asyncio
import threading

from perdure import MemoryStore, Workflow, agent
from support.processes import PATIENCE


class Latch:
    """Holds steps until the test releases them.

    With a plain event, a test that is wrongly kept waiting for a held step would pass once that step's wait ran out.
    """

    def __init__(self):
        self._is_released, self._has_run_out = threading.Event(), False

    def hold(self):
        if not self._is_released.wait(PATIENCE):
            self._has_run_out = True
        return not self._has_run_out

    def release(self):
        self._is_released.set()
        assert not self._has_run_out, "a held step's wait ran out before the test released it"


def outlast_timeout(seconds):
    """Returns once every `timeout=seconds` that was already running has passed. The test clock cannot pass these."""

    async def hang():
        await asyncio.Event().wait()

    step = agent(hang, timeout=1.2 * seconds, on_error=lambda error: type(error).__name__)
    assert Workflow("timer", step, store=MemoryStore()).run().output == "StepTimeout"
