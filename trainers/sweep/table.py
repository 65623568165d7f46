"""A sweep's table of results."""

import csv
import io
import re

from shield.trainers.sweep.plan import Entry
from shield.trainers.sweep.work import Result

Row = dict[str, object]


def table_row(entry: Entry, result: Result) -> Row:
    """It holds no time and no path, so the same sweep always gives the same table."""
    figures = {key: float(f"{x:.6g}") if isinstance(x, float) else x for key, x in result.model_dump().items()}
    return {"run": entry.name, **entry.variant.varied, "seed": entry.seed, **figures}


def as_csv(rows: list[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([map(_inert, cells) for cells in (rows[0], *(row.values() for row in rows))])
    return text.getvalue().encode()


def _inert(cell: object) -> object:
    """On one line, and never a formula to a spreadsheet."""
    if not isinstance(cell, str):
        return cell
    text = " ".join(cell.split())
    return (
        f"'{text}"
        if text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+(\.\d+)?(e[+-]?\d+)?", text)
        else text
    )
