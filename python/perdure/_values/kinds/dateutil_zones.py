"""The fixed offsets that dateutil's parser and boto3 put on datetimes."""

from dateutil import tz  # type: ignore[import-untyped, unused-ignore]

from . import Kind

KINDS = [
    Kind("dateutil.tzutc", (tz.tzutc,), lambda zone: None, lambda _: tz.tzutc()),
    Kind(
        "dateutil.tzoffset",
        (tz.tzoffset,),
        lambda zone: [zone.tzname(None), zone.utcoffset(None)],
        lambda data: tz.tzoffset(*data),
    ),
]
