"""Decimal commas, and marks that group thousands."""

import re

import pandas as pd

from mercer._tables import cells


class Verbatim(str):
    """A cell that a workbook holds as a number, so that no mark applies to it."""


def settle(sample: list[str], decimal: str | None, thousands: str | None) -> tuple[str, str | None]:
    """The two marks. Unless told, it takes a comma as decimal only if nothing else explains it."""

    def is_decimal(mark: str) -> bool:
        sure = re.compile(rf"\s*[-+]?(0?{mark}\d+|\d+{mark}(\d\d?|\d{{4,}})|\d{{4,}}{mark}\d+)\s*")
        return any(sure.fullmatch(cell) for cell in sample if not isinstance(cell, Verbatim))

    comma = thousands == "." or (thousands != "," and is_decimal(",") and not is_decimal(r"\."))
    return decimal or ("," if comma else "."), thousands or None


def undressed(column: pd.Series, decimal: str, thousands: str | None) -> pd.Series:
    """Numbers with a plain decimal point, and other cells as they are."""
    point, group = re.escape(decimal), r"\s" if thousands == " " else re.escape(thousands or ".")
    grouped = re.compile(rf"\s*[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({point}\d*)?\s*")
    number = re.compile(rf"\s*[-+]?\d*{point}\d+([eE][-+]?\d+)?\s*")
    plain = {}
    for cell in (cell for cell in column.unique() if not isinstance(cell, Verbatim)):
        if grouped.fullmatch(cell) and not thousands:
            raise ValueError(
                f"Column {column.name!r} is ambiguous beside decimal commas: "
                f"{cells.where(column, int((column == cell).argmax()))}. Say what its point is, "
                "with --thousands . or --decimal ."
            )
        digits = re.sub(group, "", cell) if grouped.fullmatch(cell) else cell
        plain[cell] = digits.replace(decimal, ".") if number.fullmatch(digits) else digits
    return column.map(lambda cell: plain.get(cell, cell)).astype(object)
