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
    "perdure": "Perdure",
    "burr": "Burr",
    "langgraph": "LangGraph",
    "dbos": "DBOS",
    "absurd": "Absurd",
    "temporal": "Temporal (development server)",
}
SERVERS = {"sqlite": "SQLite", "postgres": "PostgreSQL", "mariadb": "MariaDB"}
TITLES = {"chain": "chain, bare commits a step", "fleet": "fleet, steps a second", "growth": "growth, bytes a byte"}
TITLES["growth_by_copy"] = "growth by `history + [message]`"

Figures = dict[tuple[str, str, str], list[float]]


def takes_part(name: str, workload: str, server: str) -> bool:
    if name == "perdure":
        return True
    if name == "temporal" and server != "sqlite":
        return False
    # Burr stores the whole history at each step: gigabytes at this length.
    is_absent = (name, server) == ("absurd", "sqlite") or (name, workload) == ("burr", "growth")
    return not (is_absent or server == "mariadb" or workload == "growth_by_copy")


def gather(options: argparse.Namespace) -> Figures:
    figures: Figures = defaultdict(list)
    with ExitStack() as stack:
        databases = {server: stack.enter_context(throwaway_databases(server)) for server in options.servers}
        keys = [(n, w, s) for s in databases for w in options.workloads for n in options.names if takes_part(n, w, s)]
        for round_number in range(options.rounds):
            for key in keys:
                # Sizes do not vary, and Temporal takes too long to repeat.
                if round_number and (key[1].startswith("growth") or key[0] == "temporal"):
                    continue
                command = [sys.executable, Path(__file__).with_name("measure.py"), *key[:2], databases[key[2]]()]
                figure, *floor = map(float, subprocess.check_output(command).splitlines()[-1].split())
                figures[key].append(figure / floor[0] if floor else figure)
                figures["floor", key[1], key[2]].extend(floor)
                print(*key, f"{figure:.2f}", *map(round, floor), file=sys.stderr)
    return figures


def summary(values: list[float], digits: int, unit: str = "") -> str:
    spread = f" ({min(values):,.{digits}f} to {max(values):,.{digits}f})" if len(values) > 1 else ""
    return f"{statistics.median(values):,.{digits}f}{unit}{spread}" if values else ""


def against_fastest_peer(figures: Figures, workload: str, server: str) -> str:
    """How many times as fast Perdure is, round by round, as the peer with the best median."""
    sign = -1 if workload == "chain" else 1  # chain gives a cost, and fleet a rate.
    speeds = {name: [figure**sign for figure in figures[name, workload, server]] for name in NAMES}
    own, peers = speeds.pop("perdure"), [name for name in speeds if speeds[name]]
    if not own or not peers:
        return ""
    fastest = max(peers, key=lambda name: statistics.median(speeds[name]))
    ratios = [ours / theirs for ours, theirs in zip(own, speeds[fastest], strict=False)]
    return f"{summary(ratios, 2, 'x')}, {NAMES[fastest]}"


def tables(figures: Figures, options: argparse.Namespace) -> str:
    servers = options.servers
    rows = [["Workload", "", *(SERVERS[server] for server in servers)], ["---"] * (2 + len(servers))]
    for workload in options.workloads:
        digits = 0 if workload == "fleet" else 2
        lines = {NAMES[name]: [summary(figures[name, workload, s], digits) for s in servers] for name in NAMES}
        lines["A bare commit, µs"] = [summary(figures["floor", workload, server], 0) for server in servers]
        if workload in ("chain", "fleet"):
            leads = [against_fastest_peer(figures, workload, server) for server in servers]
            lines["Perdure's speed against the fastest peer"] = leads
        shown = [[name, *cells] for name, cells in lines.items() if any(cells)]
        rows += [["" if number else TITLES[workload], *line] for number, line in enumerate(shown)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(figures: Figures, path: str) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(10, 4.8), layout="constrained")
    places = [(workload, server) for workload in ("chain", "fleet") for server in ("sqlite", "postgres")]
    for axes, (workload, server) in zip(chart.subplots(2, 2).flat, places, strict=True):
        medians = {NAMES[n]: statistics.median(values) for n in NAMES if (values := figures[n, workload, server])}
        if not medians:
            axes.set_axis_off()
            continue
        bars = axes.barh(
            list(medians), list(medians.values()), color=["#2457c5" if n == "Perdure" else "#aab2bd" for n in medians]
        )
        axes.bar_label(bars, fmt="{:.2f}" if workload == "chain" else "{:,.0f}", padding=3)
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
