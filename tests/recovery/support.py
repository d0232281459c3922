"""What the recovery tests share with their children."""

import json
from collections import Counter
from pathlib import Path

from perdure import SqlStore

CUSTOM = "custom:///"


def open_store(url, lease=3600):
    """By default the lease outlasts any test, so a takeover has to rest on proof of death."""
    if not url.startswith(CUSTOM):
        return SqlStore(url, lease=lease)
    from support.stores import FileStore

    store = FileStore(url.removeprefix(CUSTOM))
    store.lease = lease
    return store


class Tally:
    """Counts executions in a file, which outlives the processes that write it."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def __fspath__(self):
        return str(self.path)

    def add(self, place, key=None):
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps([place, key]).encode() + b"\n")

    def visits(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def places(self):
        return [place for place, _ in self.visits()]

    def counts(self):
        return Counter(self.places())

    def keys(self, place):
        return {key for visited, key in self.visits() if visited == place}
