"""Encryption keys, in the forms that people keep them in."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from .errors import InvalidArgument

Keys = str | bytes | Iterable[str | bytes] | None


def checked_keys(given: Keys) -> list[bytes]:
    """Returns each key as 32 bytes. Its errors never show a key."""
    if isinstance(given, str):
        given = [key for key in given.split(",") if key.strip()]
    keys = [] if given is None else [given] if isinstance(given, bytes) else list(given)
    if given is not None and not keys:
        raise InvalidArgument("encryption_keys is empty; give it a key, or None to store plain entries")
    return [_key(key) for key in keys]


def _key(key: str | bytes) -> bytes:
    import binascii

    # Text after the padding, such as a second key, is refused, since the base64 decoder would ignore it.
    if isinstance(key, str) and not key.partition("=")[2].strip("=\"' \t\r\n"):
        with contextlib.suppress(ValueError):
            text = key.strip().replace("-", "+").replace("_", "/")
            key = bytes.fromhex(text) if len(text) == 64 else binascii.a2b_base64(text + "==")
    if not isinstance(key, bytes) or len(key) != 32:
        raise InvalidArgument("an encryption key is 32 random bytes, or their hex or base64; use secrets.token_hex(32)")
    return key
