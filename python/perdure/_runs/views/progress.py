"""Shows how far a `for_each` has come: as a bar in a notebook, and otherwise on standard error."""

from __future__ import annotations

import sys
import time
from html import escape
from typing import Any

from ..._base.escaping import one_line
from ..events import Event

_PAUSE = 0.1


class ProgressListener:
    def __init__(self, names: set[str]) -> None:
        self._names = names
        # For each run id and path, this holds when its bar was last drawn, and the bar's place in the notebook.
        self._shown: dict[tuple[str, str], tuple[float, Any]] = {}

    def __call__(self, event: Event) -> None:
        if event.kind == "run_ended":
            self._shown = {key: shown for key, shown in self._shown.items() if key[0] != event.run_id}
        if event.kind != "progress" or event.path.partition("[")[0] not in self._names:
            return
        (done, total), key = event.data, (event.run_id, event.path)
        drawn_at, place = self._shown.get(key, (0.0, None))
        if done == total or time.monotonic() - drawn_at > _PAUSE:
            self._shown[key] = time.monotonic(), _draw(place, one_line(event.path), done, total)


def _draw(place: Any, path: str, done: int, total: int) -> Any:
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        print(f"\r{path}: {done}/{total}", end="\n" * (done == total), file=sys.stderr, flush=True)
        return None
    display = sys.modules["IPython.display"]
    bar = display.HTML(f'{escape(path)} <progress value="{done}" max="{total}"></progress> {done}/{total}')
    if place is None:
        return display.display(bar, display_id=True)
    place.update(bar)
    return place
