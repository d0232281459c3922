"""Crash trials that count what ran."""

from collections import Counter

from perdure.testing import check_recovery


def check_nothing_recorded_repeats(build, inputs, *, setup=None, observe=None, beside=None, answers):
    """`build(calls, *world)` logs each call in `calls`. Only the call that a crash interrupts may be made twice.

    `beside` names a step in a parallel branch, where any crash may interrupt a call.
    """
    logs = []

    def world(folder):
        logs.append([])
        return (logs[-1], setup(folder)) if setup else (logs[-1],)

    report = check_recovery(
        lambda world: build(*world), inputs, setup=world, answers=answers, observe=lambda w: observe and observe(w[1])
    )
    clean, *trials = map(Counter, logs)
    assert len(trials) == len(report.crash_points) > 10
    for point, calls in zip(report.crash_points, trials, strict=True):
        assert not clean - calls, point
        interrupts = point.when in ("inside", "before_write") or point.step == beside
        assert (calls - clean).total() <= interrupts, (point, calls - clean)
    return logs[0]
