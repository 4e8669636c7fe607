import datetime as dt
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from xlsmodel.errors import DataError, XLSError
from xlsmodel.problem.input.order import require_consecutive
from xlsmodel.problem.input.tables import as_numbers, read_table, read_tables
from xlsmodel.results.canvas import pyplot


@pytest.mark.parametrize(
    "value",
    [
        [1, None, 0],
        (True, np.nan, False),
        [1, np.ma.masked, 0],
        [Decimal(1), Decimal("NaN"), Fraction(0)],
        [sympy.Integer(1), pd.NA, np.float32(0)],
        np.array([1, np.nan, 0], np.float32),
        np.array([1, np.nan, 0], ">f8"),
        np.ma.array([1, 7, 0], mask=[0, 1, 0]),
        np.ma.masked_invalid([1, np.inf, 0]),
        np.ma.array([1, "n/a", 0], mask=[0, 1, 0], dtype=object),
        *(pd.Series([1, None, 0], dtype=t) for t in ["Int64", "Float32", "boolean", "category"]),
        pd.Series([1, pd.NA, 0], dtype=object),
        pl.Series([1, None, 0]),
        pl.Series([True, None, False]),
        pl.Series([Decimal(1), None, Decimal(0)]),
    ],
)
def test_numbers_with_a_gap(value):
    assert_array_equal(as_numbers(value, "x"), np.array([1, np.nan, 0]), strict=True)


def test_shapes_and_types_are_kept():
    assert_array_equal(as_numbers(3, "x"), np.array(3.0), strict=True)
    assert_array_equal(as_numbers(None, "x"), np.array(np.nan), strict=True)
    assert_array_equal(as_numbers([1j, None], "x"), np.array([1j, np.nan]), strict=True)
    assert as_numbers(np.ones(2, np.complex64), "x").dtype == np.complex128
    rows = [np.ma.array([1, 2], mask=[0, 1]), [3, 4]]
    assert_array_equal(as_numbers(rows, "x"), [[1, np.nan], [3, 4]])


def test_inputs_are_neither_copied_nor_changed():
    plain = np.arange(3.0)
    assert as_numbers(plain, "x") is plain
    as_numbers(np.ma.array(plain, mask=[0, 1, 0]), "x")
    assert_array_equal(plain, [0, 1, 2])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array([1, 2, -np.inf]), "infinite in row 2"),
        ([[1, 2], [np.inf, 4]], "infinite in row 1, entry 0"),
        ([1, 10**400], "infinite in row 1"),
        ([1, complex(0, np.inf)], "infinite in row 1"),
        ([1, 2, "3"], "text '3' in row 2.*astype"),
        (pd.Series(["1.5", "2", "n/a"]), "text 'n/a' in row 2"),
        (pl.Series(["1", "2,5"]), "'2,5' in row 1.*decimal comma"),
        (np.array(["1", "2"]), "text '1' in row 0"),
        (np.array(["2020-01-01"], "datetime64[ns]"), "date or a duration in row 0"),
        (pd.Series(pd.date_range("2020", periods=2, tz="UTC")), "date or a duration"),
        (pl.Series([dt.timedelta(1)]), "date or a duration"),
        ([1, dt.date(2020, 1, 1)], "date or a duration in row 1"),
        ([[1, 2], [3, 4], [5]], "ragged: row 2"),
        ([1, {}], "{} in row 1, not a number"),
        (sympy.Symbol("s"), "s, not a number"),
    ],
)
def test_what_is_not_a_number_is_named(value, message):
    with pytest.raises(DataError, match=f"^Weight .*{message}"):
        as_numbers(value, "Weight")


ANYTHING = st.none() | st.floats() | st.integers() | st.text(max_size=3) | st.dates()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.recursive(ANYTHING, lambda inner: st.lists(inner, max_size=3), max_leaves=6))
def test_any_value_gives_its_numbers_or_a_data_error(value):
    try:
        numbers = as_numbers(value, "x")
    except DataError:
        items = value if isinstance(value, list) else [value]
        assert not all(isinstance(item, float) and np.isfinite(item) for item in items)
        return
    assert_array_equal(numbers, np.array(value, float), strict=True)


COLUMNS = {"x": [1, 2], "y": [3.0, np.nan], "note": ["a", "b"]}
ROWS = np.array([(1, 3.0, "a"), (2, np.nan, "b")], [("x", int), ("y", float), ("note", "U1")])


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS,
        {sympy.Symbol("x"): [1, 2], sympy.IndexedBase("y"): [3, None], "note": object()},
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).set_index("x"),
        pd.DataFrame(COLUMNS).set_index(["note", "x"]),
        pl.DataFrame(COLUMNS),
        ROWS,
        np.ma.array(ROWS, mask=[(0, 0, 0), (0, 1, 0)]),
    ],
)
def test_every_kind_of_table_reads_alike(data):
    table = read_table(data)
    assert sorted(table.names) == ["note", "x", "y"]
    assert "x" in table and "z" not in table
    assert_array_equal(table.column("x"), [1, 2])
    assert_array_equal(table.column("y"), [3, np.nan])
    require_consecutive(table)


