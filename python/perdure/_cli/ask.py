"""`perdure ask`: one question to a database."""

from __future__ import annotations

import argparse
from typing import Any

from .. import SqlRetriever
from . import models
from .arguments import STORE_OPTIONS
from .output import report


def register(commands: Any) -> None:
    parser = commands.add_parser("ask", help="ask a database a question in plain language")
    parser.add_argument("question")
    parser.add_argument("--db", required=True, metavar="URL", help="a database's URL, or a SQLite file")
    parser.add_argument("--max-rows", type=int, default=200)
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
    models.add_options(parser, required=True)
    parser.set_defaults(handle=ask, refused=dict.fromkeys(STORE_OPTIONS, "name the database with --db"))


def ask(options: argparse.Namespace) -> None:
    result = SqlRetriever(options.db, models.chosen(options), max_rows=options.max_rows).retrieve(options.question)
    data = {name: getattr(result, name) for name in ("sql", "columns", "rows", "truncated", "attempts")}
    report(options, data, [*result.sql.splitlines(), "", *str(result).split("\n")])
