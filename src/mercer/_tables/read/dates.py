"""Dates, times of day and durations, as people write them.

A date's *reading* is "dmy" or "mdy", where only that tells the day from the month; or a user's
`strptime` format; or empty. A year that comes first, and a month's name, need none.

Dates go to `strptime`, and not to dateutil. That would swap a day and a month without a word, and
its century for a year of two digits moves with today's date.
"""

import functools
import re
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

ORDERS = "dmy", "mdy"
_CLOCK = re.compile(
    r"(?<![\d.:])(?P<time>\d\d?(:[0-5]\d(:[0-5]\d([.,]\d+)?)?|(?= ?[ap]\.?m\b))"
    r"|\d\d?\.[0-5]\d\.[0-5]\d$)( ?(?P<half>[ap])\.?m\b\.?)?( ?(z|utc|gmt|(?-i:[A-Z]{2,4}T))\b)?"
    r"( ?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b)?( ?[(\[][\w/ ]+[)\]])?",
    re.IGNORECASE,
)
_COMPACT = re.compile(r"^(\d{8})[T:_ ]?(\d\d)(\d\d)(\d\d)?(?!\d)")
# SAS and web servers join a date to its time by a colon.
_JOINED = re.compile(r"^(\d\d?/?[A-Za-z]{3}/?(\d\d){1,2}):")
_IDEOGRAPHS = str.maketrans("年月日", "-- ")
# Weekdays, the endings of ordinals, and the letter between a date and its time.
_FILLERS = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th|t$)|\b(of|at)\b")
# What a day may look like, and the format of its numbers and words. A year may have two digits.
_YEAR, _MONTH = r"(1[89]|2[01])\d\d", r"[a-z]{3,9}\.?"
_FORMS = {
    r"\d{4}([-/.])\d\d?\1\d\d?": "%Y %m %d",
    r"\d\d?([-/.]) ?\d\d?\1 ?(\d\d){1,2}": "",
    rf"\d\d?\.?[-/ ]*{_MONTH}[-/, ]*(\d\d){{1,2}}": "%d %b %Y",
    rf"{_MONTH}[-/ ]\d\d?[-/, ]+(\d\d){{1,2}}": "%b %d %Y",
    rf"\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?": "%Y %b %d",
    rf"{_YEAR}\d{{4}}|99991231": "%Y%m%d",
    rf"{_YEAR}([-/m]\d\d?|\.\d\d)": "%Y %m",
    rf"{_YEAR}(0[1-9]|1[0-2])": "%Y%m",
    rf"\d\d?[-/.]{_YEAR}": "%m %Y",
    rf"{_MONTH}([-/, ]*{_YEAR}|(-| ?')\d\d)": "%b %Y",
    rf"{_YEAR}[-/ ]{_MONTH}": "%Y %b",
}
_DURATION = re.compile(r"-?(\d+(\.\d+)? ?[a-z]+,? ?)*(\+?\d+(:[0-5]\d){1,2}(\.\d+)?)?|P\w+[DHMS]")
#: A duration such as 59:07, and the reading of a column that has some.
SHORT_CLOCK, IN_MINUTES = re.compile(r"(-?)(\d+:\d\d(\.\d+)?)"), "m:s"
_EPOCH = datetime(1970, 1, 1)
# No text of this length is tried.
_LONGEST = 80
# A year of two digits that falls further ahead than this may well be of the last century.
_YEARS_AHEAD = 5
# More "years" than this, from 01 to 31, may well be the days of a month.
_MANY_YEARS = 3


def _hours(clock: re.Match[str], is_utc: bool) -> float:
    time = clock["time"].replace(",", ".")
    hours, minutes, seconds = map(float, [*time.split(":" if ":" in time else "."), 0, 0][:3])
    if clock["half"] and hours <= 12:
        hours = hours % 12 + (12 if clock["half"] in "pP" else 0)
    if is_utc and clock["sign"]:
        offset = int(clock["hours"]) + int(clock["minutes"] or 0) / 60
        hours += offset if clock["sign"] == "-" else -offset
    return hours + minutes / 60 + seconds / 3600


def hours(texts: list[str], is_utc: bool = False) -> np.ndarray:
    """Times of day as hours since midnight, on their own clocks or in UTC. NaN is no time."""
    clocks = (_CLOCK.fullmatch(text[:_LONGEST]) for text in texts)
    return np.array([_hours(clock, is_utc) if clock else np.nan for clock in clocks])


def seconds(texts: list[str], reading: str = IN_MINUTES) -> np.ndarray:
    """Durations in seconds, or NaN. 59:07 is one only if the `reading` says how it is meant."""

    def tidy(text: str) -> str | None:
        if len(text) > _LONGEST or not _DURATION.fullmatch(text) or not text.strip("-"):
            return None
        if short := SHORT_CLOCK.fullmatch(text):
            return f"{short[1]}0:{short[2]}" if reading == IN_MINUTES else None
        return re.sub(r"(hr|min|sec)s", r"\1", re.sub(r"(?<=\d) ?d\b", " days", text))

    found = pd.to_timedelta(pd.Series(map(tidy, texts), dtype=object), errors="coerce")
    return np.array(found.dt.total_seconds(), float)


