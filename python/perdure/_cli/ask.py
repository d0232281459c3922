"""`perdure ask`: one question to a database."""

from __future__ import annotations

import argparse
from typing import Any

from .. import SqlRetriever
from .._checks import one_line
from . import models


def register(commands: Any) -> None:
    parser = commands.add_parser("ask", help="ask a database a question in plain language")
    parser.add_argument("question")
    parser.add_argument("--db", required=True, metavar="URL", help="a database's URL, or a SQLite file")
    parser.add_argument("--max-rows", type=int, default=200)
    models.add_options(parser, required=True)
    parser.set_defaults(handle=ask)


def ask(options: argparse.Namespace) -> None:
    result = SqlRetriever(options.db, models.chosen(options), max_rows=options.max_rows).retrieve(options.question)
    print(*map(one_line, result.sql.splitlines()), "", result, sep="\n")
