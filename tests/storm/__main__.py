"""The long storm. It is a series of rounds, each on a new server and with its own audit."""

import argparse
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from storm.settings import FAULTS, Settings
from storm.trial import TARGETS, missing_programs, run_storm
from support.databases import throwaway_databases

# A stalled connection is never closed, so a much longer round would use up the server's connections.
KILLS_PER_ROUND = 250


def parse_options():
    parser = argparse.ArgumentParser("python -m storm", description=__doc__)
    add = parser.add_argument
    add("--targets", nargs="+", choices=TARGETS, default=[*TARGETS], help="default: all")
    add("--kills", type=positive, default=1000, help="kills of workers on each target (default: %(default)s)")
    add("--seed", type=int, default=random.randrange(10**6), help="the first round's; later rounds count up from it")
    add("--jobs", type=positive, default=2, help="rounds that run side by side (default: %(default)s)")
    add("--without", nargs="+", choices=FAULTS, default=[], help="faults to leave out")
    add("--lease", type=positive, default=Settings.lease, help="in seconds (default: %(default)s)")
    add("--pool-size", type=positive, default=Settings.pool_size, help="PgBouncer's (default: %(default)s)")
    options = parser.parse_args()
    for target in options.targets:
        for program in missing_programs(target):
            parser.error(
                f"{program} is not installed; CONTRIBUTING.md says how to get it, or leave {target} out of --targets"
            )
    return options


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def run_round(target, settings):
    with throwaway_databases(TARGETS[target]) as new_database:
        result = run_storm(target, new_database(), settings)
    print(result.report or f"{target}, seed {settings.seed}: {result.counts}", flush=True)
    return Counter(result.counts), result.seconds_to_end


def print_table(outcomes):
    columns = [*FAULTS, "runs", "rows", "violations"]
    print(f"\n{'target':10}", *(f"{column:>10}" for column in columns), " longest time to end")
    every_round = [outcome for rounds in outcomes.values() for outcome in rounds]
    for target, rounds in [*outcomes.items(), ("all", every_round)]:
        total = sum((counts for counts, _ in rounds), Counter())
        longest = max(seconds for _, seconds in rounds)
        print(f"{target:10}", *(f"{total[column]:10}" for column in columns), f"{longest:18.1f} s")


def main():
    options = parse_options()
    print(f"Seed {options.seed}", flush=True)
    futures = {target: [] for target in options.targets}
    pool = ThreadPoolExecutor(options.jobs)
    try:
        for index, done in enumerate(range(0, options.kills, KILLS_PER_ROUND)):
            kills = min(KILLS_PER_ROUND, options.kills - done)
            settings = Settings(options.seed + index, kills, tuple(options.without), options.lease, options.pool_size)
            for target, rounds in futures.items():
                rounds.append(pool.submit(run_round, target, settings))
        outcomes = {target: [future.result() for future in rounds] for target, rounds in futures.items()}
    finally:
        pool.shutdown(cancel_futures=True)
    print_table(outcomes)
    return any(counts["violations"] for rounds in outcomes.values() for counts, _ in rounds)


if __name__ == "__main__":
    sys.exit(main())
