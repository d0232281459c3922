"""Runs that have to fail."""

import pytest

from perdure import RunFailed


def failure(method, *args, **kwargs):
    """The `RunFailed` that the call raises."""
    with pytest.raises(RunFailed) as caught:
        method(*args, **kwargs)
    return caught.value


def cause(workflow):
    """The exception that fails a new run, whose id is "r"."""
    return failure(workflow.run, run_id="r").__cause__
