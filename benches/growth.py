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
HEADINGS = ("Case", "Database", "Figure", "Baseline", "Ratio", "Target", "Met")


def cells(row: Row, server: str) -> list[str]:
    figures = [row.unit.format(figure) for figure in (row.figure, row.baseline)]
    verdict = (
        [row.target.text, "yes" if row.target.is_met(row.figure, row.baseline) else "**no**"] if row.target else []
    )
    return [row.title, SERVERS[server], *figures, f"{row.figure / row.baseline:,.2f}x", *(verdict or ["", ""])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, choices in (("cases", CASES), ("servers", SERVERS)):
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes; the targets are meant for 1")
    options = parser.parse_args()
    lines: dict[str, list[list[str]]] = {}
    for server in options.servers:
        with throwaway_databases(server) as new_database:
            for name in options.cases:
                began = time.perf_counter()
                for row in importlib.import_module(f"growth_cases.{name}").measure(Setup(new_database, options.scale)):
                    lines.setdefault(row.title, []).append(line := cells(row, server))
                    print(*line, sep="; ", file=sys.stderr)
                print(f"{name} on {server} took {time.perf_counter() - began:.0f} s", file=sys.stderr)
    for line in (HEADINGS, ["---"] * len(HEADINGS), *(line for group in lines.values() for line in group)):
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
