"""Hands streamed text to the caller's function."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Callable
from typing import Any

from .. import _core


class TokenHandler:
    """Keeps what `on_token` raises for the caller: the waiter that delivers serves other jobs too."""

    def __init__(self, job: _core.Job, on_token: Callable[[str], object]) -> None:
        self.error: BaseException | None = None
        self._job = job
        self._on_token = on_token
        self._context = contextvars.copy_context()
        self._queue: deque[str] = deque()
        self._is_open = True

    def deliver(self, kind: str, content: Any) -> None:
        self._queue.append(content)
        # A blocking call inside `on_token` delivers the next tokens, which must wait for it to return.
        if len(self._queue) > 1:
            return
        try:
            while self._queue and self._is_open:
                self._context.run(self._on_token, self._queue[0])
                self._queue.popleft()
        except BaseException as error:
            self.error = error
            self.interrupt()
            self._job.stop(0)

    def interrupt(self) -> None:
        self._is_open = False
