"""What a SQLAlchemy entity model says about a database."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

from .._base.errors import InvalidArgument


class Entities(NamedTuple):
    tables: dict[str, list[str]]
    descriptions: dict[str, str]
    relationships: list[dict[str, Any]]


def read(base: Any) -> Entities:
    """Reads the tables of a declarative base, a registry, a `MetaData` or a list of mapped classes."""
    import sqlalchemy

    base = [base] if hasattr(base, "__mapper__") else base
    if isinstance(base, list | tuple | set):
        mappers = [sqlalchemy.inspect(cls) for cls in base]
        tables = [table for mapper in mappers for table in mapper.tables]
        tables += [link.secondary for mapper in mappers for link in mapper.relationships if link.secondary is not None]
    elif isinstance(metadata := getattr(base, "metadata", base), sqlalchemy.MetaData):
        registry = getattr(base, "registry", None) or getattr(base, "_sa_registry", base)
        mappers, tables = list(getattr(registry, "mappers", ())), list(metadata.tables.values())
    else:
        raise InvalidArgument(f"from_sqlalchemy takes a declarative base, a MetaData or mapped classes, not {base!r}")

    found = Entities({}, {}, [])
    for table in tables:
        owners = [mapper for mapper in mappers if mapper.local_table is table]
        # A column that the classes leave unmapped is no part of the model.
        columns = [
            c for c in table.columns if not owners or any(m.columns.contains_column(c) or c.primary_key for m in owners)
        ]
        found.tables[table.fullname] = [column.name for column in columns]
        documents = (vars(mapper.class_).get("__doc__") for mapper in owners if not mapper.single)
        # A docstring that begins like a call is skipped, because a dataclass generates one from its fields.
        if about := table.comment or next((doc for doc in documents if doc and "(" not in doc.split()[0]), None):
            found.descriptions[table.fullname] = " ".join(inspect.cleandoc(about).split())
        for column in columns:
            values = ", ".join(map(repr, getattr(column.type, "enums", ())))
            if about := "; ".join(filter(None, [column.comment or column.doc, values and f"one of {values}"])):
                found.descriptions[f"{table.fullname}.{column.name}"] = about
        for key in table.foreign_key_constraints:
            _link(found, [(element.parent, element.column) for element in key.elements])
    for mapper in mappers:
        for link in mapper.relationships:
            for pairs in (link.synchronize_pairs, link.secondary_synchronize_pairs):
                _link(found, [(column, target) for target, column in pairs or ()])
    return found


def _link(found: Entities, pairs: list[tuple[Any, Any]]) -> None:
    if pairs and all(hasattr(column.table, "fullname") for column in pairs[0]):
        columns, targets = zip(*pairs, strict=True)
        found.relationships.append(
            {
                "table": columns[0].table.fullname,
                "columns": [column.name for column in columns],
                "target": targets[0].table.fullname,
                "target_columns": [column.name for column in targets],
            }
        )
