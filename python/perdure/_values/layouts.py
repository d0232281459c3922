"""Instances of dataclasses, attrs classes, named tuples and pydantic models, as dicts of their fields.

State is read and written directly, so that no `__init__`, `__post_init__` or validator changes a value on its way
back. Whatever an instance holds besides its fields goes in a dict of notes under the key `None`, which no field
can have.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Iterable
from typing import Any

from .._base.later_fields import LATER_FIELD, LATER_NOTE
from .attributes import Attributes, State
from .conformance import check_for
from .hints import field_hints, has_fields, is_model, is_named_tuple
from .placeholders import DataMismatch

#: The note that holds the fields marked `LATER_NOTE`.
LATER_NOTES = "later notes"


class Layout:
    """Where one class keeps its state."""

    def __init__(self, cls: type, names: Iterable[str]) -> None:
        self.cls: Any = cls
        hints = field_hints(cls)
        self.checks = {name: check_for(hints.get(name, Any)) for name in names}
        self.attributes = Attributes(cls)

    def flatten(self, instance: Any) -> dict[str | None, Any]:
        state, notes = self.read(instance)
        data: dict[str | None, Any] = {}
        for name, fits in self.checks.items():
            if name not in state:
                notes.setdefault("absent", []).append(name)
                continue
            data[name] = state.pop(name)
            if not fits(data[name]):
                # Python does not enforce annotations, so this is no sign that the class has changed.
                notes.setdefault("unchecked", []).append(name)
        if attributes := {name: value for name, value in state.items() if name not in self.attributes.ignored}:
            notes["attributes"] = attributes
        if notes:
            data[None] = notes
        return data

    def restore(self, data: dict[Any, Any]) -> Any:
        notes = data.get(None, {})
        for name in data:
            if name is not None and name not in self.checks:
                raise DataMismatch(f"the class no longer has the field {name!r}")
        attributes = notes.get("attributes", {})
        state: State = {}
        for name, fits in self.checks.items():
            if name in data:
                state[name] = data[name]
                if name not in notes.get("unchecked", ()) and not fits(data[name]):
                    raise DataMismatch(
                        f"the stored {type(data[name]).__name__} in {name!r} is not of that field's type"
                    )
            elif name not in attributes and name not in notes.get("absent", ()):
                state[name] = self.default(name, state)
                if state[name] is dataclasses.MISSING:
                    raise DataMismatch(f"the new field {name!r} has no default")
        return self.create(state | attributes, notes, stored=data)

    def read(self, instance: Any) -> tuple[State, State]:
        """The instance's attributes, and notes on any other state."""
        return self.attributes.read(instance), {}

    def default(self, name: str, state: State) -> Any:
        """The value for a field that was added after the instance was stored, or `MISSING`."""
        raise NotImplementedError

    def create(self, state: State, notes: State, stored: State) -> Any:
        return self.attributes.write(object.__new__(self.cls), state)


class _DataclassLayout(Layout):
    def __init__(self, cls: type) -> None:
        self.fields = {field.name: field for field in dataclasses.fields(cls)}
        self.later_fields = [name for name, it in self.fields.items() if it.metadata in (LATER_FIELD, LATER_NOTE)]
        self.later_notes = [name for name, field in self.fields.items() if field.metadata == LATER_NOTE]
        super().__init__(cls, self.fields)

    def flatten(self, instance: Any) -> dict[str | None, Any]:
        data = super().flatten(instance)
        for name in self.later_fields:
            # The types are compared first, since an array has no single answer to `==`.
            if name in data and type(data[name]) is type(default := self.default(name, {})) and data[name] == default:
                del data[name]
        if later := {name: data.pop(name) for name in self.later_notes if name in data}:
            data.setdefault(None, {})[LATER_NOTES] = later
        return data

    def restore(self, data: dict[Any, Any]) -> Any:
        later = data.get(None, {}).get(LATER_NOTES, {}) if self.later_notes else {}
        return super().restore(data | {name: later[name] for name in self.later_notes if name in later})

    def default(self, name: str, state: State) -> Any:
        field = self.fields[name]
        if type(field.default).__module__ == "pydantic.fields":
            return pydantic_default(field.default, state)
        return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


