"""pandas' scalars, and the arrays behind its columns that are not NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped, unused-ignore]
from pandas import arrays

from . import Kind


def _in_zone(utc: Any, zone: Any) -> Any:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(zone)


def _flatten_datetimes(array: Any) -> dict[str, Any]:
    return {"utc": (array if array.tz is None else array.tz_convert(None)).to_numpy(), "tz": array.tz}


def _masked(cls: Any) -> Kind:
    def flatten(array: Any) -> dict[str, Any]:
        # Whatever lies under the mask is zeroed, so that equal columns give equal bytes.
        return {"values": array.to_numpy(array.dtype.numpy_dtype, na_value=0), "mask": array.isna()}

    return Kind(f"pandas.{cls.__name__}", (cls,), flatten, lambda data: cls(data["values"], data["mask"]))


def _flatten_strings(array: Any) -> dict[str, Any]:
    items = array.to_numpy(object, na_value=None).tolist()
    return {"storage": array.dtype.storage, "nan": array.dtype.na_value is not pd.NA, "items": items}


def _restore_strings(data: dict[str, Any]) -> Any:
    options = {"na_value": np.nan} if data["nan"] else {}
    try:
        dtype = pd.StringDtype(data["storage"], **options)
    except ImportError:
        dtype = pd.StringDtype("python", **options)  # A reader without pyarrow gets the same strings this way.
    return pd.array(data["items"], dtype=dtype)


def _flatten_sparse(array: Any) -> dict[str, Any]:
    return {"data": array.to_dense(), "fill_value": array.fill_value, "kind": array.kind}


def _restore_sparse(data: dict[str, Any]) -> Any:
    dtype = pd.SparseDtype(data["data"].dtype, data["fill_value"])
    return arrays.SparseArray(data["data"], kind=data["kind"], dtype=dtype)


def _bounds(interval: Any) -> dict[str, Any]:
    return {"left": interval.left, "right": interval.right, "closed": interval.closed}


KINDS = [
    Kind("pandas.NA", (type(pd.NA),), lambda _: None, lambda _: pd.NA),
    Kind("pandas.NaT", (type(pd.NaT),), lambda _: None, lambda _: pd.NaT),
    Kind(
        "pandas.Timestamp",
        (pd.Timestamp,),
        lambda moment: {"utc": moment.asm8, "tz": moment.tz},
        lambda data: _in_zone(pd.Timestamp(data["utc"]), data["tz"]),
    ),
    Kind("pandas.Timedelta", (pd.Timedelta,), lambda span: span.asm8, pd.Timedelta),
    Kind(
        "pandas.Period",
        (pd.Period,),
        lambda period: {"ordinal": period.ordinal, "freq": period.freqstr},
        lambda data: pd.Period(**data),
    ),
    Kind("pandas.Interval", (pd.Interval,), _bounds, lambda data: pd.Interval(**data)),
    Kind(
        "pandas.Categorical",
        (pd.Categorical,),
        lambda array: {"codes": array.codes, "categories": array.categories, "ordered": array.ordered},
        lambda data: pd.Categorical.from_codes(**data),
    ),
    Kind(
        "pandas.DatetimeArray",
        (arrays.DatetimeArray,),
        _flatten_datetimes,
        lambda data: _in_zone(pd.array(data["utc"]), data["tz"]),
    ),
    Kind("pandas.TimedeltaArray", (arrays.TimedeltaArray,), lambda array: array.to_numpy(), pd.array),
    Kind(
        "pandas.PeriodArray",
        (arrays.PeriodArray,),
        lambda array: {"ordinals": array.asi8, "dtype": array.dtype.name},
        lambda data: arrays.PeriodArray(data["ordinals"], dtype=pd.PeriodDtype(data["dtype"])),
    ),
    Kind(
        "pandas.IntervalArray", (arrays.IntervalArray,), _bounds, lambda data: arrays.IntervalArray.from_arrays(**data)
    ),
    *map(_masked, (arrays.BooleanArray, arrays.IntegerArray, arrays.FloatingArray)),
    Kind("pandas.StringArray", (arrays.StringArray, arrays.ArrowStringArray), _flatten_strings, _restore_strings),
    Kind("pandas.SparseArray", (arrays.SparseArray,), _flatten_sparse, _restore_sparse),
    Kind(
        "pandas.ArrowExtensionArray",
        (arrays.ArrowExtensionArray,),
        lambda array: array.__arrow_array__(),
        arrays.ArrowExtensionArray,
    ),
]
