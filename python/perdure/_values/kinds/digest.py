"""A digest of columns' contents, by which Arrow data is compared: its own bytes differ for equal values."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterable
from typing import Any

from ... import _core
from ..limits import DEPTH_CEILING


def columns_digest(columns: Iterable[Any]) -> bytes:
    digest = hashlib.sha256()
    for column in columns:
        digest.update(_core.encode_value(column, _as_text, sys.maxsize, DEPTH_CEILING).canonical())
    return digest.digest()


def _as_text(value: Any) -> tuple[str, None, str]:
    return "text", None, str(value)
