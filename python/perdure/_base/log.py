"""Logs the exceptions that nobody is left to catch, and warns of options that cannot apply."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import warnings
from types import FrameType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PASSWORD = r"(?i)(:/+[^\s:/]*:)\S*(?=@)|((?:password|pwd)=)[^\s&]+"


def without_passwords(message: str) -> str:
    """Masks passwords, since drivers and users' modules may quote a URL or a connection string in their errors."""
    return re.sub(_PASSWORD, lambda found: f"{found[1] or found[2]}***", message)


def log(level: str, message: str, error: BaseException | None = None) -> None:
    """Writes to the `perdure` logger, with the traceback of `error`. `level` is a name such as `WARNING`."""
    import logging
    import traceback

    logger, number = logging.getLogger("perdure"), getattr(logging, level)
    if not logger.isEnabledFor(number):
        return
    path, line, function, _ = logger.findCaller(stacklevel=2)
    info = None if error is None else (type(error), error, error.__traceback__)
    record = logger.makeRecord(logger.name, number, path, line, without_passwords(message), (), info, function)
    if error is not None:
        # Formatters print this text instead of making their own.
        record.exc_text = without_passwords("".join(traceback.format_exception(error))).rstrip()
    try:
        logger.handle(record)
    except Exception as failure:
        # A handler that fails, as on a full disk, must not end the work that is being logged.
        with contextlib.suppress(Exception):
            print(without_passwords(f"perdure: logging raised {failure!r} for: {message}"), file=sys.stderr)


def log_exception(what: str, error: BaseException, level: str = "ERROR") -> None:
    """Logs an exception. The message ends with its text, for handlers that print no traceback."""
    import traceback

    log(level, f"{what}: {''.join(traceback.format_exception_only(error)).strip():.1000}", error)


def is_own_frame(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


def warn(message: str) -> None:
    """Gives a warning that points at the nearest caller outside Perdure."""
    frame, level = sys._getframe(), 1
    while frame.f_back and is_own_frame(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def callable_name(function: Any) -> str:
    """Names a callable for a log line. Its repr would not do, since that of a `partial` may show a secret."""
    function = getattr(function, "func", function)
    return str(getattr(function, "__qualname__", type(function).__qualname__))
