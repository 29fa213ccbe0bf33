"""Reads and prints the moments that WHEN arguments name."""

import re
import time
from datetime import date
from typing import NamedTuple

from cowfs.errors import UsageError

_MAX_LENGTH = 200
_NS = 10**9
_DAY = 86_400
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
# Times are kept as signed 64-bit nanoseconds: the years 1677 to 2262.
_TIME_RANGE = range(-(2**63), 2**63)

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UTC_NAMES = ("z", "ut", "utc", "gmt")
_UNIT_NS = {
    name: length
    for names, length in (
        ("ms millisecond milliseconds", _NS // 1000),
        ("s sec secs second seconds", _NS),
        ("m min mins minute minutes", 60 * _NS),
        ("h hr hrs hour hours", 3600 * _NS),
        ("d day days", _DAY * _NS),
        ("w week weeks", 7 * _DAY * _NS),
    )
    for name in names.split()
}

# Patterns stay strings, so that only those that are tried get compiled. They see lower case and single
# spaces, and admit impossible values, so that a mistyped time is not taken for a mark.
_NUMBER = r"\d+(?:[.,]\d+)?"
_TERM = rf"({_NUMBER} ?|an? )({'|'.join(_UNIT_NS)}|months?|years?)(?![a-z])"
_DISTANCE = rf"{_TERM}(?:,? ?(?:and )?{_TERM})*"

_MERIDIEM = r"(?P<meridiem>[ap])\.?m\.?"
_FRACTION = r"(?:[.,](?P<fraction>\d+))?"
_DIGITS = rf"(?P<hour>\d+)(?::(?P<minute>\d+)(?::(?P<second>\d+){_FRACTION})?)?"
_CLOCK = rf"(?=\d+(?::| ?[ap]\.?m)){_DIGITS}(?: ?{_MERIDIEM})?"
_OFFSET = r"[+-]\d\d?(?::?\d\d(?::?\d\d)?)?"
_ZONE = rf"(?: ?(?P<zone>{_OFFSET}|z|(?<= )[a-z]{{2,6}}|utc|gmt))?"
_WEEKDAY = rf"(?:(?P<weekday>{'|'.join(_WEEKDAYS)}),? )?"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})"
_YEAR = r"(?P<year>\d{4,})"
_MONTH_DAY = r"(?P<day>\d\d?)"
_ISO_DATE = rf"{_YEAR}-(?P<month>\d\d?)-{_MONTH_DAY}"
_BASIC_DATE = r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"
_BASIC_CLOCK = rf"(?P<hour>\d\d)(?P<minute>\d\d)(?:(?P<second>\d\d){_FRACTION})?"
_DAY_WORD = r"(?P<word>today|yesterday|tomorrow)"

_CALENDAR_FORMS = (
    rf"{_CLOCK}{_ZONE} {_DAY_WORD}",
    rf"(?:{_DAY_WORD},? (?:at )?)?{_CLOCK}{_ZONE}",
    rf"{_ISO_DATE}(?:(?: ?t ?| ){_CLOCK}{_ZONE})?",
    rf"{_ISO_DATE}t(?P<hour>\d\d){_ZONE}",  # date -Ihours
    rf"{_BASIC_DATE}t{_BASIC_CLOCK}{_ZONE}",
    rf"{_WEEKDAY}{_MONTH} {_MONTH_DAY} {_CLOCK}{_ZONE} {_YEAR}",  # date in C and en_US
    rf"{_WEEKDAY}{_MONTH_DAY} {_MONTH} {_CLOCK}{_ZONE} {_YEAR}",  # date in en_GB
    rf"{_WEEKDAY}{_MONTH_DAY} {_MONTH} {_YEAR} {_CLOCK}{_ZONE}",  # date -R, and en_US in older glibc
    rf"{_WEEKDAY}{_MONTH} {_MONTH_DAY} {_CLOCK} {_YEAR}{_ZONE}",  # git log
)

_FUTURE = "is in the future; give a moment that has passed, such as '10 minutes ago'"
_OUT_OF_RANGE = "is out of range; give a moment between the year 1678 and now (@ counts seconds)"


