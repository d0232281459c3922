import io
import shutil
from datetime import datetime, timedelta, timezone

import pytest
from dateutil import relativedelta, tz, zoneinfo

from perdure import Opaque
from perdure._values import decode, encode
from values.support import python, refusal, round_trip

CALENDAR = """BEGIN:VTIMEZONE
TZID:Eastern
BEGIN:STANDARD
DTSTART:19671029T020000
RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10
TZOFFSETFROM:-0400
TZOFFSETTO:-0500
TZNAME:EST
END:STANDARD
BEGIN:DAYLIGHT
DTSTART:19870405T020000
RRULE:FREQ=YEARLY;BYDAY=1SU;BYMONTH=4;UNTIL=20230402T070000Z
RDATE:20240310T020000
TZOFFSETFROM:-0500
TZOFFSETTO:-0400
TZNAME:EDT
END:DAYLIGHT
END:VTIMEZONE
"""

ZONES = [
    *(tz.UTC, tz.tzoffset("X", 3600), tz.tzlocal(), tz.gettz(), tz.gettz("UTC"), tz.gettz("Europe/Berlin")),
    *(tz.tzstr("EST5EDT,M3.2.0,M11.1.0"), tz.tzstr("UTC+3"), tz.tzstr("UTC+3", posix_offset=True)),
    tz.tzrange("EST", -18000, "EDT", end=relativedelta.relativedelta(month=9, day=1, weekday=relativedelta.SU(2))),
    zoneinfo.get_zonefile_instance().get("Australia/Sydney"),
    tz.tzical(io.StringIO(CALENDAR)).get(),
]


def clock_readings(zone):
    moments = (datetime(2022, 1, 1, tzinfo=timezone.utc) + timedelta(hours=101 * step) for step in range(350))
    return [moment.astimezone(zone).strftime("%F %T %z %Z") for moment in moments]


@pytest.mark.parametrize("zone", ZONES, ids=lambda zone: type(zone).__name__)
def test_a_zone_keeps_its_rules(zone):
    assert clock_readings(round_trip(zone)) == clock_readings(zone)
    moment = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zone)
    assert round_trip(moment).isoformat() == moment.isoformat()


def test_a_zone_is_stored_by_its_key_or_else_whole(tmp_path):
    berlin = tz.gettz("Europe/Berlin")
    assert len(encode(berlin, "zone")) < 60
    path = shutil.copy(berlin._filename, tmp_path / "office")
    blob = encode(tz.tzfile(str(path)), "zone")
    path.unlink()
    assert round_trip(decode(blob)) == berlin
    assert clock_readings(decode(blob)) == clock_readings(berlin)


def test_a_zone_whose_file_has_changed_is_refused(tmp_path):
    zone = tz.tzfile(shutil.copy(tz.gettz("Europe/Berlin")._filename, str(tmp_path / "office")))
    shutil.copy(tz.gettz("Asia/Tokyo")._filename, tmp_path / "office")
    assert "neither a key nor a file" in refusal(zone)


def test_stored_bytes_name_no_file_to_open():
    stored = Opaque("dateutil.tzfile", {"key": tz.gettz("UTC")._filename}, "dateutil.tzfile")
    assert decode(encode(stored, "zone")) == stored


@pytest.mark.parametrize("here", ["Europe/Berlin", "Asia/Tokyo", "AAA5BBB,M3.2.0,M11.1.0"])
def test_a_local_time_is_the_same_instant_on_a_machine_elsewhere(here):
    head = "from datetime import *; from dateutil import tz; from perdure._values import *; from perdure._core import *"
    show = "print([moment.isoformat() for moment in value], type(value[0].tzinfo).__name__)"
    write = "value = [datetime(2024, month, 1, tzinfo=tz.tzlocal()) for month in (1, 7)]"
    stored, shown = python("-c", f"{head}; {write}; print(encode(value, 'v').bytes()); {show}", TZ=here).splitlines()
    read = f"{head}; value = decode(Blob({stored}), strict=True); {show}"
    assert python("-c", read, TZ=here) == shown
    assert python("-c", read, TZ="Australia/Sydney").rpartition(" ")[0] == shown.rpartition(" ")[0]
