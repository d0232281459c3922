"""Offers a server's tools and parameters under names that the chat APIs accept, which is less than MCP allows."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote

from ..._base.errors import InvalidAnswer

_LONGEST = 64
_PARAMETER = re.compile(r"[\w.-]{1,64}", re.ASCII)
_DEFINITIONS = ("$defs", "definitions")
# The definition under which references find the root of a schema with the server's own names.
_ORIGINAL = "ArgumentsOnServer"


def tool_names(on_server: Iterable[str]) -> dict[str, str]:
    """The name that the model sees for each tool.

    Of tools whose names collide, none gets the plain name. A call that was recorded under it before the server added
    the second tool could otherwise go to the wrong one.
    """
    return _distinct({name: re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:_LONGEST] for name in on_server})


def _distinct(wanted: dict[str, str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Adds a hash of the server's name to each name that is wanted twice, so that no order affects the outcome."""
    counts = Counter([*wanted.values(), *reserved, ""])
    taken, names = set(counts), dict(wanted)
    for original in sorted(original for original, name in wanted.items() if counts[name] > 1):
        digest = original
        while names[original] in taken:
            digest = hashlib.sha256(digest.encode(errors="backslashreplace")).hexdigest()[:8]
            names[original] = f"{wanted[original][: _LONGEST - 9]}_{digest}"
        taken.add(names[original])
    return names


class Parameters:
    """A tool's parameters, as the server knows them and as the model sees them."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._server_schema = schema
        names: set[str] = set()

        def note(name: str) -> str:
            names.add(name)
            return name

        _renamed(schema, note, schema)
        refused = {name for name in names if not _PARAMETER.fullmatch(name)}
        wanted = {name: re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("_")[:_LONGEST] for name in refused}
        self._for_model = _distinct(wanted, names - refused)
        self._on_server = {alias: name for name, alias in self._for_model.items()}
        #: The schema that the model is given.
        self.schema = _schema_with(self._for_model, schema) if refused else schema

    def for_server(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments under the server's names. One that already has the server's name keeps it."""
        return {self._on_server.get(name, name): value for name, value in arguments.items()}

    def check(self, arguments: dict[str, Any]) -> None:
        """Raises `InvalidAnswer` if the model's arguments do not fit the server's schema."""
        import jsonschema  # type: ignore[import-untyped, unused-ignore]
        from referencing import Registry

        for name in arguments:
            if self._for_model.get(name) in arguments:
                raise InvalidAnswer(f"{name!r} and {self._for_model[name]!r} are the same parameter; give it once.")
        # An empty registry, so that a `$ref` fetches nothing.
        validator = jsonschema.validators.validator_for(self._server_schema)(self._server_schema, registry=Registry())
        if error := jsonschema.exceptions.best_match(validator.iter_errors(self.for_server(arguments))):
            complaint = f"{error.json_path}: {error.message:.300}"
            for name, alias in self._for_model.items():
                complaint = complaint.replace(repr(name), repr(alias))
            raise InvalidAnswer(complaint)


def _schema_with(aliases: dict[str, str], schema: dict[str, Any]) -> dict[str, Any]:
    """The schema with its top-level parameters renamed. Nested objects keep their names, also through a `$ref`."""
    renamed = _renamed(schema, lambda name: aliases.get(name, name), schema)
    offered: dict[str, Any] = _redirected(renamed)
    if offered != renamed:
        original = {key: value for key, value in schema.items() if key not in (*_DEFINITIONS, "$id", "$schema")}
        offered["$defs"] = {**offered.get("$defs", {}), _ORIGINAL: _redirected(original)}
    return offered


def _renamed(schema: Any, rename: Callable[[str], str], root: dict[str, Any], followed: tuple[str, ...] = ()) -> Any:
    """Renames the properties in a schema, and in each of its parts that describes the same object."""

    def part(value: Any) -> Any:
        if isinstance(value, list):
            return [rename(item) if isinstance(item, str) else part(item) for item in value]
        return _renamed(value, rename, root, followed)

    if not isinstance(schema, dict):
        return schema
    changed = dict(schema)
    for key, value in schema.items():
        if key == "properties" and isinstance(value, dict):
            changed[key] = {rename(name): item for name, item in value.items()}
        elif key in ("dependentRequired", "dependentSchemas", "dependencies") and isinstance(value, dict):
            changed[key] = {rename(name): part(item) for name, item in value.items()}
        elif key in ("required", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"):
            changed[key] = part(value)
    if isinstance(reference := schema.get("$ref"), str) and reference not in followed:
        target = _target(reference, root)
        # A copy takes the place of the reference, because nested objects may use the same definition.
        if (copy := _renamed(target, rename, root, (*followed, reference))) != target:
            del changed["$ref"]
            changed["allOf"] = [*changed.get("allOf", ()), copy]
    return changed


def _target(reference: str, root: Any) -> Any:
    """What a reference points to within the schema, or None."""
    document, *path = unquote(reference).split("/")
    try:
        for key in path:
            root = root[int(key) if isinstance(root, list) else key.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return root if document == "#" else None


def _redirected(value: Any) -> Any:
    """Points the references that lead to the root or through its properties at the copy with the server's names."""
    if isinstance(value, list):
        return [_redirected(item) for item in value]
    if not isinstance(value, dict):
        return value
    changed = {key: _redirected(item) for key, item in value.items()}
    if isinstance(reference := value.get("$ref"), str):
        document, *path = unquote(reference).split("/")
        if document == "#" and not (path and path[0] in _DEFINITIONS):
            changed["$ref"] = f"#/$defs/{_ORIGINAL}{reference[1:]}"
    return changed