class Instant(NamedTuple):
    time_ns: int
    relative: bool  # given as a distance from now


class _Refused(Exception):
    """The rest of a message that begins with the refused text."""


def parse_instant(text: str, now_ns: int) -> Instant | None:
    """Read a moment in the local zone; None if the text does not have the shape of one.

    Raises UsageError if it has that shape but does not name exactly one moment up to now.
    """
    if len(text) > _MAX_LENGTH:
        raise UsageError(f"the moment is over {_MAX_LENGTH} characters long; give a time or a mark's name")
    text = " ".join(text.split())
    if not text.isascii():
        return None
    try:
        instant = _read(text.lower(), now_ns)
        if instant is not None and instant.time_ns not in _TIME_RANGE:
            raise _Refused(_OUT_OF_RANGE)
        if instant is not None and instant.time_ns > now_ns:
            raise _Refused(_FUTURE)
    except _Refused as refusal:
        raise UsageError(f"{text!r} {refusal}") from None
    return instant


def format_instant(time_ns: int) -> str:
    """Local time with its offset, which parse_instant reads back to the same nanosecond."""
    seconds, nanoseconds = divmod(time_ns, _NS)
    local = time.localtime(seconds)
    fraction = f".{nanoseconds:09}".rstrip("0") if nanoseconds else ""
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', local)}{fraction} {_format_offset(local.tm_gmtoff)}"


def _format_offset(offset: int) -> str:
    minutes, seconds = divmod(abs(offset), 60)
    text = f"{'-' if offset < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"
    return f"{text}:{seconds:02}" if seconds else text


def _read(text: str, now_ns: int) -> Instant | None:
    if text == "now":
        return Instant(now_ns, relative=True)
    if match := re.fullmatch(rf"@ ?([+-]?)({_NUMBER})", text):
        time_ns = _scale(match[2], _NS)
        return Instant(-time_ns if match[1] == "-" else time_ns, relative=False)
    if match := re.fullmatch(rf"[+-]?({_NUMBER})", text):
        raise _Refused(f"is a bare number; write '{match[1]}m' for minutes ago or '@{match[1]}' for seconds since 1970")
    if match := re.fullmatch(rf"{_DAY_WORD}(?: (?:at )?\d+)?", text):
        if match["word"] == "tomorrow":
            raise _Refused(_FUTURE)
        raise _Refused(f"needs a time of day; write it like '{match['word']} 09:00'")
    if match := re.fullmatch(rf"(?:(?P<ahead>in |\+)|-)?(?P<distance>{_DISTANCE})(?: ?ago)?", text):
        if match["ahead"]:
            raise _Refused(_FUTURE)
        return Instant(now_ns - _distance_ns(match["distance"]), relative=True)
    for form in _CALENDAR_FORMS:
        if match := re.fullmatch(form, text):
            fields = {name: value for name, value in match.groupdict().items() if value}
            return Instant(_calendar_ns(fields, now_ns), relative=False)
    return None


def _scale(number: str, unit: int) -> int:
    """A decimal number times the unit, in integers: a float cannot hold today's nanoseconds."""
    whole, _, fraction = number.replace(",", ".").partition(".")
    divisor: int = 10 ** len(fraction)
    return int(whole + fraction) * unit // divisor


def _distance_ns(text: str) -> int:
    total = 0
    for count, unit in re.findall(_TERM, text):
        if unit not in _UNIT_NS:
            raise _Refused("counts months or years, which differ in length; count days or give a date")
        if re.fullmatch(r"\d+,\d{3} ?", count):
            raise _Refused("has a comma that could mark thousands or a fraction; drop it or use a point")
        total += _scale("1" if count.startswith("a") else count.strip(), _UNIT_NS[unit])
    return total


