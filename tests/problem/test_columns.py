"""Headers, and columns that carry more than numbers."""

import pickle

import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from uncertainties import unumpy

import xlsmodel as xm
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.tables import read_table

UNITS = pint.UnitRegistry()
X = np.linspace(1, 2, 10)
SIGMA = np.linspace(0.01, 0.03, 10)
Y = 3 * X + SIGMA * np.random.default_rng(0).normal(size=10)
SLOPE = xm.Model("y = b*x", parameters="b")
INFORMATION = np.sum((X / SIGMA) ** 2)
WEIGHTED = np.sum(X * Y / SIGMA**2) / INFORMATION, INFORMATION**-0.5


def result(fit):
    return fit.params["b"], fit.stderr["b"]


def test_headers_may_differ_in_spaces_and_case():
    model, slope = xm.Model("flow = b*x", parameters="b"), X @ Y / (X @ X)
    assert_allclose(model.fit({"\ufeffFLOW ": Y, " x": X}).theta, slope)
    assert_allclose(model.fit({"FLOW": X, "flow": Y, "x": X}).theta, slope)
    assert_allclose(model.fit_many({"Flow": np.array([Y, Y]), "x ": X}).params["b"], slope)
    with pytest.raises(xm.DataError, match="'FLOW' and 'Flow' differ from 'flow' only"):
        model.fit({"FLOW": Y, "Flow": Y, "x": X})
    with pytest.raises(xm.DataError, match="no column 'x'"):
        model.fit({"flow": Y, "X": X})


def test_a_wrong_separator_is_named():
    with pytest.raises(xm.DataError, match="with ';' as the separator"):
        SLOPE.fit({"x;y": ["1;2"]})


def test_one_column_does_not_serve_two_variables():
    model = xm.Model("y = a*Vm + b*vm", parameters="a b")
    for header in "vm", "VM":
        with pytest.raises(xm.DataError, match="would serve two variables"):
            model.fit({"y": Y, header: X})


def test_a_column_named_pi():
    data = {"y": 2 * X, "pi": X, "x": X}
    for text in "y = b*pi", "y = b*x*cos(pi)":
        with pytest.raises(xm.DataError, match="write `pi` in backticks"):
            xm.Model(text, parameters="b").fit(data)
        with pytest.raises(xm.DataError, match="write `pi` in backticks"):
            xm.Model(text, parameters="b").fit_many([data, data])
    assert_allclose(xm.Model("y = b*`pi`", parameters="b").fit(data).theta, 2)
    assert_allclose(xm.Model("y = b*pi*`pi`", parameters="b").fit(data).theta, 2 / np.pi)


CODED = pa.array([1, None, 0]).dictionary_encode()


@pytest.mark.parametrize(
    "column",
    [
        CODED,
        pa.chunked_array([CODED[:1], CODED[1:]]),
        pd.Series(pd.arrays.ArrowExtensionArray(CODED)),
        pa.array([True, None, False]),
        pl.Series([1, None, 0], dtype=pl.Int128),
        xr.DataArray([1, np.nan, 0]),
        [1 * UNITS.m, np.nan * UNITS.m, 0 * UNITS.cm],
    ],
)
def test_foreign_columns_keep_their_gaps(column):
    found = read_table({"x": column}).column("x")
    assert_array_equal(found, np.array([1, np.nan, 0]), strict=True)


def test_a_memmap_is_read_as_a_plain_array(tmp_path):
    mapped = np.memmap(tmp_path / "x", float, "w+", shape=3)
    assert type(as_numbers(mapped, "x")) is np.ndarray


@pytest.mark.parametrize("given", ["s", 1000 * SIGMA * UNITS.mm, SIGMA])
def test_a_sigma_takes_the_unit_of_its_column(given):
    data = {"x": X * UNITS.s, "y": Y * UNITS.m, "s": 100 * SIGMA * UNITS.cm, "t": -X}
    assert_allclose(result(SLOPE.fit(data, {"y": given})), WEIGHTED)
    assert_allclose(result(SLOPE.fit(data, equation_sigma=given)), WEIGHTED)
    assert_allclose(result(SLOPE.fit(data, {"y": given}, time="t")), WEIGHTED)
    assert_allclose(result(SLOPE.fit_many([data, data], {"y": given})[1]), WEIGHTED)
    rows = data | {"y": np.array([Y, Y]) * UNITS.m}
    assert_allclose(result(SLOPE.fit_many(rows, {"y": given})[1]), WEIGHTED)


def test_a_sigma_is_a_difference_of_temperatures():
    for column, sigma in (UNITS.K, UNITS.degC), (UNITS.degC, UNITS.K):
        data = {"x": X, "y": UNITS.Quantity(Y, column)}
        assert_allclose(result(SLOPE.fit(data, {"y": UNITS.Quantity(SIGMA, sigma)})), WEIGHTED)


def test_records_and_new_data_take_the_first_unit():
    metres, millimetres = {"x": X * UNITS.m, "y": Y}, {"x": 1000 * X * UNITS.mm, "y": Y}
    fit = pickle.loads(pickle.dumps(SLOPE.fit([metres, millimetres])))
    assert_allclose(fit.theta, X @ Y / (X @ X))
    assert_allclose(fit.predict({"x": [50, 100] * UNITS.cm})["y"].value, fit.theta * [0.5, 1])


