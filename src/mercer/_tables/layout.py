"""How a table is laid out in its file."""

from typing import NamedTuple


class Layout(NamedTuple):
    """What the user has said about a file. None is for the reader to work out."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    sheet: str | None = None
