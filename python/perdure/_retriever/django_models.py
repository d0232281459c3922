"""What Django's models say about a database."""

from __future__ import annotations

from typing import Any

from .._base.errors import InvalidArgument
from .entities import Entities


def read(given: Any) -> Entities:
    """Reads the tables of these models, of their parents, and of the many-to-many relations among them."""
    is_one = isinstance(given, str) or not hasattr(given, "__iter__")
    named = [model._meta.concrete_model for item in ([given] if is_one else given) for model in _models_of(item)]
    if not named:
        raise InvalidArgument("from_django was given no models; name an app that has some, or list them")
    models = [each for model in named for each in (model, *model._meta.get_parent_list())]
    links = [field.remote_field for model in models for field in model._meta.local_many_to_many]
    # A `through` model of the user's own may hold more than the link, so it is visible only if it is named.
    models += [link.through for link in links if link.through._meta.auto_created and _concrete(link.model) in models]

    found = Entities({}, {}, [])
    for model in dict.fromkeys(map(_concrete, models)):
        table, fields = _table(model), model._meta.local_concrete_fields
        # Several unmanaged models may share a table.
        found.tables[table] = list(dict.fromkeys([*found.tables.get(table, ()), *(field.column for field in fields)]))
        # Django gives a model without a docstring one that lists its fields.
        document = "" if model.__doc__.startswith(f"{model.__name__}(") else model.__doc__
        if about := model._meta.db_table_comment or document:
            found.descriptions[table] = " ".join(about.split())
        for field in fields:
            if about := _about(field):
                found.descriptions[f"{table}.{field.column}"] = about
            if field.is_relation:
                target = field.target_field
                link = {"table": table, "columns": [field.column]}
                found.relationships.append(link | {"target": _table(target.model), "target_columns": [target.column]})
    return found


def _models_of(item: Any) -> list[Any]:
    from django.apps import apps
    from django.db.models.base import Model, ModelBase

    if isinstance(item, str):
        try:
            return [apps.get_model(item)] if "." in item else list(apps.get_app_config(item).get_models())
        except (LookupError, ValueError) as error:
            raise InvalidArgument(f"from_django cannot find {item!r}: {error}") from None
    if not isinstance(item, ModelBase) or item is Model or item._meta.abstract:
        raise InvalidArgument(f"from_django takes models that have tables, or labels such as 'shop', not {item!r}")
    return [item]


def _concrete(model: Any) -> Any:
    return model._meta.concrete_model


def _table(model: Any) -> str:
    """A table in another schema is named with quotes, as in `"sales"."orders"`."""
    return str(model._meta.db_table).replace('"', "").replace("`", "")


def _about(field: Any) -> str:
    choices = (f"{getattr(value, 'value', value)!r} ({label})" for value, label in field.flatchoices)
    values = ", ".join(choices)
    return "; ".join(filter(None, [str(field.db_comment or field.help_text), values and f"one of {values}"]))
