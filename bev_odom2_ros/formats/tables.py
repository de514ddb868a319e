"""The reader of delimited text: trajectories, time lists, gyro samples and GNSS fixes.

It accepts spaces, tabs, commas, semicolons or bars as the delimiter, quoted cells, decimal commas, comments, title
rows, empty rows and columns, units in the header, and repeated headers. Rows are streamed.
"""

import csv
import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.formats.units import normalize_unit
from bev_odom2_ros.utils.arrays import Array

MAX_FILE_BYTES = 500_000_000
_SAMPLE_LINE_COUNT = 1000  # the layout is inferred from this many non-empty lines
_CHUNK_LINE_COUNT = 20_000

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_DECIMAL_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_DECIMAL_POINT_NUMBER = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_DECIMAL_COMMA_IN_ROW = re.compile(r'\d,\d+([eE][-+]?\d+)?"?\s+"?[-+\d]|\d"?\s+"?[-+]?\d+,\d')
_SPACE_SEPARATED_NUMBERS = re.compile(r"(^|\t) *[-+]?[\d.]+ +[-+]?[\d.]+( |\t|$)")
_HASH = r"#(?![A-Z/0]+[!?]|N/A)"  # not a spreadsheet error, such as #VALUE!
_COMMENT = re.compile(rf'^[\s"]*({_HASH}|%|//).*|\s{_HASH}.*')
_FILE_NAME = re.compile(r".+\.[a-zA-Z]{3,4}")
_COMMENT_MARKER = re.compile(r"^[ ]*(#|%|//)+[ ]*")
_TOKEN = re.compile(r'[^\s,;|"]+')
_HEADING_TOKEN = re.compile(r'[^\s,;|"(\[]+(?:\s*[(\[][^)\]]*[)\]])?')
_DIGIT = re.compile(r"\d")

ValueT = TypeVar("ValueT")


class Line(NamedTuple):
    number: int
    text: str


class Row(NamedTuple):
    line_number: int
    cells: list[str]


class Column(NamedTuple):
    name: str  # lower case, with underscores for spaces, without the unit
    unit: str  # from `x [mm]`, `x (mm)`, `x_mm` or a row of units; "" if the file states none


