"""The standard library's types, and Perdure's own."""

from __future__ import annotations

from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from ..._base.error_info import ErrorInfo
from ..bases import ADDRESSES, PATHS
from ..limits import Refusal, check_size
from ..placeholders import Failed
from . import Kind

_FACTORIES = {
    factory.__name__: factory
    for factory in (bool, int, float, str, bytes, list, tuple, set, dict, deque, Counter, OrderedDict, Decimal)
}


def _flatten_error(error: BaseException | ErrorInfo) -> dict[str, str]:
    info = error if isinstance(error, ErrorInfo) else ErrorInfo.of(error)
    return {"type": info.type, "message": info.message, "traceback": info.traceback}


def _flatten_bytearray(array: bytearray) -> bytes:
    check_size(len(array))
    return bytes(array)


def _flatten_defaultdict(mapping: defaultdict[Any, Any]) -> dict[str, Any]:
    name = next((name for name, factory in _FACTORIES.items() if factory is mapping.default_factory), None)
    if name is None and mapping.default_factory is not None:
        raise Refusal(
            "it is a defaultdict whose factory is code, which is never stored. Convert it with dict(...), "
            f"or use one of these as the factory: {', '.join(_FACTORIES)}."
        )
    return {"factory": name, "items": dict(mapping)}


def _restore_defaultdict(data: dict[str, Any]) -> defaultdict[Any, Any]:
    return defaultdict(_FACTORIES[data["factory"]] if data["factory"] else None, data["items"])


def _check_attributes(value: Any, own: Iterable[str]) -> None:
    if added := vars(value).keys() - own:
        raise Refusal(f"the attribute {min(added)!r} set on this {type(value).__name__} would be lost. Store it apart.")


def _flatten_address(address: Any) -> str:
    cls, text = type(address), str(address)
    if hasattr(address, "__dict__"):
        # Networks and interfaces also keep the values of their cached properties.
        _check_attributes(address, [*vars(cls(text)), *dir(cls)])
    return text


def _collection(cls: type, contents: Callable[[Any], Any], restore: Callable[[Any], Any] | None = None) -> Kind:
    own_attributes = vars(cls("") if cls is UserString else cls()).keys()

    def flatten(collection: Any) -> Any:
        _check_attributes(collection, own_attributes)
        return contents(collection)

    return Kind(cls.__name__, (cls,), flatten, restore or cls)


def _clock(cls: type[datetime] | type[time]) -> Kind:
    def flatten(moment: datetime | time) -> dict[str, Any]:
        data = {"local": moment.replace(tzinfo=None).isoformat(), "tzinfo": moment.tzinfo, "fold": moment.fold}
        return {name: part for name, part in data.items() if part not in (None, 0)}

    def restore(data: dict[str, Any]) -> datetime | time:
        return cls.fromisoformat(data["local"]).replace(tzinfo=data.get("tzinfo"), fold=data.get("fold", 0))

    return Kind(cls.__name__, (cls,), flatten, restore)


def _flatten_zone(zone: ZoneInfo) -> str:
    try:
        return ZoneInfo(zone.key).key
    except Exception:
        raise Refusal("it is a time zone that cannot be found again by its key. Use ZoneInfo(name).") from None


def _spread(cls: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda arguments: cls(*arguments)


def _restore_namespace(attributes: dict[str, Any]) -> SimpleNamespace:
    namespace = SimpleNamespace()
    vars(namespace).update(attributes)
    return namespace


KINDS = [
    Kind("error", (ErrorInfo,), _flatten_error, lambda data: ErrorInfo(**data)),
    Kind("failed", (Failed,), lambda failed: {"item": failed.item, "error": failed.error}, lambda data: Failed(**data)),
    Kind("bytearray", (bytearray,), _flatten_bytearray, lambda data: bytearray(memoryview(data))),
    Kind("complex", (complex,), lambda number: [number.real, number.imag], _spread(complex)),
    Kind("range", (range,), lambda span: [span.start, span.stop, span.step], _spread(range)),
    Kind("decimal", (Decimal,), lambda number: str(number).replace("e", "E"), Decimal),
    Kind("fraction", (Fraction,), lambda number: [number.numerator, number.denominator], _spread(Fraction)),
    Kind("uuid", (UUID,), lambda uuid: uuid.bytes, lambda data: UUID(bytes=data)),
    Kind("date", (date,), date.isoformat, date.fromisoformat),
    _clock(datetime),
    _clock(time),
    Kind("timedelta", (timedelta,), lambda span: [span.days, span.seconds, span.microseconds], _spread(timedelta)),
    Kind("timezone", (timezone,), lambda zone: list(zone.__getinitargs__()), _spread(timezone)),
    Kind("zoneinfo", (ZoneInfo,), _flatten_zone, ZoneInfo),
    *(Kind(cls.__name__, (cls,), str, cls) for cls in PATHS),
    *(Kind(cls.__name__, (cls,), _flatten_address, cls) for cls in ADDRESSES),
    Kind("SimpleNamespace", (SimpleNamespace,), lambda namespace: dict(vars(namespace)), _restore_namespace),
    Kind(
        "deque",
        (deque,),
        lambda queue: {"maxlen": queue.maxlen, "items": list(queue)},
        lambda data: deque(data["items"], data["maxlen"]),
    ),
    Kind("defaultdict", (defaultdict,), _flatten_defaultdict, _restore_defaultdict),
    _collection(OrderedDict, lambda mapping: dict(mapping.items())),
    _collection(Counter, dict),
    _collection(ChainMap, lambda chain: chain.maps, _spread(ChainMap)),
    _collection(UserDict, lambda wrapper: wrapper.data),
    _collection(UserList, lambda wrapper: wrapper.data),
    _collection(UserString, lambda wrapper: wrapper.data),
]
