import json
import os
import subprocess
from pathlib import Path

TESTS = Path(__file__).parents[1]


def output_of(python, *arguments):
    """The JSON that this Python prints. It can import the tests, and only the Perdure of its own environment."""
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    done = subprocess.run([python, *arguments], cwd=TESTS, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{python} ended with {done.returncode}\n{done.stderr}")
    return json.loads(done.stdout)
