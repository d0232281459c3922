"""pandas' frames, series and indexes.

They are stored column by column. Converting a whole frame to Arrow would change object columns, labels that are not
text and an index's frequency.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped, unused-ignore]
from pandas.tseries.frequencies import to_offset  # type: ignore[import-untyped, unused-ignore]

from ..limits import Refusal
from . import Kind, pandas_columns


def _values(holder: Any) -> Any:
    return holder.to_numpy() if isinstance(holder.dtype, np.dtype) else holder.array


def _series(values: Any) -> Any:
    # With the dtype given, pandas does not infer a better one for a column of objects.
    return pd.Series(values, dtype=values.dtype, copy=False)


def _labels(holder: Any) -> dict[str, Any]:
    return {"index": holder.index, "attrs": holder.attrs, "duplicates": holder.flags.allows_duplicate_labels}


def _labelled(holder: Any, data: dict[str, Any]) -> Any:
    holder.index = data["index"]
    holder.attrs = data["attrs"]
    holder.flags.allows_duplicate_labels = data["duplicates"]
    return holder


def _flatten_frame(frame: Any) -> dict[str, Any]:
    # Columns are keyed by name where that is possible, so that an error's path names the column.
    by_name = all(type(label) is str for label in frame.columns) and frame.columns.is_unique
    data = {label if by_name else at: _values(column) for at, (label, column) in enumerate(frame.items())}
    return {"columns": frame.columns, "data": data, **_labels(frame)}


def _restore_frame(data: dict[str, Any]) -> Any:
    columns = dict(enumerate(map(_series, data["data"].values())))
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(data["index"])))
    frame.columns = data["columns"]
    return _labelled(frame, data)


def _flatten_series(series: Any) -> dict[str, Any]:
    return {"name": series.name, "values": _values(series), **_labels(series)}


def _restore_series(data: dict[str, Any]) -> Any:
    series = _series(data["values"])
    series.name = data["name"]
    return _labelled(series, data)


def _flatten_index(index: Any) -> dict[str, Any]:
    data = {"name": index.name, "values": _values(index)}
    if isinstance(index, (pd.DatetimeIndex, pd.TimedeltaIndex)) and index.freq is not None:
        if not _has_name(index.freq):
            raise Refusal(f"its frequency {index.freq!r} has no name to be stored by. Set index.freq = None first.")
        data["freq"] = index.freqstr
    return data


def _has_name(frequency: Any) -> bool:
    try:
        return bool(to_offset(frequency.freqstr) == frequency)
    except ValueError:
        return False


def _restore_index(data: dict[str, Any]) -> Any:
    index = pd.Index(data["values"], dtype=data["values"].dtype, name=data["name"], tupleize_cols=False)
    if "freq" in data:
        index.freq = data["freq"]
    return index


_INDEXES = (pd.Index, pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex, pd.CategoricalIndex, pd.IntervalIndex)

KINDS = [
    Kind("pandas.DataFrame", (pd.DataFrame,), _flatten_frame, _restore_frame),
    Kind("pandas.Series", (pd.Series,), _flatten_series, _restore_series),
    Kind("pandas.Index", _INDEXES, _flatten_index, _restore_index),
    Kind(
        "pandas.RangeIndex",
        (pd.RangeIndex,),
        lambda index: {"start": index.start, "stop": index.stop, "step": index.step, "name": index.name},
        lambda data: pd.RangeIndex(**data),
    ),
    Kind(
        "pandas.MultiIndex",
        (pd.MultiIndex,),
        lambda index: {"levels": list(index.levels), "codes": list(index.codes), "names": list(index.names)},
        lambda data: pd.MultiIndex(**data),
    ),
    *pandas_columns.KINDS,
]
