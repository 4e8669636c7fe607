"""Tables as people bring them, behind one way of asking for a column."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.errors import DataError, listed, suggestion
from xlsmodel.problem.input.foreign import (
    as_array,
    index_of,
    is_instance,
    is_quantity,
    length_of,
    unwrapped,
)
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.units import Unit
from xlsmodel.symbolic.names import split_name

if TYPE_CHECKING:
    import pandas as pd


Place = TypeVar("Place")

# pandas takes as long to hand out one Series as to copy a frame with this many entries.
_SMALL_FRAME = 20_000
_DOUBLES = {np.dtype(float)}
_TABLES = "a mapping such as {'x': x, 'y': y}, a pandas or polars frame, or a structured array"


def folded(header: str) -> str:
    """A header without spaces, and without case unless it is one letter: T is never t."""
    bare = "".join(header.split()).lstrip("\ufeff")
    return bare.casefold() if len(bare) > 1 else bare


class Origin(NamedTuple):
    """The row of the user's table for each sample, negative in a gap, and that table's identity."""

    rows: np.ndarray
    table: int

    def name(self, sample: int) -> str:
        present = np.flatnonzero(self.rows >= 0)
        nearest = int(present[abs(present - sample).argmin()])
        if nearest == sample:
            return f"row {self.rows[sample]}"
        side = "after" if sample > nearest else "before"
        return f"the sample {abs(sample - nearest)} {side} row {self.rows[nearest]}"


class Table:
    """Named columns, each converted only when it is asked for.

    ``headers`` pairs each name with the key under which ``fetch`` finds its column. In a
    ``batched`` table, a column may have a leading axis of independent fits. ``is_ordered`` says
    that the rows are known to be consecutive, and ``units`` in which unit to read a quantity.
    ``origins`` say where the rows of each fit stood, if they were taken from another table.
    """

    is_ordered = False
    origins: tuple[Origin, ...] = ()
    units: Mapping[str, Unit] = {}
    _repeats: Mapping[str, int] = {}

    def __init__(
        self,
        headers: Sequence[tuple[str, Place]],
        fetch: Callable[[Place], object],
        batched: bool = False,
    ) -> None:
        self.batched = batched
        self._keys = dict(headers)
        if len(self._keys) < len(headers):
            self._keys.update(reversed(headers))
            self._repeats = {n: k for n, k in Counter(n for n, _ in headers).items() if k > 1}
        self._fetch = fetch
        self._first_series: dict[int, tuple[str, pd.Index]] = {}  # length -> name and index
        # What the records that are cut from this table share.
        self.arrays: dict[object, np.ndarray] = {}
        self.lengths: dict[object, int | None] = {}
        self.labellings: dict[tuple[str, ...], Any] = {}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._keys)

    def __contains__(self, name: object) -> bool:
        return str(name) in self._keys or folded(str(name)) in self._spellings

    def header(self, name: object) -> str:
        """The table's own spelling of a name. An exact match wins."""
        name = str(name)
        if name in self._keys:
            return name
        spellings = self._spellings.get(folded(name))
        if spellings is None:
            raise DataError(self._missing(name))
        if len(spellings) > 1:
            raise DataError(
                f"The columns {listed(map(repr, spellings))} differ from {name!r} only in case or "
                f"spaces. Choose one, as with columns={{{name!r}: {spellings[0]!r}}}."
            )
        return spellings[0]

    def raw(self, name: object) -> Any:
        """The column as the user's container holds it."""
        return self._fetch(self._key(name))

    def _key(self, name: object) -> Any:
        header = name if type(name) is str and name in self._keys else self.header(name)
        if header in self._repeats:
            raise DataError(
                f"The data have {self._repeats[header]} columns named {str(name)!r}. Keep or "
                "rename one."
            )
        return self._keys[header]

    def raw_columns(self) -> dict[str, Any]:
        """Every column; of those that share a header, the first."""
        return {name: self._fetch(key) for name, key in self._keys.items()}

    def entries(self, name: object) -> Any:
        """The raw column in its unit, once its rows are known to pair with the others'."""
        column = self._fetch(self._key(name))
        if type(column) is np.ndarray:
            return column
        self.require_aligned(str(name), column)
        unit = self.units.get(str(name))
        return column if unit is None else unit.magnitude(column, f"Column {str(name)!r}")

    def column(self, name: object) -> np.ndarray:
        """The column as `as_numbers` gives it, in its own unit if no other was chosen."""
        entries = self.entries(name)
        if type(entries) is not np.ndarray and is_quantity(quantity := unwrapped(entries)):
            entries = quantity.magnitude
        return as_numbers(entries, f"Column {str(name)!r}")

    def numbers(self, given: object, what: str) -> np.ndarray:
        """The column that ``given`` names, or else its own values, which go with these rows."""
        if isinstance(given, str):
            return self.column(given)
        if not isinstance(given, (float, np.ndarray)):
            self.require_aligned(what, given)
        return as_numbers(given, what)

    def require_aligned(self, name: str, column: object) -> None:
        """Refuse a column whose index is not that of the others of its length."""
        if (index := index_of(column)) is not None:
            self._require_index(name, index)

    def _require_index(self, name: str, index: pd.Index) -> None:
        first, labels = self._first_series.setdefault(len(index), (name, index))
        if index is not labels and not index.equals(labels):
            row = next((i for i in range(len(index)) if not index[[i]].equals(labels[[i]])), 0)
            raise DataError(
                f"The Series {first!r} and {name!r} have different indexes: row {row} is labelled "
                f"{labels[row]} in one and {index[row]} in the other. Pass pandas.DataFrame(data) "
                "to pair them by label, or plain arrays to pair them by position."
            )

    def may_hold_text(self) -> bool:
        """A quick test, which is False for the commonest tables of numbers alone."""
        for key in self._keys.values():
            column = self._fetch(key)
            if type(column) is not np.ndarray or column.dtype.kind not in "biufc":
                return True
        return False

    def empty_rows(self, headers: Iterable[str], size: int) -> np.ndarray:
        """Which rows have no number in any of these columns, as below a spreadsheet's last."""
        empty = np.ones(size, bool)
        for header in headers:
            if header in self and length_of(self.raw(header)) == size:
                empty &= np.isnan(self.column(header))
        return empty

    def array(self, name: object) -> np.ndarray:
        """The column's entries as `as_array` gives them, kept for the next record."""
        if name not in self.arrays:
            self.arrays[name] = as_array(self.entries(name))
        return self.arrays[name]

    @cached
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for header in self._keys:
            spellings.setdefault(folded(header), []).append(header)
        return spellings

    def _missing(self, name: str) -> str:
        if not self._keys:
            return f"The data have no column {name!r}, nor any other."
        for header in self._keys:
            if len(parts := re.split("[;\t|]", header)) > 1 and folded(name) in map(folded, parts):
                return (
                    f"The data have no column {name!r}, but one named {header!r}. Read the file "
                    f"again with {header[len(parts[0])]!r} as the separator."
                )
        if (base := split_name(name)[0]) != name:
            return (
                f"The data have no column {base!r} with a row for each sample, nor {name!r}. To "
                f"read a vector from several columns, list them in columns={{{base!r}: [...]}}."
            )
        twin = next((h for h in self._keys if folded(h).casefold() == name.casefold()), None)
        hint = f"{twin!r} is another letter." if twin else suggestion(name, self._keys)
        return (
            f"The data have no column {name!r}. {hint} To read a variable from a column of "
            f"another name, pass columns={{{name!r}: {twin or 'header'!r}}}."
        )


