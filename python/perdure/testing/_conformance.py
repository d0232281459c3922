"""`check_store`: the rules that a custom store has to keep."""

from __future__ import annotations

import random
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._runtime.workflow import Workflow
from .._steps.human import human
from .._stores.builtin import checked_store
from .._stores.store import Store
from ._awaiting import awaited

_THREADS = 8
_SUBTLE_IDS = ["a", "A", "a ", " a", "é", "e\u0301", "e", "a/b", "a%2Fb", "a_b", "a%b", "a*", "../a", "1", "01", "1.0"]
_SUBTLE_IDS += ["a'; --", "a\\", "a\nb", "😀", "😁", "x" * 511 + "a", "x" * 511 + "b", "a:1", "a:"]


class _StoreUnderTest:
    """Calls a store's four methods, sync or async, and notes the ids used so that their runs can be deleted."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.used: set[str] = set()

    def append(self, run_id: str, seq: int, entry: bytes) -> Any:
        self.used.add(run_id)
        return awaited(self.store.append(run_id, seq, entry))

    def load(self, run_id: str, start: int = 0) -> list[Any]:
        entries = awaited(self.store.load(run_id, start))
        return [bytes(entry) if isinstance(entry, bytearray | memoryview) else entry for entry in entries]

    def delete(self, run_id: str) -> None:
        awaited(self.store.delete(run_id))

    def run_ids(self) -> list[str]:
        return sorted(id for id in awaited(self.store.run_ids()) if id in self.used)

    def fill(self, run_id: str, entries: list[bytes]) -> None:
        for seq, entry in enumerate(entries):
            _expect(f"append({run_id!r:.40}, {seq}, ...)", self.append(run_id, seq, entry), True)


def _expect(what: str, found: Any, expected: Any) -> None:
    if found != expected:
        raise AssertionError(f"{what} gave {found!r:.200}, not {expected!r:.200}")


# Each function below checks one rule. Its docstring completes the message "... breaks the rule that".
def _order(store: _StoreUnderTest) -> None:
    """load returns a run's entries from start on, in order, and [] for an unknown run"""
    _expect("load of an unknown run", store.load("r"), [])
    store.fill("r", entries := [b"entry %d" % number for number in range(12)])
    for start in (0, 1, 10, 12, 13):
        _expect(f"load('r', {start})", store.load("r", start), entries[start:])


def _compare(store: _StoreUnderTest) -> None:
    """append returns False, and changes nothing, unless the run has exactly seq entries"""
    _expect("append at 1 to an unknown run", store.append("r", 1, b"gap"), False)
    _expect("run_ids after a refused append", store.run_ids(), [])
    store.fill("r", [b"first", b"second"])
    for seq, entry in [(0, b"again"), (1, b"second"), (1, b"other"), (3, b"gap")]:
        _expect(f"append at {seq} to a run of 2 entries", store.append("r", seq, entry), False)
    _expect("load", store.load("r"), [b"first", b"second"])


def _atomic(store: _StoreUnderTest) -> None:
    """append is atomic: of threads that append at one seq, exactly one succeeds"""
    together, interval = threading.Barrier(_THREADS), sys.getswitchinterval()

    def contend(seq: int, entry: bytes) -> bool:
        together.wait(60)
        return bool(store.append("r", seq, entry))

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(_THREADS) as pool:
            for seq in range(40):
                entries = [b"%d by %d" % (seq, thread) for thread in range(_THREADS)]
                winners = [
                    entry
                    for entry, won in zip(entries, pool.map(contend, [seq] * _THREADS, entries), strict=True)
                    if won
                ]
                _expect(f"counting the appends accepted at {seq}", len(winners), 1)
                _expect(f"load('r', {seq})", store.load("r", seq), winners)
    finally:
        sys.setswitchinterval(interval)


def _exact_ids(store: _StoreUnderTest) -> None:
    """ids are compared exactly: case, spaces, accents and punctuation count, up to 512 bytes"""
    for id in _SUBTLE_IDS:
        store.fill(id, [id.encode()])
    store.delete("a")
    for id in _SUBTLE_IDS[1:]:
        _expect(f"load({id!r:.40}, 0)", store.load(id), [id.encode()])
    _expect("run_ids", store.run_ids(), sorted(_SUBTLE_IDS[1:]))


def _exact_bytes(store: _StoreUnderTest) -> None:
    """entries come back as the same bytes, however binary or large"""
    entries = [bytes(range(256)), b"\0", b"\n\r\n \0 ", b"\xff\xfe", random.Random(0).randbytes(5 << 20)]
    store.fill("r", entries)
    _expect("load", store.load("r"), entries)


def _deletion(store: _StoreUnderTest) -> None:
    """delete removes one run wholly, so that its id can be used again, and accepts an unknown id"""
    store.fill("r", [b"one", b"two"])
    store.fill("r2", [b"kept", b"too"])
    _expect("run_ids", store.run_ids(), ["r", "r2"])
    store.delete("r")
    store.delete("r")
    _expect("load of a deleted run", store.load("r"), [])
    _expect("append at 2 to a deleted run", store.append("r", 2, b"stale"), False)
    _expect("run_ids", store.run_ids(), ["r2"])
    store.fill("r", [b"anew"])
    _expect("load", (store.load("r"), store.load("r2")), ([b"anew"], [b"kept", b"too"]))


def _workflow(store: _StoreUnderTest) -> None:
    """a workflow can wait in the store, and be resumed"""
    store.used.add("r")
    workflow = Workflow("check", human("answer", prompt="?"), store=store.store)
    workflow.run(run_id="r").pending[0].complete(42)
    _expect("the run", workflow.resume("r").output, 42)


def check_store(factory: Callable[[], Any]) -> None:
    """Checks that a custom store keeps the rules of `append`, `load`, `delete` and `run_ids`.

    Args:
        factory: A function, sync or async, that makes a store. It is called once for each rule.

    Raises:
        AssertionError: The store breaks a rule, which the message names.
        InvalidArgument: `factory` did not return a `Store`.
    """
    __tracebackhide__ = True
    for rule in (_order, _compare, _deletion, _exact_ids, _exact_bytes, _atomic, _workflow):
        subject = _StoreUnderTest(checked_store(awaited(factory())))
        try:
            rule(subject)
            for id in subject.used:
                subject.delete(id)
        except Exception as error:
            cause = error if isinstance(error, AssertionError) else f"it raised {error!r}"
            raise AssertionError(
                f"{type(subject.store).__name__} breaks the rule that {rule.__doc__}: {cause}"
            ) from error