@pytest.mark.parametrize(("y", "words"), [(Y * UNITS.s, "is in second"), (Y, "a plain number")])
def test_units_that_do_not_convert(y, words):
    with pytest.raises(xm.DataError, match=f"is in millimeter, but .*{words}"):
        SLOPE.fit({"x": X, "y": y}, {"y": 20 * UNITS.mm})


def test_a_list_of_quantities_is_of_one_kind():
    with pytest.raises(xm.DataError, match="mixes 1 meter with 2 second"):
        SLOPE.fit({"x": [1, 2], "y": [1 * UNITS.m, 2 * UNITS.s]})


def test_a_correlation_may_be_in_percent():
    errors = {"data": {"x": X, "y": Y}, "sigma": {"x": 0.1, "y": 0.1}}
    half, percent = (
        SLOPE.fit(**errors, correlation={("x", "y"): c}) for c in (0.5, 50 * UNITS.percent)
    )
    assert_allclose(result(percent), result(half))


def test_uncertain_numbers_give_their_own_sigmas():
    y = unumpy.uarray(Y, SIGMA)
    for data in {"x": X, "y": y}, {"x": X, "y": list(y)}, pd.DataFrame({"x": X, "y": y}):
        assert_allclose(result(SLOPE.fit(data)), WEIGHTED)
    data = {"x": X, "y": y * UNITS.m, "t": -X, "id": [0, 1] * 5}
    assert_allclose(result(SLOPE.fit(data, time="t", by="id")), WEIGHTED)
    assert_allclose(SLOPE.fit_many({"x": X, "y": np.array([y, y])}).stderr["b"], WEIGHTED[1])
    fits = SLOPE.fit_many(data, by="id")
    assert_allclose(fits[1].stderr["b"], np.sum((X / SIGMA)[1::2] ** 2) ** -0.5)
    fit = SLOPE.fit(data, {"y": 0.5})
    assert_allclose(result(fit), [X @ Y / (X @ X), 0.5 / np.sqrt(X @ X)])
    assert fit.score(data).cost == pytest.approx(np.sum(((Y - fit.theta * X) / SIGMA) ** 2))


def test_a_huge_lag_is_refused_before_its_padding_is_made():
    model = xm.Model("y[t] = a*y[t-999999999]", parameters="a")
    for call in (
        lambda: model.fit({"y": Y}, initial=0),
        lambda: model.simulate([0.5], 10, equation_sigma=1),
    ):
        with pytest.raises(xm.DataError, match="Check the longest lag"):
            call()


@pytest.mark.parametrize("length", [300 * UNITS.cm, [300 * UNITS.cm]])
def test_the_unit_of_a_parameter_is_never_dropped(length):
    data, line = {"x": X, "y": Y * UNITS.m}, xm.Model("y = a + b*x", parameters="a b")
    lagged = xm.Model("y[t] = a*y[t-1]", parameters="a")
    for call in (
        lambda: line.fit(data, fixed={"b": length}),
        lambda: line.fit(data, start={"b": length}),
        lambda: line.fit(data, prior={"b": (3, length)}),
        lambda: lagged.fit(data, initial=length),
        lambda: SLOPE.simulate({"b": length}, {"x": X}),
        lambda: SLOPE.simulate(length, {"x": X}),
    ):
        with pytest.raises(xm.DataError, match=r"is in centimeter.*plain numbers"):
            call()
    assert line.fit(data, fixed={"b": UNITS.Quantity(3.0)}).params["b"] == 3


@pytest.mark.parametrize(
    "text",
    ["y = a*sin(x)", "y = a*cos(x/2 - b)**2", "x = asin(a*y)", "x = a + atan(b*y)"],
)
def test_degrees_are_not_taken_for_radians(text):
    model = xm.Model(text, parameters="a b" if "b" in text else "a")
    with pytest.raises(xm.DataError, match="x is an angle that is not in radians"):
        model.fit({"x": 30 * X * UNITS.degree, "y": Y})


def test_angles_that_are_converted_or_need_not_be():
    x = 30 * X * UNITS.degree
    y = 2 * np.sin(x).magnitude
    for text in "y = a*sin(pi*x/180)", "y = a*sin(0.01745329252*x)":
        assert_allclose(xm.Model(text, parameters="a").fit({"x": x, "y": y}).theta, 2)
    assert_allclose(SLOPE.fit({"x": x, "y": X}).theta, 1 / 30)
    fit = xm.Model("y = a*sin(x)", parameters="a").fit({"x": x.to("radian"), "y": y})
    assert_allclose(fit.predict({"x": x})["y"].value, y)
    wave = xm.Model("y = a*sin(w*x)", parameters="a w")
    assert_allclose(wave.fit({"x": x, "y": y}, start={"a": 2, "w": 0.02}).theta, [2, np.pi / 180])
    with pytest.raises(xm.DataError, match="not in radians"):
        wave.fit({"x": x, "y": y}, fixed={"w": 1})