def _calendar_ns(fields: dict[str, str], now_ns: int) -> int:
    zone = fields.get("zone")
    offset = _fixed_offset(zone)
    if "year" in fields:
        day = _written_day(fields)
    else:
        now = now_ns // _NS
        today = (now + (time.localtime(now).tm_gmtoff if offset is None else offset)) // _DAY
        day = today + {"yesterday": -1, "today": 0, "tomorrow": 1}[fields.get("word", "today")]

    clock = _clock_seconds(fields)
    wall = day * _DAY + clock
    if offset is None:
        offset = _local_offset(wall, zone)
    time_ns = (wall - offset) * _NS + _scale(f"0.{fields.get('fraction', '0')}", _NS)

    if time_ns > now_ns and "year" not in fields and fields.get("word", "today") == "today":
        typed = time.strftime("%H:%M:%S" if "second" in fields else "%H:%M", time.gmtime(clock))
        typed += f".{fields['fraction']}" if "fraction" in fields else ""
        typed += f" {zone.upper()}" if zone else ""
        raise _Refused(f"is in the future today; if you mean the day before, write 'yesterday {typed}'")
    return time_ns


def _written_day(fields: dict[str, str]) -> int:
    """Days since 1970."""
    year, month = int(fields["year"]), fields["month"]
    if not date.min.year < year < date.max.year:
        raise _Refused(_OUT_OF_RANGE)
    try:
        day = date(year, int(month) if month.isdigit() else _MONTHS.index(month) + 1, int(fields["day"]))
    except ValueError:
        raise _Refused("is not a date in the calendar; check the month and the day") from None
    weekday = _WEEKDAYS[day.weekday()]
    if fields.get("weekday", weekday) != weekday:
        raise _Refused(f"has the wrong weekday, as {day} is a {weekday.title()}; correct or drop the weekday")
    return day.toordinal() - _EPOCH_ORDINAL


def _clock_seconds(fields: dict[str, str]) -> int:
    """Seconds since midnight, as the clock shows them."""
    hour = int(fields.get("hour", "0"))
    minute, second = fields.get("minute", "00"), fields.get("second", "00")
    if "meridiem" in fields:
        if not 1 <= hour <= 12:
            raise _Refused("is not a time of day; use an hour from 1 to 12, or drop the am or pm")
        hour = hour % 12 + (12 if fields["meridiem"] == "p" else 0)
    if hour > 23 or any(len(part) != 2 or int(part) > 59 for part in (minute, second)):
        raise _Refused("is not a time of day; write HH:MM or HH:MM:SS, from 00:00 to 23:59:59")
    return hour * 3600 + int(minute) * 60 + int(second)


def _fixed_offset(zone: str | None) -> int | None:
    """Seconds east of UTC; None if only the local zone can tell."""
    if zone in _UTC_NAMES:
        return 0
    if zone is None or zone.isalpha():
        return None
    digits = zone[1:].replace(":", "")
    digits = ("0" * (len(digits) % 2) + digits).ljust(6, "0")
    hours, minutes, seconds = int(digits[:2]), int(digits[2:4]), int(digits[4:])
    if hours > 23 or minutes > 59 or seconds > 59:
        raise _Refused("has an impossible zone offset; write it like +01:00 or -0530")
    return (hours * 3600 + minutes * 60 + seconds) * (-1 if zone[0] == "-" else 1)


def _local_offset(wall: int, abbreviation: str | None) -> int:
    """The one offset at which local clocks showed this time, counted in seconds as if it were UTC."""
    # mktime would silently guess around a clock change, so try each offset in force nearby.
    nearby = {time.localtime(wall + shift).tm_gmtoff for shift in (-_DAY, 0, _DAY)}
    names = {
        offset: local.tm_zone
        for offset in sorted(nearby, reverse=True)
        if (local := time.localtime(wall - offset)).tm_gmtoff == offset
    }
    if not names:
        raise _Refused("was skipped when the clocks went forward; give a time before or after the change")
    offsets = [offset for offset, name in names.items() if abbreviation in (None, name.lower())]
    if not offsets:
        raise _Refused(
            f"names a zone that is neither UTC nor the local one then ({' or '.join(names.values())}); "
            "give an offset such as +01:00 instead"
        )
    if len(offsets) > 1:
        first, second = _format_offset(offsets[0]), _format_offset(offsets[-1])
        raise _Refused(
            "is ambiguous, because the clocks went back and show it twice; "
            f"give the zone as {first} for the first or {second} for the second"
        )
    return offsets[0]
