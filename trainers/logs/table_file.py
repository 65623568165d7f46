"""Named columns from a CSV or Parquet file, as people really save them. Errors name the file and the row."""

import csv
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NoReturn

import charset_normalizer
import numpy as np
import polars as pl

from shield.arrays import Array
from shield.errors import ShieldError, suggest
from shield.files import read_limited

MAX_BYTES = 2**31
_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER, _LONGEST_HEADER = 100, 100_000
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
_FLAGS = {"true": 1, "yes": 1, "false": 0, "no": 0}


class TableFile:
    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self._path, self._separator, data = path, "", read_limited(path, MAX_BYTES)
        try:
            table, first_row = self._parquet(data, wanted) if data[:4] == b"PAR1" else self._csv(data, wanted)
        except pl.exceptions.PolarsError as error:
            raise ShieldError(f"{path} cannot be read as a table: {str(error).splitlines()[0][:200]}") from error
        filled = table.to_series(-1).to_numpy()
        # Columns are kept apart, since polars would take a name such as ^x$ for a pattern.
        self._columns = {name: _tidy(table.to_series(place).filter(filled)) for place, name in enumerate(wanted)}
        self.rows = first_row + np.flatnonzero(filled)
        """Each row's number in the file."""
        for name, entries in self._columns.items():
            if entries.dtype.is_nested():
                self._fail(None, f"column '{name}' holds {entries.dtype}. Give each value a column of its own.")
        if not len(self.rows):
            raise ShieldError(f"{path} has no rows of data.")

    def refuse(self, wrong: Array, column: str, problem: str) -> None:
        if wrong.any():
            index = int(wrong.argmax())
            found = self._columns[column][index]
            self._fail(
                self.rows[index], f"column '{column}' has {'nothing' if found is None else repr(found)}, {problem}"
            )

    def labels(self, column: str) -> Array:
        """Numbers that are equal where the entries are."""
        self.refuse(self.is_empty(column), column, "and each row needs a value.")
        return self._columns[column].cast(pl.String).rank("dense").to_numpy()

    def is_empty(self, column: str) -> Array:
        return self._columns[column].is_null().to_numpy()

    def numbers(self, column: str, words: dict[str, int] | None = None, may_be_empty: bool = False) -> Array:
        """Finite numbers, and NaN where an entry may be empty and is. `words` stand for numbers."""
        entries = self._columns[column]
        if entries.dtype in (pl.String, pl.Categorical, pl.Enum):
            entries = entries.cast(pl.String)
            exact = {word: str(number) for word, number in (words or {}).items()}
            worded = entries.replace(exact) if exact else entries
            if len(folded := {word.lower(): number for word, number in exact.items()}) == len(exact) > 0:
                worded = worded.str.to_lowercase().replace(folded)
            entries = worded.str.replace_many([",", "\N{MINUS SIGN}"], [".", "-"])
        elif not (entries.dtype.is_numeric() or entries.dtype in (pl.Boolean, pl.Null)):
            raise ShieldError(f"{self._path}: column '{column}' holds {entries.dtype}, and not numbers.")
        values = entries.cast(pl.Float64, strict=False).to_numpy()
        expected = "a finite number" + (f" or one of {', '.join(words)}" if words else "")
        self.refuse(~np.isfinite(values) & ~(may_be_empty & self.is_empty(column)), column, f"which is not {expected}.")
        return values

    def flags(self, column: str) -> Array:
        values = np.nan_to_num(self.numbers(column, _FLAGS, may_be_empty=True))
        self.refuse((values != 0) & (values != 1), column, "which is not 0, 1, true or false.")
        return values == 1

    def seconds(self, column: str) -> Array:
        entries = self._columns[column]
        if entries.dtype == pl.String and re.match(r"\d{4}-\d\d-\d\d[T ]\d", entries[0] or ""):
            entries = entries.str.replace(",", ".").str.to_datetime(strict=False, time_zone="UTC")
        if entries.dtype not in (pl.Datetime, pl.Duration):
            return self.numbers(column)
        self.refuse(entries.is_null().to_numpy(), column, "which is not a time like the first row's.")
        return (entries - entries.min()).dt.total_microseconds().to_numpy() / 1e6

    def check_decimal_marks(self, columns: Sequence[str]) -> None:
        """1,234 is a little over one, or over a thousand. It is read only where the file shows which."""
        text = [column for column in columns if self._columns[column].dtype == pl.String]

        def having(pattern: str) -> dict[str, Array]:
            found = {each: self._columns[each].str.contains(pattern).fill_null(False).to_numpy() for each in text}
            return {column: rows for column, rows in found.items() if rows.any()}

        def shows_decimals(mark: str) -> bool:
            return bool(having(rf"(^|\D)0[{mark}]|\d{{4}}[{mark}]|[{mark}](\d\d?(\D|$)|\d{{4}})"))

        commas, points, whole = having(r"^[^a-zA-Z:]*\d,\d"), having(r"^[^a-zA-Z:]*\d\.\d"), having(r"^-?\d+$")
        for column, rows in commas.items():
            if points:
                self.refuse(
                    rows, column, "with a comma, while other numbers have a point. Use one mark, and no grouping."
                )
            if not shows_decimals(","):
                self.refuse(rows, column, "whose comma may mark decimals or thousands. Save with a decimal point.")
        for column in points.keys() & whole.keys():
            if self._separator == ";" and not shows_decimals("."):
                self.refuse(
                    points[column], column, "whose point may mark decimals or thousands. Save with no grouping."
                )

    def _parquet(self, data: bytes, wanted: Sequence[str]) -> tuple[pl.DataFrame, int]:
        places = self._places(list(pl.read_parquet_schema(data)), wanted, None)
        table = pl.scan_parquet(data).select(pl.nth(place).alias(str(place)) for place in places.values()).collect()
        return table.with_columns(filled=pl.any_horizontal(pl.all().is_not_null())), 1

    def _csv(self, data: bytes, wanted: Sequence[str]) -> tuple[pl.DataFrame, int]:
        decoded = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
        if decoded is None or not data:
            raise ShieldError(f"{self._path} is empty, or neither Parquet nor text that can be read. Save it as UTF-8.")
        text = str(decoded).replace("\r\n", "\n").replace("\r", "\n")
        lines = islice(re.finditer(r"(.*)\n?", text), _LINES_ABOVE_HEADER)
        keys = set(map(_key, wanted))
        number, line, separator, names = max(
            (
                (
                    number,
                    line,
                    separator,
                    next(csv.reader([line[1][:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True), []),
                )
                for number, line in enumerate(lines, 1)
                for separator in _SEPARATORS
            ),
            key=lambda found: len(keys & set(map(_key, found[3]))),
        )
        places, self._separator = self._places(names, wanted, number), separator
        # A row with more fields than the header shows in one more column.
        surplus = str(len(names))
        padded = separator * len(names) + "\n" + text[line.end() :]
        table = pl.read_csv(
            padded.encode(), has_header=False, separator=separator, infer_schema=False, truncate_ragged_lines=True,
            new_columns=[str(place) for place in range(len(names) + 1)],
        )  # fmt: skip
        if (too_long := (table[surplus].str.strip_chars() != "").fill_null(False)).any():
            hint = " If commas mark decimals, save with semicolons between the fields." * (separator == ",")
            self._fail(number + too_long.arg_true()[0], f"there are more fields than in the header.{hint}")
        spanning = pl.any_horizontal(pl.all().str.contains(f"(?s)\n.*[{separator}]")).fill_null(False)
        if (swallowing := table.select(spanning).to_series()).any():
            self._fail(number + swallowing.arg_true()[0], "a quote is left open, and takes in the rows after it.")
        filled = pl.any_horizontal(pl.all().str.contains(r"\S")).fill_null(False)
        return table.select(*map(pl.nth, places.values()), filled=filled), number

    def _places(self, names: list[str], wanted: Sequence[str], row: int | None) -> dict[str, int]:
        places: dict[str, int] = {}
        for name in wanted:
            found = [place for place, each in enumerate(names) if each.strip() == name]
            found = found or [place for place, each in enumerate(names) if _key(each) == _key(name)]
            if not found:
                self._fail(row, f"there is no column '{name}'. {suggest(name, [each[:40] for each in names[:60]])}")
            if len(found) > 1 or found[0] in places.values():
                self._fail(row, f"it is not clear which column is '{name}'. Give each a name of its own.")
            places[name] = found[0]
        return places

    def _fail(self, row: int | None, problem: str) -> NoReturn:
        raise ShieldError(f"{self._path}{f', row {row}' if row else ''}: {problem}")


def _tidy(entries: pl.Series) -> pl.Series:
    """With null for each way of writing nothing."""
    if entries.dtype == pl.String:
        return entries.str.strip_chars().replace("", None)
    return entries.fill_nan(None) if entries.dtype.is_float() else entries


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