def read_tables(data: object) -> tuple[list[Table], bool]:
    """The records in ``data``, and whether they came as a list."""
    if not isinstance(data, (list, tuple)):
        return [read_table(data)], False
    if not data:
        raise DataError(f"The list of records is empty. Each record is {_TABLES}.")
    return [read_table(record, f"Record {k}") for k, record in enumerate(data)], True


def is_table(data: object) -> bool:
    """Whether this holds named columns, as opposed to being one."""
    is_structured = isinstance(data, np.ndarray) and bool(data.dtype.names)
    return is_structured or isinstance(data, Mapping) or hasattr(type(data), "columns")


def read_table(data: Any, what: str = "The data") -> Table:
    """A mapping, a data frame, a data set or a structured array as a `Table`."""
    if isinstance(data, (dict, Mapping)):  # dict first, as abstract classes are slow to test
        if type(data) is not dict and is_instance(data, "xarray", "Dataset"):
            keys = data.variables  # type: ignore[attr-defined]  # with the coordinates
            return Table([(str(key), key) for key in keys], data.__getitem__)
        return Table([(str(key), key) for key in data], data.__getitem__)
    if isinstance(data, Table):
        return data
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Table([(name, name) for name in data.dtype.names], data.__getitem__)
    if is_instance(data, "pandas", "DataFrame"):
        return _PandasTable(data)
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return Table([(name, k) for k, name in enumerate(data.column_names)], data.column)
    if isinstance(data, str | bytes | os.PathLike):
        advice = "Reading files is for pandas or polars: pass, say, pandas.read_csv(path)."
    elif isinstance(data, np.ndarray | list | tuple) or index_of(data) is not None:
        advice = "Give each column the name of its variable."
    else:
        import narwhals as nw

        frame = nw.from_native(data, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            headers = [(str(name), name) for name in frame.columns]
            return Table(headers, lambda name: frame.get_column(name).to_native())
        advice = "Call its collect() first." if isinstance(frame, nw.LazyFrame) else ""
    raise DataError(f"{what} must be {_TABLES}, not {type(data).__name__}. {advice}".strip())


class _PandasTable(Table):
    """By position, since pandas alone allows repeated headers; index levels count as columns."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._index = frame.index
        names = [*map(str, frame.columns.tolist())]
        levels = [
            (str(name), ~level)
            for level, name in enumerate(frame.index.names)
            if name is not None and str(name) not in names
        ]
        super().__init__([*zip(names, count()), *levels], partial(_series, frame))
        is_matrix = (
            0 < len(frame) * len(names) <= _SMALL_FRAME and {*frame.dtypes.values} == _DOUBLES
        )
        self._matrix = frame.to_numpy() if is_matrix else None

    def entries(self, name: object) -> Any:
        position = self._key(name)
        if self._matrix is None or position < 0:
            return super().entries(name)
        self._require_index(str(name), self._index)
        return self._matrix[:, position]

    def may_hold_text(self) -> bool:
        return self._matrix is None or self._index.dtype.kind == "O"


def _series(frame: pd.DataFrame, position: int) -> pd.Series:
    if position < 0:
        return frame.index.get_level_values(~position).to_series(index=frame.index)
    header = frame.columns[position]  # by which pandas finds a column twice as fast
    return (
        frame[header]
        if type(header) is str and frame.columns.is_unique
        else frame.iloc[:, position]
    )
