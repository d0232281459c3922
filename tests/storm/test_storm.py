"""A short storm on each target. `make soak-storm` runs the long one."""

import os

import pytest

from storm.settings import Settings
from storm.trial import TARGETS, missing_programs, run_storm
from support.needs import unavailable

# PERDURE_STORM_WITHOUT="stalls freezes" leaves faults out, to find which one causes a failure.
WITHOUT = tuple(os.environ.get("PERDURE_STORM_WITHOUT", "").split())
SETTINGS = Settings(seed=1, kills=10, without=WITHOUT, workers=4, runs_at_once=6)


@pytest.mark.parametrize("target", TARGETS)
def test_nothing_is_lost_doubled_or_unfinished(target, new_database):
    for program in missing_programs(target):
        unavailable(f"{program} is not installed")
    url = new_database(TARGETS[target])
    result = run_storm(target, url, SETTINGS)
    assert not result.violations, result.report
    assert all(result.counts[name] for name in [*SETTINGS.faults(url), "runs", "rows", "snapshots"]), result.counts
