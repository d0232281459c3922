"""Everything that is printed passes through here, since stored text may hold a terminal's control codes."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from .._base.escaping import one_line
from .._base.log import without_passwords
from .json_form import json_form


def redacted(message: str) -> str:
    """Masks passwords, since errors from argparse and from users' modules may quote a URL."""
    return one_line(without_passwords(message))


def note(message: str) -> None:
    print(f"perdure: {redacted(message)}", file=sys.stderr, flush=True)


def report(options: argparse.Namespace, data: Any, lines: Iterable[str]) -> None:
    """Prints `data` under --json, and otherwise `lines`."""
    if options.json:
        print(json.dumps(json_form(data), indent=2, allow_nan=False))
    else:
        for line in lines:
            print(one_line(line))


def report_line(options: argparse.Namespace, data: Any, line: str) -> None:
    """Prints one item of a stream, on one line and at once."""
    print(json.dumps(json_form(data), allow_nan=False) if options.json else one_line(line), flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def table(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def brief(value: Any, limit: int | None = 200) -> str:
    text = json.dumps(json_form(value, for_terminal=True), ensure_ascii=False)
    return text if limit is None or len(text) <= limit else f"{text[:limit]}... (--json has it all)"


def clock(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}Z" if moment else ""
