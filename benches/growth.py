"""Whether Perdure's costs stay flat as runs grow: one table of figures beside their targets."""

import argparse
import importlib
import sys
import time

from growth_cases import Row, Setup
from support.databases import throwaway_databases

# Each is a module of `growth_cases`. They are imported late, since every fresh process imports this file again.
CASES = ("calls", "chat", "memory", "storage", "pages", "in_flight", "answers")
SERVERS = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


def cell(row: Row) -> str:
    figure, baseline = (row.unit.format(number) for number in (row.figure, row.baseline))
    is_missed = row.target and not row.target.is_met(row.figure, row.baseline)
    return f"{row.figure / row.baseline:,.2f}x ({figure} against {baseline}){', **missed**' if is_missed else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, choices in (("cases", CASES), ("servers", SERVERS)):
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes; the targets are meant for 1")
    options = parser.parse_args()
    rows: dict[str, list[Row]] = {}
    for server in options.servers:
        with throwaway_databases(server) as new_database:
            for name in options.cases:
                began = time.perf_counter()
                for row in importlib.import_module(f"growth_cases.{name}").measure(Setup(new_database, options.scale)):
                    rows.setdefault(row.title, []).append(row)
                    print(row.title, server, cell(row), sep="; ", file=sys.stderr)
                print(f"{name} on {server} took {time.perf_counter() - began:.0f} s", file=sys.stderr)
    headings = ["Case", "Target", *map(SERVERS.__getitem__, options.servers)]
    lines = [
        [title, next((row.target.text for row in group if row.target), ""), *map(cell, group)]
        for title, group in rows.items()
    ]
    for line in (headings, ["---"] * len(headings), *lines):
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
