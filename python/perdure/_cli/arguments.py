"""Options that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

STORE_OPTIONS = "store", "table_prefix", "schema"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def add_command(
    commands: Any, common: argparse.ArgumentParser, handle: Callable[[argparse.Namespace], int | None], summary: str
) -> argparse.ArgumentParser:
    """Adds a command, which is named after the function that handles it."""
    parser: argparse.ArgumentParser = commands.add_parser(
        handle.__name__, parents=[common], help=summary, description=f"{summary[0].upper()}{summary[1:]}."
    )
    parser.set_defaults(handle=handle)
    return parser


def add_status(parser: argparse.ArgumentParser, choices: Iterable[str]) -> None:
    parser.add_argument("--status", action="append", choices=list(choices), type=str.lower, help="may be repeated")


def add_workflow(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workflow", action="append", metavar="NAME", help="may be repeated")


class _AddLabel(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        name, value = values
        if namespace.label.get(name, value) != value:
            raise argparse.ArgumentError(self, f"a run has one value for {name!r}; give each value its own command")
        namespace.label = namespace.label | {name: value}


def add_label(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--label",
        action=_AddLabel,
        type=label,
        default={},
        required=required,
        metavar="NAME=VALUE",
        help="may be repeated; all must match",
    )


def label(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31 - 1):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 2**31 - 2")
    return int(text)


def duration(text: str) -> float:
    """Reads a duration as seconds. The unit is required: `30`, meant as days, would prune nearly everything."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 45s, 90m, 12h, 30d or 2w")
    return float(found[1]) * _SECONDS[found[2]]


def duration_or_time(text: str) -> float | datetime:
    """Reads a duration, or a time in ISO 8601. The zone is required, since UTC and local time are both likely."""
    with contextlib.suppress(argparse.ArgumentTypeError):
        return duration(text)
    with contextlib.suppress(ValueError):
        # Before Python 3.11, `fromisoformat` does not read a Z.
        if (time := datetime.fromisoformat(re.sub("Z$", "+00:00", text.strip()))).tzinfo:
            return time
    raise argparse.ArgumentTypeError(
        f"{text!r} is neither a duration such as 90m or 2d nor a time with its zone, such as 2030-01-02T09:00Z"
    )
