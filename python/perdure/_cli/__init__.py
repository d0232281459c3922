"""The `perdure` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from .._core import __version__
from .._errors import PerdureError
from . import ask, demo


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="perdure", description="Multi-agent workflows that survive crashes.")
    parser.add_argument("--version", action="version", version=f"perdure {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    demo.register(commands)
    ask.register(commands)
    options = parser.parse_args(arguments)
    try:
        return int(options.handle(options) or 0)
    except PerdureError as error:
        print(f"perdure: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