def _parsed(text: str, form: str, is_utc: bool = False) -> float:
    try:
        time = datetime.strptime(text, form)
    except ValueError:
        return np.nan
    offset = (time.utcoffset() if is_utc else None) or timedelta()
    return (time.replace(tzinfo=None) - _EPOCH - offset) / timedelta(days=1)


@functools.lru_cache(1 << 16)
def _day(text: str, order: str) -> float:
    text = " ".join(_FILLERS.sub("", text.lower().strip()).split()).strip(" ,")
    if found := re.fullmatch(rf"(?=.*({_YEAR}))(\d{{4}}[- ]?q([1-4])|q([1-4])[-/ ]\d{{4}})", text):
        return _parsed(f"{found[1]} {3 * int(found[4] or found[5]) - 2}", "%Y %m")
    if re.fullmatch(rf"{_YEAR}-w\d\d", text):
        return _parsed(f"{text} 1", "%G-w%V %u")
    form = next((form for look, form in _FORMS.items() if re.fullmatch(look, text)), None)
    if form is None:
        return np.nan
    form = form or " ".join(f"%{letter}" for letter in order.replace("y", "Y"))
    form = form if re.search(r"\d{4}", text) else form.replace("Y", "y")
    words = (word if word.isdigit() else word[:3] for word in re.findall(r"\d+|[a-z]{3,}", text))
    return _parsed(" ".join(words), form)


def _stamp(text: str, order: str, is_utc: bool) -> float:
    text = _COMPACT.sub(lambda m: f"{m[1]} {m[2]}:{m[3]}:{m[4] or '00'}", text[:_LONGEST], 1)
    text = _JOINED.sub(r"\1 ", text).translate(_IDEOGRAPHS)
    clock = _CLOCK.search(text)
    if not clock or clock[0] == text:  # 13.01.24 looks like a time too.
        return _day(text, order)
    rest = text[: clock.start()] + text[clock.end() :]
    return _day(rest, order) + _hours(clock, is_utc) / 24


def days(texts: list[str], reading: str, is_utc: bool = False) -> np.ndarray:
    """Dates as days since 1970, under a reading that is not empty. NaN is no date."""
    values, order = np.full(len(texts), np.nan), reading
    if reading not in ORDERS:
        values[:] = [_parsed(text, reading, is_utc) for text in texts]
        order = "".join(re.findall("%([dmy])", reading.lower())[:3])
        order = order if sorted(order) == sorted("dmy") else ORDERS[0]
    left = np.flatnonzero(np.isnan(values))
    values[left] = [_stamp(texts[at], order, is_utc) for at in left]
    return values


def is_stamp(text: str) -> bool:
    """Whether a text is a date or a time of day, under some reading."""
    return not np.isnan([*hours([text]), *(_stamp(text, order, False) for order in ORDERS)]).all()


def doubtful_century(texts: list[str], values: np.ndarray) -> np.ndarray:
    """Which dates lie far ahead only because two digits stand for a year from 1969 to 2068."""
    doubtful = values > (date.today() - _EPOCH.date()).days + 365 * _YEARS_AHEAD
    doubtful[doubtful] = [not re.search(r"\d{4}", texts[at]) for at in np.flatnonzero(doubtful)]
    return doubtful


def _is_monthly(values: np.ndarray) -> bool:
    """Whether the dates fall on one day of the month, over a year or more."""
    found = pd.to_datetime(np.unique(np.floor(values[~np.isnan(values)])), unit="D")
    return found.day.nunique() == 1 and found.month.nunique() > 1 and np.ptp(found).days > 330


def settle(texts: list[str]) -> tuple[str, np.ndarray]:
    """The reading under which most are dates, and which are in doubt if another does as well."""
    none = np.zeros(len(texts), bool)
    ends = {int(m[1]) for text in texts if (m := re.fullmatch(r"[A-Za-z]{3,9}-(\d\d)", text))}
    if len(ends) > _MANY_YEARS and min(ends) >= 1 and 28 <= max(ends) <= 31:  # Jan-11 may be a day.
        return "", np.array([bool(re.search(r"-\d\d$", text)) for text in texts])
    if not any(re.search(r"(?<![\d:])\d\d?([-/.]) ?\d\d?\1 ?\d\d", text) for text in texts):
        return "", none
    first, second, year_first = (days(texts, order) for order in (*ORDERS, "%y-%m-%d"))
    for values in first, second:
        # 24-01-31 may start with its year. Days that stand in for years would spread over decades.
        known = ~np.isnan(values)
        is_rival = known.any() and np.array_equal(known, ~np.isnan(year_first))
        if is_rival and np.ptp(year_first[known]) < np.ptp(values[known]):
            return "", known & (year_first != values)
    lead = int(np.isnan(second).sum() - np.isnan(first).sum())
    lead = lead or int(_is_monthly(first)) - int(_is_monthly(second))
    if not lead and np.array_equal(np.isnan(first), np.isnan(second)):
        return "", (first != second) & ~np.isnan(first)
    return ORDERS[lead < 0], none
