"""The stored form of what an `LlmAgent` was given: a checksum of each part, from which no text can be read."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

# The order is part of the stored format, so a new part goes last.
_PARTS = ("prompt", "system message", "question", "output type", "model", "model's settings", "tools")
# The other parts are in the messages that the first round records. These are read anew for each model call.
_READ_EACH_ROUND = ("model", "model's settings", "tools")
_SIZE = 4

#: The start of the name of a checkpoint that holds the fingerprint at the answer, if that differs from the first.
CHECKPOINT = "\0fingerprint "


def fingerprint(parts: Mapping[str, str]) -> bytes:
    return b"".join(zlib.crc32(parts[name].encode(errors="replace")).to_bytes(_SIZE, "big") for name in _PARTS)


def changed_parts(now: bytes, at_start: bytes | None, at_answer: bytes | None, is_finished: bool) -> list[str]:
    """Names the parts in which one call of an agent differs from the agent as it is now."""
    if at_start is None or (now == at_start and at_answer is None):
        return []
    changed = []
    for number, name in enumerate(_PARTS):
        then = at_start if name not in _READ_EACH_ROUND else (at_answer or at_start) if is_finished else now
        span = slice(number * _SIZE, (number + 1) * _SIZE)
        if then[span] and then[span] != now[span]:
            changed.append(name)
    return changed
