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
_FLAGS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}


class TableFile:
    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self._path, data = path, read_limited(path, MAX_BYTES)
        try:
            table, first_row = self._parquet(data, wanted) if data[:4] == b"PAR1" else self._csv(data, wanted)
        except pl.exceptions.PolarsError as error:
            raise ShieldError(f"{path} cannot be read as a table: {str(error).splitlines()[0][:200]}") from error
        table = table.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
        filled = table.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        self._table, self.rows = table.filter(filled), first_row + np.flatnonzero(filled.to_numpy())
        """Each row's number in the file."""
        if not len(self.rows):
            raise ShieldError(f"{path} has no rows of data.")

    def refuse(self, wrong: Array, column: str, problem: str) -> None:
        if wrong.any():
            index = int(wrong.argmax())
            found = self._table[column][index]
            self._fail(
                self.rows[index], f"column '{column}' has {'nothing' if found is None else repr(found)}, {problem}"
            )

    def labels(self, column: str) -> Array:
        """Numbers that are equal where the entries are."""
        self.refuse(self.is_empty(column), column, "and each row needs a value.")
        return self._table[column].cast(pl.String).rank("dense").to_numpy()

    def is_empty(self, column: str) -> Array:
        return self._table[column].is_null().to_numpy()

    def numbers(self, column: str, words: dict[str, int] | None = None, may_be_empty: bool = False) -> Array:
        """Finite numbers, and NaN where an entry may be empty and is. `words` stand for numbers."""
        entries = self._table[column]
        if entries.dtype in (pl.String, pl.Categorical, pl.Enum):
            entries = entries.cast(pl.String)
            worded = (
                entries.str.to_lowercase().replace(list(words), list(map(str, words.values()))) if words else entries
            )
            entries = worded.str.replace_many([",", "\N{MINUS SIGN}"], [".", "-"])
        elif not (entries.dtype.is_numeric() or entries.dtype in (pl.Boolean, pl.Null)):
            raise ShieldError(f"{self._path}: column '{column}' holds {entries.dtype}, and not numbers.")
        values = entries.cast(pl.Float64, strict=False).to_numpy()
        expected = "a finite number" + (f" or one of {', '.join(filter(None, words))}" if words else "")
        self.refuse(~np.isfinite(values) & ~(may_be_empty & self.is_empty(column)), column, f"which is not {expected}.")
        return values

    def flags(self, column: str) -> Array:
        values = np.nan_to_num(self.numbers(column, _FLAGS, may_be_empty=True))
        self.refuse((values != 0) & (values != 1), column, "which is not 0, 1, true or false.")
        return values == 1

    def seconds(self, column: str) -> Array:
        entries = self._table[column]
        if entries.dtype == pl.String and re.match(r"\d{4}-\d\d-\d\d[T ]\d", entries[0] or ""):
            entries = entries.str.to_datetime(strict=False, time_zone="UTC")
        if entries.dtype not in (pl.Datetime, pl.Duration):
            return self.numbers(column)
        self.refuse(entries.is_null().to_numpy(), column, "which is not a time like the first row's.")
        return (entries - entries.min()).dt.total_microseconds().to_numpy() / 1e6

    def check_decimal_marks(self, columns: Sequence[str]) -> None:
        """1,234 is a little over one, or over a thousand. It is read only where the file shows which."""
        text = [column for column in columns if self._table[column].dtype == pl.String]

        def having(pattern: str) -> dict[str, Array]:
            found = {each: self._table[each].str.contains(pattern).fill_null(False).to_numpy() for each in text}
            return {column: rows for column, rows in found.items() if rows.any()}

        commas = having(r"^[^a-zA-Z:]*\d,\d")
        if commas and having(r"^[^a-zA-Z:]*\d\.\d"):
            problem = "with a comma, while other numbers have a point. Save with one decimal mark, and no grouping."
        elif commas and not having(r"(^|\D)0,|\d{4},|,(\d\d?(\D|$)|\d{4})"):
            problem = "whose comma may mark decimals or thousands. Save with a decimal point, and no grouping."
        else:
            return
        column, rows = next(iter(commas.items()))
        self.refuse(rows, column, problem)

    def _parquet(self, data: bytes, wanted: Sequence[str]) -> tuple[pl.DataFrame, int]:
        places = self._places(list(pl.read_parquet_schema(data)), wanted, None)
        return pl.scan_parquet(data).select(pl.nth(place).alias(name) for name, place in places.items()).collect(), 1

    def _csv(self, data: bytes, wanted: Sequence[str]) -> tuple[pl.DataFrame, int]:
        decoded = charset_normalizer.from_bytes(data).best()
        if decoded is None or not data:
            raise ShieldError(f"{self._path} is empty, or neither text nor Parquet. Save it as CSV.")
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
        places = self._places(names, wanted, number)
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
        return table.select(pl.nth(place).alias(name) for name, place in places.items()), number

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


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