def iterate_lines(path: Path) -> Iterator[Line]:
    """Yield the non-empty lines of a UTF-8 text file of up to MAX_FILE_BYTES."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RecordingError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes for such a file")
        with path.open(encoding="utf-8-sig") as file:
            yield from (Line(number, text.rstrip("\n")) for number, text in enumerate(file, 1) if not text.isspace())
    except OSError as error:
        raise RecordingError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RecordingError(f"{path} is not UTF-8 text: save it with that encoding") from error


@dataclass(frozen=True)
class Table:
    """The layout of a file, from `open_table`. Each method reads the file again."""

    path: Path
    columns: tuple[Column, ...]  # empty if the file has no header
    column_count: int  # of a typical data row
    _delimiter: str | None  # None is any whitespace
    _first_line_number: int
    _header_text: str
    _empty_columns: frozenset[int]
    _has_decimal_commas: bool

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    def iterate_rows(self) -> Iterator[Row]:
        """Yield every data row as text. Cells may be empty, and their count is not checked."""
        return self._split_rows(self._iterate_data_lines())

    def read_numbers(self, column_indices: Sequence[int] | None = None, allow_nan: bool = False) -> Array:
        """Return the given columns, or all, as (row_count, column_count) floats.

        A value that is not finite is an error, unless `allow_nan` is set; an empty cell is then NaN.
        """
        indices = list(range(self.column_count) if column_indices is None else column_indices)
        values = array("d")
        lines = self._iterate_data_lines()
        while chunk := list(islice(lines, _CHUNK_LINE_COUNT)):
            numbers = self._parse_numeric_chunk(chunk)
            if numbers is not None:
                values.frombytes(numbers[:, indices].tobytes())
                continue
            for row in self._split_rows(chunk):
                values.extend(self._parse_row(row, indices, allow_nan))
        return np.frombuffer(values).reshape(-1, len(indices))

    def _iterate_data_lines(self) -> Iterator[Line]:
        return (line for line in iterate_lines(self.path) if line.number >= self._first_line_number)

    def _split_rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        for line_number, text in lines:
            content = _strip_comment(text)
            if text.lstrip("\ufeff") == self._header_text or not _DIGIT.search(content):
                continue
            cells = _split_cells(content, self._delimiter)
            if self._empty_columns:
                cells = [cell for index, cell in enumerate(cells) if index not in self._empty_columns]
            while len(cells) > self.column_count and not cells[-1]:
                cells.pop()
            if self._has_decimal_commas:
                cells = [cell.replace(",", ".") if _DECIMAL_COMMA_NUMBER.fullmatch(cell) else cell for cell in cells]
            yield Row(line_number, cells)

    def _parse_numeric_chunk(self, lines: list[Line]) -> Array | None:
        """Fast path: return None unless every line consists of `column_count` finite numbers."""
        with suppress(ValueError):
            numbers = np.loadtxt([line.text for line in lines], delimiter=self._delimiter, comments=None, ndmin=2)
            if numbers.shape[1] == self.column_count and np.isfinite(numbers).all():
                return numbers
        return None

    def _parse_row(self, row: Row, indices: list[int], allow_nan: bool) -> Iterator[float]:
        if len(row.cells) != self.column_count:
            raise RecordingError(
                f"{self.path}, line {row.line_number}: {len(row.cells)} values, expected {self.column_count}"
            )
        for index in indices:
            try:
                value = float(row.cells[index] or "nan")
            except ValueError:
                value = None
            if value is None or not (allow_nan or math.isfinite(value)):
                raise RecordingError(
                    f"{self.path}, line {row.line_number}: {row.cells[index][:40]!r} is not a finite number"
                )
            yield value


def open_table(path: Path, is_header: Callable[[list[str]], bool] | None = None) -> Table:
    """Infer the layout of a file. Its header is the last line before the data whose names satisfy `is_header`."""
    sample = list(islice(iterate_lines(path), _SAMPLE_LINE_COUNT))
    numeric_lines = [line for line in sample if _is_numeric(line.text)]
    if not numeric_lines:
        raise RecordingError(f"{path} has no rows of numbers")
    delimiter = _get_most_common(_detect_delimiter(_strip_comment(line.text)) for line in numeric_lines)
    rows = {line.number: _split_cells(_strip_comment(line.text), delimiter) for line in numeric_lines}
    value_counts = {number: sum(map(bool, cells)) for number, cells in rows.items()}
    typical_count = _get_most_common(reversed(value_counts.values()))
    first_typical_number = next(number for number, count in value_counts.items() if count == typical_count)
    preamble = [line for line in sample if line.number < first_typical_number]

    header = _find_header(preamble, delimiter, is_header) if is_header else None
    if header is None:
        header_line = Line(0, "")
        columns: list[Column] = []
        incomplete_rows = (number for number, cells in rows.items() if all(map(_NUMBER.fullmatch, filter(None, cells))))
        first_line_number = min(first_typical_number, next(incomplete_rows, first_typical_number))
        if delimiter == "\t":  # without a header, repeated tabs are alignment rather than empty cells
            delimiter = None
    else:
        header_line, columns = header
        first_line_number = header_line.number + 1

    data = [
        _split_cells(_strip_comment(line.text), delimiter) for line in numeric_lines if line.number >= first_line_number
    ]
    width = _get_most_common(map(len, data))
    used_columns = {index for cells in data for index, cell in enumerate(cells) if cell}
    if len(columns) == width:
        used_columns |= {index for index, column in enumerate(columns) if column.name}
        columns = [column for index, column in enumerate(columns) if index in used_columns]
    while columns and not columns[-1].name:
        columns.pop()
    empty_columns = frozenset(range(width)) - used_columns
    return Table(
        path,
        tuple(columns),
        width - len(empty_columns),
        delimiter,
        first_line_number,
        header_line.text,
        empty_columns,
        _uses_decimal_commas([cell for cells in data for cell in cells]),
    )


def _get_most_common(values: Iterable[ValueT]) -> ValueT:
    return Counter(values).most_common(1)[0][0]


def _strip_comment(text: str) -> str:
    return _COMMENT.sub("", text)


def _is_numeric(text: str) -> bool:
    """Return whether a line has three numbers, or more numbers and file names than other words."""
    tokens = _TOKEN.findall(_strip_comment(text))
    number_count = sum(bool(_NUMBER.fullmatch(token)) for token in tokens)
    value_count = number_count + sum(bool(_FILE_NAME.fullmatch(token)) for token in tokens)
    return number_count >= 3 or (number_count > 0 and 2 * value_count > len(tokens))


def _detect_delimiter(text: str) -> str | None:
    for delimiter in ";|":
        if delimiter in text:
            return delimiter
    if "," in text and not _DECIMAL_COMMA_IN_ROW.search(text):
        return ","
    if "\t" in text.strip() and not _SPACE_SEPARATED_NUMBERS.search(text):
        return "\t"
    return None


def _split_cells(text: str, delimiter: str | None) -> list[str]:
    if '"' not in text:
        return [cell.strip() for cell in text.split(delimiter)]
    text = text if delimiter else " ".join(text.split())
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter or " ", skipinitialspace=True))]
    except csv.Error:
        return [text]


def _uses_decimal_commas(cells: list[str]) -> bool:
    """Next to decimal points, a comma in a number is a thousands separator, which is rejected."""
    return any(map(_DECIMAL_COMMA_NUMBER.fullmatch, cells)) and not any(map(_DECIMAL_POINT_NUMBER.fullmatch, cells))


def _parse_heading(heading: str) -> Column:
    heading = _COMMENT_MARKER.sub("", heading).lower()
    bracketed = re.fullmatch(r"(.*?)\s*[(\[](.*)[)\]]", heading)
    name = re.sub(r"[\s-]+", "_", bracketed[1] if bracketed else heading)
    if bracketed:
        return Column(name, normalize_unit(bracketed[2]) or bracketed[2].strip())
    suffixed = re.fullmatch(r"(.+?)[._/]([^._/]+(?:[_/]s)?)", name)
    if suffixed and (unit := normalize_unit(suffixed[2])):
        return Column(suffixed[1], unit)
    return Column(name, "")


def _find_header(
    preamble: list[Line], delimiter: str | None, is_header: Callable[[list[str]], bool]
) -> tuple[Line, list[Column]] | None:
    """A header in a comment often has a label such as `columns:`, and another delimiter than the data."""
    for index, line in reversed(list(enumerate(preamble))):
        text = _COMMENT_MARKER.sub("", line.text)
        candidates = [_HEADING_TOKEN.findall(text.rpartition(": ")[2])]
        if delimiter:
            candidates.insert(0, _split_cells(text, delimiter))
        for headings in candidates:
            columns = [_parse_heading(heading) for heading in headings]
            if is_header([column.name for column in columns]):
                for next_line in preamble[index + 1 : index + 2]:
                    columns = _apply_unit_row(columns, next_line.text, delimiter)
                return line, columns
    return None


def _apply_unit_row(columns: list[Column], text: str, delimiter: str | None) -> list[Column]:
    cells = _split_cells(_COMMENT_MARKER.sub("", text), delimiter)
    if len(cells) != len(columns):
        return columns
    units = (normalize_unit(cell.strip("[]()")) for cell in cells)
    return [Column(column.name, column.unit or unit) for column, unit in zip(columns, units, strict=True)]
