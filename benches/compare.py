"""Perdure beside its peers: interleaved rounds, each figure from a fresh process and database."""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from support.databases import throwaway_databases

NAMES = {
    "floor": "Bare commit",
    "perdure": "Perdure",
    "burr": "Burr",
    "langgraph": "LangGraph",
    "dbos": "DBOS",
    "absurd": "Absurd",
}
SERVERS = {"sqlite": "SQLite", "postgres": "PostgreSQL", "mariadb": "MariaDB"}
TITLES = {"chain": "chain, µs a step", "fleet": "fleet, steps a second", "growth": "growth, bytes a byte"}
TITLES["growth_by_copy"] = "growth by `history + [message]`"

Figures = dict[tuple[str, str, str], list[float]]


def takes_part(name: str, workload: str, server: str) -> bool:
    if name in ("floor", "perdure"):
        return name == "perdure" or workload == "chain"
    # Burr stores the whole history at each step: gigabytes at this length.
    is_absent = (name, server) == ("absurd", "sqlite") or (name, workload) == ("burr", "growth")
    return not (is_absent or server == "mariadb" or workload == "growth_by_copy")


def gather(options: argparse.Namespace) -> Figures:
    figures: Figures = defaultdict(list)
    with ExitStack() as stack:
        databases = {server: stack.enter_context(throwaway_databases(server)) for server in options.servers}
        for round_number in range(options.rounds):
            # Sizes do not vary.
            workloads = [name for name in options.workloads if round_number == 0 or not name.startswith("growth")]
            for key in [(n, w, s) for s in databases for w in workloads for n in options.names if takes_part(n, w, s)]:
                command = [sys.executable, Path(__file__).with_name("measure.py"), *key[:2], databases[key[2]]()]
                figures[key].append(float(subprocess.check_output(command).split()[-1]))
                print(*key, f"{figures[key][-1]:.2f}", file=sys.stderr)
    return figures


def summary(values: list[float], digits: int) -> str:
    spread = f" ({min(values):,.{digits}f} to {max(values):,.{digits}f})" if len(values) > 1 else ""
    return f"{statistics.median(values):,.{digits}f}{spread}" if values else ""


def ratios(figures: Figures, workload: str, server: str) -> list[float]:
    """Round by round: against the bare commit, or against the fastest peer."""
    names = ["floor"] if workload == "chain" else list(NAMES)[2:] if workload == "fleet" else []
    others = [figures[name, workload, server] for name in names if figures[name, workload, server]]
    return [own / max(rest) for own, *rest in zip(figures["perdure", workload, server], *others, strict=True) if rest]


def tables(figures: Figures, options: argparse.Namespace) -> str:
    rows = [["", "", *(SERVERS[server] for server in options.servers)], ["---"] * (2 + len(options.servers))]
    for workload in options.workloads:
        digits = 2 * workload.startswith("growth")
        lines = {NAMES[name]: [summary(figures[name, workload, s], digits) for s in options.servers] for name in NAMES}
        against = "**Perdure / bare commit**" if workload == "chain" else "**Perdure / fastest peer**"
        lines[against] = [summary(ratios(figures, workload, server), 2) for server in options.servers]
        shown = [[name, *cells] for name, cells in lines.items() if any(cells)]
        rows += [["" if number else TITLES[workload], *line] for number, line in enumerate(shown)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(figures: Figures, path: str) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(9, 4.4), layout="constrained")
    places = [(workload, server) for workload in ("chain", "fleet") for server in ("sqlite", "postgres")]
    for axes, (workload, server) in zip(chart.subplots(2, 2).flat, places, strict=True):
        medians = {NAMES[n]: statistics.median(values) for n in NAMES if (values := figures[n, workload, server])}
        bars = axes.barh(
            list(medians), list(medians.values()), color=["#2457c5" if n == "Perdure" else "#aab2bd" for n in medians]
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=f"{SERVERS[server]}: {TITLES[workload]}", xticks=[], xlim=(0, max(medians.values()) * 1.2))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    for option, choices in (("names", NAMES), ("servers", SERVERS), ("workloads", TITLES)):
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--chart", help="where to write a chart")
    options = parser.parse_args()
    figures = gather(options)
    print(tables(figures, options))
    if options.chart:
        draw(figures, options.chart)


if __name__ == "__main__":
    main()