class _AttrsLayout(Layout):
    def __init__(self, cls: Any) -> None:
        self.fields = {field.name: field for field in cls.__attrs_attrs__}
        super().__init__(cls, self.fields)
        # attrs expects its cache of the hash to exist before the first use.
        hashing = getattr(cls.__hash__, "__code__", None)
        self.cache = {name: None for name in getattr(hashing, "co_names", ()) if name == "_attrs_cached_hash"}

    def default(self, name: str, state: State) -> Any:
        attr, field = sys.modules["attr"], self.fields[name]
        value, converter, so_far = field.default, field.converter, self.create(state, {}, {})
        if value is attr.NOTHING:
            return dataclasses.MISSING
        if isinstance(value, attr.Factory):
            value = value.factory(so_far) if value.takes_self else value.factory()
        if hasattr(converter, "takes_field"):
            return converter.converter(value, *[so_far] * converter.takes_self, *[field] * converter.takes_field)
        return converter(value) if converter else value

    def create(self, state: State, notes: State, stored: State) -> Any:
        return super().create(state | self.cache, notes, stored)


class _NamedTupleLayout(Layout):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls, cls._fields)

    def read(self, instance: Any) -> tuple[State, State]:
        state, notes = super().read(instance)
        return state | dict(zip(self.checks, tuple.__iter__(instance), strict=True)), notes

    def default(self, name: str, state: State) -> Any:
        return self.cls._field_defaults.get(name, dataclasses.MISSING)

    def create(self, state: State, notes: State, stored: State) -> Any:
        return self.attributes.write(tuple.__new__(self.cls, [state.pop(name) for name in self.checks]), state)


class _ModelLayout(Layout):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls, cls.model_fields)

    def read(self, instance: Any) -> tuple[State, State]:
        notes = {
            "unset": [name for name in self.checks if name not in instance.__pydantic_fields_set__],
            "extra": instance.__pydantic_extra__,
            "private": instance.__pydantic_private__,
        }
        return super().read(instance)[0], {name: note for name, note in notes.items() if note}

    def default(self, name: str, state: State) -> Any:
        return pydantic_default(self.cls.model_fields[name], state)

    def create(self, state: State, notes: State, stored: State) -> Any:
        instance = super().create(state, notes, stored)
        extra, allows_extra = notes.get("extra", {}), self.cls.model_config.get("extra") == "allow"
        given = {name for name in (*stored, *extra) if name is not None}.difference(notes.get("unset", ()))
        object.__setattr__(instance, "__pydantic_fields_set__", given)
        private = dict(notes.get("private", ()))
        for name, attribute in self.cls.__private_attributes__.items():
            if name not in private and (value := pydantic_default(attribute, state)) is not dataclasses.MISSING:
                private[name] = value
        is_root = self.cls.__pydantic_root_model__
        if self.cls.__private_attributes__ or not is_root:
            object.__setattr__(instance, "__pydantic_private__", private if self.cls.__private_attributes__ else None)
        if not is_root:
            object.__setattr__(instance, "__pydantic_extra__", extra if extra or allows_extra else None)
        return instance


def without_later_notes(data: dict[str | None, Any]) -> dict[str | None, Any]:
    """A flattened instance as a release without its later notes stores it."""
    notes = {name: note for name, note in data.get(None, {}).items() if name != LATER_NOTES}
    return {name: value for name, value in (data | {None: notes}).items() if name is not None or notes}


def pydantic_default(field: Any, state: State) -> Any:
    if field.default_factory is not None:
        takes_data = getattr(field, "default_factory_takes_validated_data", False)
        return field.default_factory(state) if takes_data else field.default_factory()
    default = field.get_default()
    return dataclasses.MISSING if type(default).__name__ == "PydanticUndefinedType" else default


@functools.lru_cache(maxsize=1024)
def layout_of(cls: type) -> Layout | None:
    """Returns the class's layout, or None if it has no fields or holds something outside its attributes."""
    if not has_fields(cls):
        return None
    if is_model(cls):
        return _ModelLayout(cls)
    if is_named_tuple(cls):
        return _NamedTupleLayout(cls)
    try:
        object.__new__(cls)
    except TypeError:
        return None  # It extends a built-in type.
    return _DataclassLayout(cls) if dataclasses.is_dataclass(cls) else _AttrsLayout(cls)
