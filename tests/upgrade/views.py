"""What a reader sees in a store, as JSON, so that two processes can compare it."""

import dataclasses
import enum
from collections.abc import Mapping, Set

import numpy
import pandas
import polars
import pydantic

RUN = "id workflow version labels status created_at updated_at wake_at forked_from usage error output scope"
RECORD = "path name kind status at attempt result writes deleted error missing detail by usage"
QUESTION = "id run_id workflow prompt data schema asked_at deadline rejected"


def value_view(value):
    """The type and the whole content. Only the fields of an object become a JSON object."""
    kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
    if isinstance(value, enum.Enum):
        return [kind, value.name]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if not field.name.startswith("_")]
        return [kind, _members(value, names)]
    if isinstance(value, pydantic.BaseModel):
        return [kind, value_view(dict(value)), sorted(value.model_fields_set)]
    if isinstance(value, pandas.DataFrame):
        return [kind, value_view(dict(value.items()))]
    if isinstance(value, pandas.Series):
        return [kind, value.name, str(value.dtype), str(value.index.dtype), value_view(list(value.items()))]
    if isinstance(value, polars.DataFrame):
        return [kind, str(value.dtypes), value_view(value.to_dict(as_series=False))]
    if isinstance(value, numpy.ndarray | numpy.generic):
        return [kind, str(value.dtype), value_view(value.tolist())]
    if isinstance(value, Mapping):
        # The class behind a run's `scope` and `data` is private.
        kind = "mapping" if kind.startswith("perdure.") else kind
        return [kind, [[value_view(key), value_view(item)] for key, item in value.items()]]
    if isinstance(value, Set):
        return [kind, sorted(map(value_view, value), key=str)]
    if isinstance(value, list | tuple):
        return [kind, list(map(value_view, value))]
    return f"{kind} {value!a}"


def _members(value, names):
    return {name: value_view(getattr(value, name)) for name in names}


def question_view(question):
    return _members(question, QUESTION.split())


def run_view(run):
    history = [_members(record, RECORD.split()) for record in run.history]
    return _members(run, RUN.split()) | {"history": history, "pending": list(map(question_view, run.pending))}


def listing_view(store):
    runs = store.runs()
    filters = [{"limit": 5, "newest_first": True}, {"limit": 5, "after": runs[2].id}]
    filters += [{"status": status} for status in sorted({run.status.value for run in runs})]
    filters += [each for run in runs for each in ({"workflow": run.workflow}, {"labels": run.labels})]
    return {
        "all": [run.id for run in runs],
        "filtered": [[str(each), [run.id for run in store.runs(**each)]] for each in filters],
        "pending": [[question.run_id, question.id] for question in store.pending()],
    }


def without_additions(today, released):
    """Leaves out of today's view the fields that a class has gained since the release."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {name: without_additions(today[name], released[name]) for name in released if name in today}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_additions, today, released))
    return today
