"""The `perdure` command."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .._base.error_info import ErrorInfo
from .._base.errors import PerdureError
from .._core import __version__
from . import acting, answering, ask, demo, driving, exits, forking, reading, retrying, ui, upkeep, watching
from .output import note, redacted


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # Abbreviated options are refused, since one in a script would break when an option is added.
        super().__init__(allow_abbrev=False, **settings)
        # Before Python 3.14, argparse takes -1e3 for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        super().error(redacted(message))


def _common() -> argparse.ArgumentParser:
    # Without SUPPRESS, a command's defaults would overwrite what was given before it.
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    group = common.add_argument_group("common options")
    group.add_argument("--store", metavar="URL", help="a database's URL, or a SQLite file; default: $PERDURE_STORE")
    group.add_argument("--table-prefix", metavar="PREFIX", help="of the store's tables; default: perdure_")
    group.add_argument("--schema", metavar="NAME", help="the PostgreSQL schema or MySQL database that holds them")
    group.add_argument("--json", action="store_true", help="print JSON")
    return common


def _parser() -> argparse.ArgumentParser:
    common = _common()
    parser = _Parser(prog="perdure", description="Multi-agent workflows that survive crashes.", parents=[common])
    parser.add_argument("--version", action="version", version=f"perdure {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    demo.register(commands)
    reading.register(commands, common)
    watching.register(commands, common)
    answering.register(commands, common)
    acting.register(commands, common)
    retrying.register(commands, common)
    forking.register(commands, common)
    driving.register(commands, common)
    upkeep.register(commands, common)
    ui.register(commands, common)
    ask.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = _dispatch(arguments)
        if sys.stdout:
            sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return exits.BROKEN_PIPE
    except Exception as error:
        if os.environ.get("PERDURE_DEBUG"):
            raise
        is_ours = isinstance(error, PerdureError)
        note(str(error) if is_ours else f"{ErrorInfo.of(error)} (PERDURE_DEBUG=1 shows the traceback)")
        if isinstance(error, OSError) and not is_ours:
            _discard_output()
        return exits.code_of(error)


def _dispatch(arguments: Sequence[str] | None) -> int:
    defaults = argparse.Namespace(store=None, table_prefix=None, schema=None, json=False)
    try:
        parser = _parser()
        options = parser.parse_args(arguments, defaults)
        # The common options are accepted before any command, also before one that has no use for them.
        for name, advice in getattr(options, "refused", {}).items():
            if getattr(options, name) not in (None, False):
                parser.error(f"--{name.replace('_', '-')} does not apply to this command; {advice}")
    except SystemExit as stop:
        return int(stop.code or 0)
    return int(options.handle(options) or 0)


def _discard_output() -> None:
    """Discards standard output, or Python's flush at exit would report the same write error again."""
    try:
        sys.stdout.flush()
    except OSError:
        with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
