"""Which steps run inside which races. The history records a race's winner, but not the steps that it has cut off."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any


class Races:
    """The `first` steps of one outline."""

    def __init__(self, outline: Iterable[Mapping[str, Any]]) -> None:
        self._around: dict[str, list[str]] = {}
        open_races: list[Mapping[str, Any]] = []
        for node in outline:
            open_races = [race for race in open_races if race["depth"] < node["depth"]]
            if open_races:
                self._around[node["name"]] = [race["name"] for race in open_races]
            if node["kind"] == "first":
                open_races.append(node)

    def around(self, path: str) -> Iterator[str]:
        """Yields the paths that a race around this step can have. Its indices are the first of the step's own."""
        name, *indices = path.split("[")
        for race in self._around.get(name, ()):
            yield from accumulate(indices, "{}[{}".format, initial=race)
