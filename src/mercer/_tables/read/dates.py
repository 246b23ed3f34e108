"""Dates and times of day, as people write them.

A date's *reading* is "dmy" or "mdy", where only that tells the day from the month; or a user's
`strptime` format; or empty. A year that comes first, and a month's name, need none.
"""

import contextlib
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_CLOCK = (
    r"\d{1,2}(?::\d\d(?::\d\d(?:[.,]\d+)?)?|\.\d\d\.\d\d|(?= ?[ap]\.?m))(?: ?[ap]\.?m\.?)?"
    r"(?: ?(?:z|utc|gmt))?(?: ?[-+]\d\d:?\d\d)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?|\d\d?(?P<b>[-/.]) ?\d\d?(?P=b) ?(?:\d\d){1,2}"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH},?[-/ ]?(?:\d\d){{1,2}}"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
#: What looks like a date, with or without a time; and like a time alone.
DATE = re.compile(rf"{_WEEKDAY}(?P<day>{_DAY})(?:(?:t|,? +)(?P<clock>{_CLOCK}))?", re.IGNORECASE)
TIME = re.compile(_CLOCK, re.IGNORECASE)
ORDERS = "dmy", "mdy"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# No text of this length is tried as a date or a time.
_LONGEST = 60


def hours(texts: list[str]) -> np.ndarray:
    """Times of day as hours since midnight, in UTC if a zone is given. NaN is no time."""

    def tidy(text: str) -> str:
        text = re.sub(r"([ap])\.m\.?", r"\1m", text.lower()).replace(",", ".")
        text = re.sub(r"^(\d+)\.(\d\d)\.", r"\1:\2:", re.sub(r" ?(z|utc|gmt)", "", text))
        return f"1970-01-01 {text}"

    stamps = [
        tidy(text) if len(text) < _LONGEST and TIME.fullmatch(text) else None for text in texts
    ]
    return 24 * _since_epoch(stamps, "mixed")


def _since_epoch(stamps: list[str | None], form: str) -> np.ndarray:
    times = pd.to_datetime(pd.Series(stamps, dtype=object), format=form, errors="coerce", utc=True)
    naive = times.dt.tz_localize(None).to_numpy()  # NumPy keeps their unit, and so their range.
    return (naive - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")


def _parsed(text: str, form: str) -> float:
    with contextlib.suppress(ValueError):
        time = datetime.strptime(text, form)
        return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) / timedelta(days=1)
    return np.nan


def _day(text: str, order: str) -> float:
    parts = [part[:3] if part.isalpha() else part for part in re.findall(r"\d+|[A-Za-z]{3,}", text)]
    if parts[0].isalpha() or parts[1].isalpha():
        order = "bdy" if parts[0].isalpha() else "dby"
    order = "ymd" if len(parts[0]) == 4 else order
    year = "Y" if len(parts[order.index("y")]) == 4 else "y"
    return _parsed(" ".join(parts), " ".join(f"%{letter}" for letter in order.replace("y", year)))


def days(texts: list[str], reading: str) -> np.ndarray:
    """Dates as days since 1970, under a reading that is not empty. NaN is no date."""
    values, order = np.full(len(texts), np.nan), reading
    if reading not in ORDERS:
        values[:] = [_parsed(text, reading) for text in texts]
        order = "".join(re.findall("%([dmy])", reading.lower())[:3])
        order = order if sorted(order) == sorted("dmy") else ORDERS[0]
    left = np.flatnonzero(np.isnan(values))
    values[left] = _since_epoch(
        [texts[i] if _ISO.fullmatch(texts[i]) else None for i in left], "ISO8601"
    )
    left = np.flatnonzero(np.isnan(values))
    found = {
        i: match for i in left if len(texts[i]) < _LONGEST and (match := DATE.fullmatch(texts[i]))
    }
    dates = {text: _day(text, order) for text in {match["day"] for match in found.values()}}
    clocks = list({match["clock"] for match in found.values()} - {None})
    shares = dict(zip(clocks, hours(clocks) / 24, strict=True)) | {None: 0.0}
    values[list(found)] = [dates[match["day"]] + shares[match["clock"]] for match in found.values()]
    return values


def has_doubtful_century(text: str) -> bool:
    """Two digits stand for 1969 to 2068, but from 40 on they more often mean the last century."""
    found = DATE.fullmatch(text[:_LONGEST])
    return bool(found and re.fullmatch(r"(?!\d{4}).*\D([45]\d|6[0-8])", found["day"]))


def settle(texts: list[str]) -> tuple[str, np.ndarray, np.ndarray]:
    """The reading under which most are dates, their values, and which the other reads otherwise.

    Those are in doubt only if both readings do equally well.
    """
    first = days(texts, ORDERS[0])
    if all(_ISO.fullmatch(text) or not text[:1].isdigit() for text in texts):
        return "", first, np.zeros(len(texts), bool)
    second = days(texts, ORDERS[1])
    year_first = days(texts, "%y-%m-%d")
    for values in first, second:
        # 24-01-31 may start with its year. Days that stand in for years would spread over decades.
        known = ~np.isnan(values)
        is_rival = known.any() and np.array_equal(known, ~np.isnan(year_first))
        if is_rival and np.ptp(year_first[known]) < np.ptp(values[known]):
            return "", values, known & (year_first != values)
    lead = int(np.isnan(second).sum() - np.isnan(first).sum())
    if not lead and np.array_equal(np.isnan(first), np.isnan(second)):
        return "", first, (first != second) & ~np.isnan(first)
    return ORDERS[lead < 0], second if lead < 0 else first, np.zeros(len(texts), bool)
