"""Finds the questions of the child runs that a run waits for."""

from __future__ import annotations

from collections import deque

from .._base.errors import NoSuchRun, StoreError
from .._runs.questions import PendingResponse
from .._runs.run import Run
from .._stores.store import Store
from .output import note

_MOST_READ = 100


def child_questions(store: Store, run: Run) -> list[PendingResponse]:
    """Searches the nearest generation first, and only so many runs, since a fan-out may have thousands."""
    questions: list[PendingResponse] = []
    unread = deque(_awaited(run))
    for _ in range(_MOST_READ):
        if not unread:
            break
        try:
            child = store.get(unread.popleft())
            questions += child.pending
            unread += _awaited(child)
        except NoSuchRun:
            continue  # The child is yet to be started, or has just been deleted.
        except StoreError as error:
            note(f"the search for questions of child runs has stopped: {error}")
            return questions
    if unread:
        note(f"only {_MOST_READ} child runs were searched for questions; `perdure pending` lists them all")
    return questions


def _awaited(run: Run) -> list[str]:
    return [wait.name for wait in run.waiting_for if wait.kind == "child"]
