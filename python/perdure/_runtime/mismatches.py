"""Finds the stored values that no longer fit their classes, before a run is resumed."""

from __future__ import annotations

from .. import _core
from .._base.escaping import printable
from .._steps.program import Program
from .._values import SchemaMismatch, decode


def find_mismatches(
    program: Program, values: list[tuple[str, _core.Blob]], accepted: list[str], accepts_changes: bool
) -> list[dict[str, str]]:
    """Each class is reported once. `accepted` names those that the run already reads as `Opaque`."""
    lenient, found = set(accepted), []
    for key, value in values:
        while mismatch := _first_mismatch(value, program, lenient):
            lenient.add(mismatch.type_name)
            # A class that is not loaded matters only if a step reads its value.
            if mismatch.loaded or accepts_changes:
                found.append({"key": key, "class": mismatch.type_name, "reason": printable(mismatch.reason)})
    return found


def _first_mismatch(value: _core.Blob, program: Program, lenient: set[str]) -> SchemaMismatch | None:
    try:
        decode(value, program.classes, strict=True, lenient=lenient)
    except SchemaMismatch as mismatch:
        return mismatch
    return None
