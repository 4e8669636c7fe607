"""Tables as people bring them, behind one way of asking for a column."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from xlsmodel.errors import DataError, suggestion
from xlsmodel.problem.numbers import as_numbers
from xlsmodel.problem.spacing import column_clock, index_clock, is_pandas, require_regular

__all__ = ["Table", "as_numbers", "read_table", "read_tables"]

_TABLES = "a mapping such as {'x': x, 'y': y}, a pandas or polars frame, or a structured array"


class Table:
    """Named columns, each converted only when it is asked for.

    ``headers`` pairs each name with the key under which ``fetch`` finds its column. In a
    ``batched`` table, a column may have a leading axis of independent fits.
    """

    def __init__(
        self, headers: Iterable[tuple[str, Any]], fetch: Callable[[Any], Any], batched: bool = False
    ) -> None:
        self.batched = batched
        self._keys: dict[str, list[Any]] = {}
        for name, key in headers:
            self._keys.setdefault(name, []).append(key)
        self._fetch = fetch
        self._first_series: dict[int, tuple[str, Any]] = {}  # length -> name and index

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._keys)

    def __contains__(self, name: object) -> bool:
        return str(name) in self._keys

    def column(self, name: object) -> np.ndarray:
        """The column as `as_numbers` gives it."""
        name = str(name)
        keys = self._keys.get(name)
        if keys is None:
            raise DataError(self._missing(name))
        if len(keys) > 1:
            raise DataError(
                f"The data have {len(keys)} columns named {name!r}. Keep or rename one."
            )
        column = self._fetch(keys[0])
        if is_pandas(column, "Series"):
            self._require_aligned(name, column.index)
        return as_numbers(column, f"Column {name!r}")

    def numbers(self, given: Any, what: str) -> np.ndarray:
        """The column that ``given`` names, or else its own values, which go with these rows."""
        if isinstance(given, str):
            return self.column(given)
        if is_pandas(given, "Series"):
            self._require_aligned(what, given.index)
        return as_numbers(given, what)

    def require_consecutive(self) -> None:
        """Refuse rows whose times have holes, repeat or run backwards.

        An index of times decides; else the lone column of times; else an index of numbers.
        """
        columns = {name: self._fetch(keys[0]) for name, keys in self._keys.items()}
        series = {id(c.index): (n, c.index) for n, c in columns.items() if is_pandas(c, "Series")}
        indexes = {
            f"The index of {name!r}" if len(series) > 1 else "The index": clock
            for name, index in series.values()
            if (clock := index_clock(index))
        }
        clocks = {what: clock for what, clock in indexes.items() if clock.dated}
        if not clocks:
            times = {f"Column {n!r}": t for n, c in columns.items() if (t := column_clock(c))}
            clocks = times if len(times) == 1 else indexes
        for what, clock in clocks.items():
            require_regular(clock, what)

    def _require_aligned(self, name: str, index: Any) -> None:
        first, labels = self._first_series.setdefault(len(index), (name, index))
        if not index.equals(labels):
            row = next((i for i in range(len(index)) if not index[[i]].equals(labels[[i]])), 0)
            raise DataError(
                f"The Series {first!r} and {name!r} have different indexes: row {row} is labelled "
                f"{labels[row]} in one and {index[row]} in the other. Pass pandas.DataFrame(data) "
                "to pair them by label, or plain arrays to pair them by position."
            )

    def _missing(self, name: str) -> str:
        def folded(header: str) -> str:
            return "".join(header.split()).lstrip("\ufeff").casefold()

        if not self._keys:
            return f"The data have no column {name!r}, nor any other."
        twin = next((header for header in self._keys if folded(header) == folded(name)), None)
        hint = f"{twin!r} differs only in case or spaces." if twin else suggestion(name, self._keys)
        return (
            f"The data have no column {name!r}. {hint} To read a variable from a column of "
            f"another name, pass columns={{{name!r}: {twin or 'header'!r}}}."
        )


def read_tables(data: Any) -> tuple[list[Table], bool]:
    """The records in ``data``, and whether they came as a list."""
    if not isinstance(data, list | tuple):
        return [read_table(data)], False
    if not data:
        raise DataError(f"The list of records is empty. Each record is {_TABLES}.")
    return [read_table(record, f"Record {k}") for k, record in enumerate(data)], True


def read_table(data: Any, what: str = "The data") -> Table:
    """A mapping, a data frame or a structured array as a `Table`."""
    if isinstance(data, Mapping):
        return Table([(str(key), key) for key in data], data.__getitem__)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Table([(name, name) for name in data.dtype.names], data.__getitem__)
    if is_pandas(data, "DataFrame"):
        return _read_pandas(data)
    if isinstance(data, str | bytes | os.PathLike):
        advice = "Reading files is for pandas or polars: pass, say, pandas.read_csv(path)."
    elif isinstance(data, np.ndarray | list | tuple) or is_pandas(data, "Series"):
        advice = "Give each column the name of its variable."
    else:
        import narwhals as nw

        frame = nw.from_native(data, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            headers = [(str(name), name) for name in frame.columns]
            return Table(headers, lambda name: frame.get_column(name).to_native())
        advice = "Call its collect() first." if isinstance(frame, nw.LazyFrame) else ""
    raise DataError(f"{what} must be {_TABLES}, not {type(data).__name__}. {advice}".strip())


def _read_pandas(frame: Any) -> Table:
    """By position, since pandas alone allows repeated headers; index levels count as columns."""
    names = [str(header) for header in frame.columns]
    levels = [
        (str(name), ~level)
        for level, name in enumerate(frame.index.names)
        if name is not None and str(name) not in names
    ]

    def fetch(key: int) -> Any:
        if key < 0:
            return frame.index.get_level_values(~key).to_series(index=frame.index)
        return frame.iloc[:, key]

    return Table([*zip(names, range(len(names)), strict=True), *levels], fetch)
