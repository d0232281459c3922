"""Reads a stored value back."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from .. import _core
from .._base.error_info import ErrorInfo
from .._base.errors import StoreError
from .._base.log import log_exception
from .instances import REGISTERED, has_exactly, restore_instance
from .kinds import kind_named
from .lookup import classes_for
from .placeholders import DataMismatch, Opaque, SchemaMismatch
from .references import split
from .registry import codec_of


def decode(
    blob: _core.Blob,
    classes: Mapping[str, type] | None = None,
    *,
    strict: bool = False,
    lenient: Container[str] = (),
) -> Any:
    """Returns a new copy of the stored value.

    What cannot be rebuilt reads as `Opaque`. With `strict` it raises `SchemaMismatch`, unless its name is in `lenient`.
    """
    try:
        return _core.decode_value(blob, Restorer(classes or {}, strict, lenient))
    except (ValueError, TypeError) as error:
        raise damaged(error) from error


def damaged(error: Exception) -> StoreError:
    return StoreError(f"Cannot read a value ({error}). Restore the run from a backup, or delete it.")


class Restorer:
    """Makes an object for Rust from each kind, class name and payload."""

    def __init__(self, classes: Mapping[str, type], strict: bool, lenient: Container[str]) -> None:
        self.classes = classes
        self.strict = strict
        self.lenient = lenient
        self.found: dict[str, tuple[type, ...]] = {}

    def __call__(self, kind: str, class_name: str | None, payload: Any, hashed: bool) -> Any:
        name = split(class_name)[1] if class_name else kind
        try:
            value = _built_in(kind, payload) if class_name is None else self._instance(kind, class_name, name, payload)
            if hashed:
                _check_hashable(name, value)
        except SchemaMismatch as mismatch:
            if self.strict and name not in self.lenient:
                raise
            if kind == REGISTERED and mismatch.__cause__ and not self.strict:
                log_exception(
                    f"a stored {name} reads as Opaque, because its decoder raised", mismatch.__cause__, "WARNING"
                )
            return Opaque(name, payload, kind, class_name or "")
        return value

    def _instance(self, kind: str, stored: str, name: str, payload: Any) -> Any:
        if stored not in self.found:
            self.found[stored] = _classes(stored, name, self.classes)
        candidates = self.found[stored]
        if len(candidates) > 1:
            candidates = tuple(sorted(candidates, key=lambda cls: not has_exactly(cls, payload)))
        if not candidates:
            raise SchemaMismatch(name, "its class is not loaded in this process", loaded=False)
        if kind == REGISTERED and not codec_of(candidates[0]):
            raise SchemaMismatch(name, "register_type has not been called for it in this process", loaded=False)
        errors = []
        for cls in candidates:
            try:
                return restore_instance(kind, cls, _own_copy(payload) if kind == REGISTERED else payload)
            except Exception as error:
                errors.append(error)
        raise _mismatch(name, errors[0]) from errors[0]


def _classes(stored: str, name: str, classes: Mapping[str, type]) -> tuple[type, ...]:
    try:
        return classes_for(stored, classes)
    except Exception as error:
        raise SchemaMismatch(
            name, f"its class could not be made again ({ErrorInfo.of(error)})", loaded=False
        ) from error


def _own_copy(payload: Any) -> Any:
    # A user's decoder may pop keys and then fail, and the Opaque must still hold them.
    return payload.copy() if type(payload) in (dict, list) else payload


def _built_in(name: str, payload: Any) -> Any:
    try:
        if kind := kind_named(name):
            return kind.restore(payload)
    except ImportError as error:
        raise SchemaMismatch(name, f"{error.name or 'its library'} is not installed", loaded=False) from error
    except Exception as error:
        raise _mismatch(name, error) from error
    raise SchemaMismatch(name, "it was stored by a newer version of Perdure", loaded=False)


def _check_hashable(name: str, value: Any) -> None:
    try:
        hash(value)
    except Exception as error:
        raise SchemaMismatch(name, "it is in a set or a dict's key, and is no longer hashable", loaded=True) from error


def _mismatch(name: str, error: Exception) -> SchemaMismatch:
    return SchemaMismatch(name, str(error if isinstance(error, DataMismatch) else ErrorInfo.of(error)), loaded=True)
