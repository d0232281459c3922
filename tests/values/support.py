"""Assertions shared by the tests of values."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import perdure
from perdure._errors import UnstorableValue
from perdure._values import decode, encode


def round_trip(value):
    """What comes back, having checked that it is of the same type and would be stored as the same bytes."""
    blob = encode(value, "value")
    restored = decode(blob, strict=True)
    assert type(restored) is type(value)
    assert encode(restored, "value") == blob
    return restored


def canonical(value):
    return encode(value, "value").canonical()


def refusal(value, key="value"):
    with pytest.raises(UnstorableValue) as raised:
        encode(value, key)
    return str(raised.value)


def python(*arguments, cwd=None, **environment):
    """The output of another interpreter."""
    environment = os.environ | {"PYTHONPATH": str(Path(perdure.__file__).parent.parent)} | environment
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
