"""What the storm's processes tell each other and the audit, outside the database."""

import json
import os
import re
import time
from collections import defaultdict


class Notes:
    def __init__(self, folder):
        self._file, self._calm = folder / "notes.jsonl", folder / "calm"
        self._descriptor = os.open(self._file, os.O_RDWR | os.O_APPEND | os.O_CREAT)

    def add(self, topic, **fields):
        """A kill can cut a write short, so each note begins its own line."""
        note = {"topic": topic, "pid": os.getpid(), "at": time.time(), **fields}
        os.write(self._descriptor, b"\n" + json.dumps(note).encode())

    def by_topic(self):
        topics = defaultdict(list)
        for line in self._file.read_text().splitlines():
            if line.endswith("}"):
                note = json.loads(line)
                topics[note.pop("topic")].append(note)
        return topics

    def process_in_step(self):
        """The id of the process that wrote the last note, if that was on entering a step."""
        tail = os.pread(self._descriptor, 500, max(0, os.fstat(self._descriptor).st_size - 500))
        found = re.search(rb'"topic": "entry", "pid": (\d+),.*\Z', tail)
        return found and int(found[1])

    def end_faults(self):
        self.add("calm")
        self._calm.touch()

    @property
    def is_calm(self):
        return self._calm.exists()
