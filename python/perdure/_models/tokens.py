"""Hands streamed text to the caller's function."""

from __future__ import annotations

import contextvars
from collections.abc import Callable

from .._bridge import Handler


class TokenHandler(Handler):
    """Calls `on_token` with each piece of text. If that raises, the request stops and its caller gets the error."""

    def __init__(self, on_token: Callable[[str], object]) -> None:
        self._on_token = on_token
        self._context = contextvars.copy_context()
        self._is_open = True

    def on_token(self, text: str) -> None:
        if self._is_open:
            self._context.run(self._on_token, text)

    def interrupt(self) -> None:
        self._is_open = False
