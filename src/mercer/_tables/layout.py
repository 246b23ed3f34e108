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
    #: If the file has no header, the lists of names that it may go by. With none, it is 1, 2, 3.
    names: tuple[list[str], ...] | None = None
    #: The most rows of types or units that may lie below the header.
    headings: int = 3
