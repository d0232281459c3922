"""Runs that are heavy enough for snapshots, and ways to see what is read of them."""

import random

from perdure import agent, loop
from support.databases import execute

# So many small steps weigh more than the least distance between two snapshots.
PASSES = 70


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def counting(passes=PASSES, **options):
    return loop(agent(lambda ctx: ctx.iteration, name="count", output_key="n", **options), max_iterations=passes)


def snapshot_kinds(url):
    return [kind for (kind,) in execute(url, "select kind from perdure_snapshots where part = 0 order by kind")]


def damage_entries_before_the_snapshots(url):
    """Afterwards any call that reads one of those entries fails."""
    for seq in {seq for (seq,) in execute(url, "select min(seq) from perdure_snapshots")}:
        execute(url, f"update perdure_entries set body = run where seq <= {seq}")