def test_a_missing_column_points_to_the_nearest():
    table = read_table({" T": [1], "pressure": [2]})
    with pytest.raises(DataError, match=r"another letter.*columns=\{'t': ' T'\}"):
        table.column("t")
    with pytest.raises(DataError, match=r"Did you mean 'pressure'.*columns="):
        table.column("presure")


def test_a_repeated_header_matters_only_when_asked_for():
    table = read_table(pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]))
    assert table.column("y") == 3
    with pytest.raises(DataError, match="2 columns named 'x'"):
        table.column("x")


def test_series_are_not_paired_across_different_indexes():
    table = read_table({"x": pd.Series([1, 2, 3]), "y": pd.Series([1, 2, 3], index=[0, 2, 1])})
    table.column("x")
    with pytest.raises(DataError, match="'x' and 'y' have different indexes: row 1"):
        table.column("y")


def dates(frequency, zone=None):
    """Times across a clock change, which do not carry their frequency."""
    return pd.DatetimeIndex(list(pd.date_range("2021-03-26", periods=60, freq=frequency, tz=zone)))


REGULAR = [
    *(dates(f) for f in ["ms", "h", "D", "B", "W", "MS", "ME", "BME", "QE", "YS"]),
    *(dates(f, "Europe/Berlin") for f in ["h", "D", "B"]),
    pd.period_range("2020-01", periods=60, freq="M"),
    pd.timedelta_range(0, periods=60, freq="5s"),
    pd.Index(dates("D").date),
    dates("D").strftime("%Y-%m-%d"),
    pd.Index(np.arange(0, 180, 3, dtype=np.uint8)),
    pd.Index(np.round(np.arange(60) / 3, 2)),
    pd.MultiIndex.from_product([["site"], dates("D")]),
]
FAULTS = {
    "hole or an uneven step at row 7": np.delete(np.arange(60), 7),
    "repeats at row 8": np.insert(np.arange(60), 7, 7),
    "runs backwards at row 1": np.arange(60)[::-1],
}


@pytest.mark.parametrize("index", REGULAR)
def test_the_index_must_be_consecutive(index):
    frame = pd.DataFrame({"y": np.zeros(60)}, index=index)
    require_consecutive(read_table(frame))
    for message, rows in FAULTS.items():
        for data in frame.iloc[rows], {"y": frame["y"].iloc[rows]}:
            with pytest.raises(DataError, match=message):
                require_consecutive(read_table(data))


@pytest.mark.parametrize("build", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize(
    "times",
    [
        dates("ms").to_pydatetime(),
        dates("B").date,
        dates("MS").values,
        dates("h", "Europe/Berlin").to_pydatetime(),
        dates("B", "Asia/Tokyo").to_pydatetime(),
    ],
)
def test_a_lone_column_of_times_must_be_consecutive(build, times):
    def table(when):
        when = list(when) if when.dtype == object else when
        return read_table(build({"when": when, "y": np.zeros(len(when))}))

    require_consecutive(table(times))
    for message, rows in FAULTS.items():
        with pytest.raises(DataError, match=f"Column 'when' .*{message}"):
            require_consecutive(table(times[rows]))


def test_times_outrank_row_labels():
    newest_first = pd.DataFrame({"when": dates("D")[::-1], "y": 0.0})
    assert require_consecutive(read_table(newest_first.sort_values("when"))) is None
    with pytest.raises(DataError, match="lacks a time at row 1"):
        frame = pd.DataFrame({"y": [1, 2]}, pd.to_datetime(["2020", None]))
        require_consecutive(read_table(frame), ["y"])


def test_a_declared_frequency_and_mere_names_pass():
    for index in pd.date_range("2021", periods=26, freq="bh"), list("qwertyuiopasdfghjklzxcvbnm"):
        assert require_consecutive(read_table(pd.DataFrame({"y": 0.0}, index))) is None


def test_a_list_is_several_records():
    tables, several = read_tables([{"x": 1}, pl.DataFrame({"x": [2, 3]})])
    assert several and [table.column("x").shape for table in tables] == [(), (2,)]
    assert read_tables(COLUMNS)[1] is False


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((3, 2)), "name of its variable"),
        (pd.Series([1.0]), "name of its variable"),
        ([COLUMNS, [1, 2]], "Record 1 must be"),
        ([], "empty"),
        ("data.csv", "pandas or polars: pass"),
        (Path("data.csv"), "pandas or polars: pass"),
        (pl.LazyFrame(COLUMNS), "collect"),
        (None, "not NoneType"),
    ],
)
def test_what_is_not_a_table_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        read_tables(data)


def test_a_missing_matplotlib_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(XLSError, match=r"matplotlib.*xlsmodel\[plot\]") as caught:
        pyplot()
    assert isinstance(caught.value, ImportError)
