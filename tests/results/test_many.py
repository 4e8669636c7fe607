"""Each member of a batch gets the answer, or the error, that it would get alone."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import xlsmodel as xm

LINE = xm.Model("y = a + b*x", "a b")
CURVE = xm.Model("y = a*exp(-b*x)", "a b")
PLANE = xm.Model("a*x + b*y + c = 0", "a b c")
PAIR = xm.Model(["y = a + b*x", "z = c*x"], "a b c")
AR = xm.Model("y[t] = a*y[t-1]", "a")
ARX = xm.Model("y[t] = a*y[t-1] + b*u[t-1]", "a b")
BOTH = {"x": 0.2, "y": 0.3}
FIND = xm.ESTIMATE


def line(rng, n=20):
    x = np.linspace(1, 5, n)
    sx, sy = rng.uniform(0.1, 0.3, (2, n))
    y, z = 1 + 2 * x + sy * rng.normal(size=n), 3 * x + rng.normal(size=n)
    return {"x": x + sx * rng.normal(size=n), "y": y, "z": z, "sx": sx, "sy": sy}


def curve(rng, n=20):
    x = np.linspace(0, 4, n)
    return {"x": x + rng.normal(0, 0.05, n), "y": 3 * np.exp(-0.7 * x) + rng.normal(0, 0.05, n)}


def spiral(rng, n=20):
    x, dx, dy = rng.normal(size=(3, n, 2)) @ [1, 1j]
    return {"x": x + 0.14 * dx, "y": 1j + (2 - 1j) * x + 0.2 * dy}


def record(rng, n=80):
    u, e, du, dy = rng.normal(size=(4, n))
    y = signal.lfilter([1], [1, -0.7], np.r_[0, u[:-1]] + 0.5 * e)
    return {"u": u + 0.2 * du, "y": y + 0.4 * dy}


def holed(draw):
    def with_gaps(rng, *n):
        table = draw(rng, *n)
        for name in table.keys() & {"x", "y", "u"}:
            table[name][rng.random(len(table[name])) < rng.choice([0, 0.15])] = np.nan
        return table

    return with_gaps


LAGGED = {"sigma": {"y": 0.4}, "equation_sigma": 1.0}
NOISY = {"sigma": {"u": 0.2, "y": 0.4}, "equation_sigma": 0.5}
CASES = {
    "ordinary": (LINE, line, {}),
    "york": (LINE, line, {"sigma": {"x": "sx", "y": "sy"}, "correlation": {("x", "y"): 0.3}}),
    "common factor": (LINE, line, {"sigma": {"x": "sx", "y": "sy"}, "absolute_sigma": False}),
    "scatter": (LINE, line, {"sigma": {"x": "sx", "y": "sy"}, "equation_sigma": FIND}),
    "relative": (LINE, line, {"sigma": {"x": xm.Relative(0.05), "y": xm.Relative(0.04)}}),
    "covariance": (LINE, line, {"covariance": {"y": 0.1 * np.eye(20) + 0.05}}),
    "gaps": (LINE, holed(line), {"sigma": BOTH}),
    "ordinary with gaps": (LINE, holed(line), {}),
    "two equations": (PAIR, holed(line), {}),
    "huber": (LINE, line, {"sigma": BOTH, "loss": xm.Huber(0.8)}),
    "huber with a level": (LINE, line, {"equation_loss": xm.Huber(1.3)}),
    "bounds": (LINE, line, {"sigma": BOTH, "constraints": "b <= 2"}),
    "fixed": (LINE, line, {"sigma": BOTH, "fixed": {"a": 1}}),
    "normalised": (PLANE, line, {"sigma": BOTH, "normalize": "a b"}),
    "acm": (LINE, line, {"sigma": BOTH, "equation_sigma": 0.3, "solver": "acm"}),
    "nonlinear": (CURVE, curve, {"sigma": {"x": 0.05, "y": 0.05}}),
    "nonlinear with gaps": (CURVE, holed(curve), {"start": {"a": 2, "b": 1}}),
    "complex": (LINE, spiral, {"sigma": BOTH}),
    "complex ordinary": (LINE, spiral, {}),
    "xls": (AR, record, LAGGED | {"criterion": "xls", "initial": 0}),
    "ml": (AR, holed(record), LAGGED),
    "two levels": (AR, record, {"sigma": {"y": FIND}, "equation_sigma": FIND}),
    "auto with gaps": (ARX, holed(record), {}),
    "debiased": (ARX, holed(record), NOISY),
    "lagged huber": (AR, record, LAGGED | {"loss": xm.Huber(1)}),
    "stls": (ARX, record, {"sigma": {("u", "y"): FIND}, "criterion": "stls"}),
    "tls": (ARX, record, {"sigma": {("u", "y"): FIND}, "criterion": "tls"}),
    "convex": (LINE, line, {"sigma": BOTH, "constraints": "a + b <= 2.9"}),
}


def stacked(tables):
    return {name: np.array([table[name] for table in tables]) for name in tables[0]}


def assert_as_alone(fits, model, tables, **options):
    assert len(fits) == len(tables)
    for k, table in enumerate(tables):
        try:
            fit = model.fit(table, **options)
        except xm.XLSError as error:
            assert (type(fits.failures[k]), str(fits.failures[k])) == (type(error), str(error))
            assert not fits.converged[k]
            assert all(np.isnan(own[k]) for own in (*fits.params.values(), *fits.stderr.values()))
            continue
        assert fits.converged[k], fits.failures[k]
        assert (fits.criterion[k], fits.dof[k]) == (fit.criterion, fit.dof)
        assert fits.cost[k] == pytest.approx(fit.cost, rel=1e-4, abs=1e-12)
        for field in ("params", "stderr", "sigma", "equation_sigma"):
            for name, own in getattr(fits, field).items():
                alone = np.ravel(getattr(fit, field)[name])[0]
                assert own[k] == pytest.approx(alone, rel=1e-4, abs=1e-8, nan_ok=True), (field, k)


@pytest.mark.parametrize("case", CASES)
def test_members_match_single_fits(case):
    model, draw, options = CASES[case]
    rng = np.random.default_rng(1)
    tables = [draw(rng) for _ in range(8)]
    fits = model.fit_many(stacked(tables), **options)
    assert fits.converged.all()
    assert_as_alone(fits, model, tables, **options)


def test_regressions_match_scipy():
    x, y = np.linspace(0, 1, 12), np.random.default_rng(0).normal(size=(30, 12))
    fits = LINE.fit_many({"x": x, "y": y})
    lines = [stats.linregress(x, row) for row in y]
    assert fits.params["b"] == pytest.approx([own.slope for own in lines])
    assert fits.stderr["b"] == pytest.approx([own.stderr for own in lines])
    assert fits.half_widths(0.9)["b"] == pytest.approx(fits.stderr["b"] * stats.t.ppf(0.95, 10))
    assert fits.equation_sigma[0] ** 2 == pytest.approx(fits.cost / 10)


def spoiled(table, how):
    x, y = table["x"].copy(), table["y"].copy()
    changes = {
        "text": {"y": [*y[:-1], "1,5"]},
        "infinite": {"x": np.r_[x[:-1], np.inf]},
        "short": {name: own[:1] for name, own in table.items()},
        "unequal": {"x": x[:-2]},
        "nearly empty": {"y": np.r_[y[:1], y[1:] * np.nan]},
        "empty": {"y": y * np.nan},
        "singular": {"x": np.ones_like(x), "sx": np.zeros_like(x)},
        "negative sigma": {"sy": -table["sy"]},
        "exact x": {"sx": np.zeros_like(x)},
        "scalar sigma": {"sx": 0.2},
        "gap": {"x": np.r_[np.nan, x[1:]]},
        "integers": {"y": y.round().astype(int)},
        "complex": {"y": y + 1j * x},
    }
    makers = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "no column": lambda _: {"x": x}}
    return makers[how](table) if how in makers else table | changes.get(how, {})


HOWS = ["text", "infinite", "short", "unequal", "nearly empty", "empty", "singular", "gap", "sound"]
HOWS += ["negative sigma", "exact x", "scalar sigma", "integers", "complex"]
HOWS += ["pandas", "polars", "no column"]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from(HOWS), st.sampled_from([6, 9])), max_size=10),
    st.sampled_from([None, {"x": "sx", "y": "sy"}]),
)
def test_one_bad_table_spoils_no_other(kinds, sigma):
    rng = np.random.default_rng(2)
    tables = [spoiled(line(rng, n), how) for how, n in [*kinds, ("sound", 6), ("gap", 6)]]
    assert_as_alone(LINE.fit_many(tables, sigma), LINE, tables, sigma=sigma)


@pytest.mark.parametrize("sigma", [None, {"x": "sx", "y": "sy"}])
def test_every_kind_of_table_at_once(sigma):
    rng = np.random.default_rng(3)
    tables = [spoiled(line(rng), how) for how in HOWS * 2]
    assert_as_alone(LINE.fit_many(tables, sigma), LINE, tables, sigma=sigma)


def test_bad_rows_of_arrays():
    rng = np.random.default_rng(4)
    hows = ["sound", "infinite", "nearly empty", "singular", "gap", "sound", "text", "unequal"]
    tables = [spoiled(line(rng), how) for how in hows]
    assert_as_alone(LINE.fit_many(stacked(tables[:6])), LINE, tables[:6])
    assert_as_alone(LINE.fit_many({n: [t[n] for t in tables] for n in "xy"}), LINE, tables)


def test_sigmas_for_each_member():
    rng = np.random.default_rng(5)
    tables = [line(rng) for _ in range(4)]
    arrays, scatter = stacked(tables), np.array([[0.0], [0.1], [0.2], [0.3]])
    named = [table | {"se": own[0]} for table, own in zip(tables, scatter, strict=True)]
    for data, sx in ((arrays, arrays["sx"]), (tables, list(arrays["sx"]))):
        fits = LINE.fit_many(data, {"x": sx, "y": "sy"}, scatter)
        assert_as_alone(fits, LINE, named, sigma={"x": "sx", "y": "sy"}, equation_sigma="se")


def test_a_hole_in_time_fails_its_own_record():
    frame = pd.DataFrame(record(np.random.default_rng(6)), pd.date_range("2020", periods=80))
    tables = [frame, frame.drop(frame.index[7]), frame]
    assert list(AR.fit_many(tables).failures) == [1]


def test_the_result():
    rng = np.random.default_rng(7)
    tables = [line(rng), {"x": [1, 2], "y": ["a", "b"]}, line(rng, 7)]
    fits = pickle.loads(pickle.dumps(LINE.fit_many(iter(tables), BOTH)))
    assert fits[-1].presumed["x"] == pytest.approx(LINE.fit(tables[2], BOTH).presumed["x"])
    with pytest.raises(xm.DataError, match="text 'a'"):
        fits[1]
    with pytest.raises(IndexError):
        fits[3]
    frame = fits.to_frame()
    assert list(frame["converged"]) == [True, False, True]
    assert frame["stderr(b)"][2] == fits.stderr["b"][2]
    assert repr(fits).startswith("3 fits by xls: 2 converged")
    assert "1 with DataError, such as fit 1: Column 'y' holds the text 'a'" in repr(fits)


def test_later_changes_to_the_data_do_not_reach_the_result():
    rng = np.random.default_rng(8)
    data = stacked([line(rng), line(rng)])
    fits = LINE.fit_many(data)
    data["y"][:] = 0
    assert fits[1].params["b"] == pytest.approx(fits.params["b"][1])


def test_unconverged_members_keep_their_iterate_on_request():
    rng = np.random.default_rng(9)
    tables = [line(rng), line(rng)]
    options = {"sigma": BOTH, "solver": xm.Newton(max_iter=0), "start": {"a": 0, "b": 1}}
    assert np.isnan(LINE.fit_many(tables, **options).params["b"]).all()
    fits = LINE.fit_many(tables, strict=False, **options)
    assert list(fits.params["b"]) == [1, 1]
    assert not fits.converged.any()


ROWS = {"x": np.arange(5.0), "y": np.arange(15.0).reshape(3, 5) ** 2}


@pytest.mark.parametrize(
    ("tables", "options", "error", "words"),
    [
        (ROWS, {"critrion": "ml"}, xm.ModelError, "Did you mean 'criterion'"),
        (ROWS, {"criterion": "best"}, xm.ModelError, "no criterion 'best'"),
        (ROWS, {"n_jobs": 0}, xm.ModelError, "n_jobs"),
        (ROWS, {"start": {"x": ROWS["y"]}}, xm.ModelError, "shared by all fits"),
        (ROWS, {"sigma": {"y": -1}}, xm.DataError, "negative"),
        (ROWS, {"sigma": {"y": np.ones((2, 5))}}, xm.DataError, "numbers of fits differ"),
        (ROWS, {"sigma": {"y": "dy"}}, xm.DataError, "no column 'dy'"),
        (ROWS | {"y": np.ones((3, 5, 2))}, {}, xm.DataError, "shape"),
        ({"x": [1, 2, 3], "y": [1, 2, 3]}, {}, xm.DataError, "2-D arrays"),
        ([{"x": [1, 2, 3]}] * 2, {}, xm.DataError, "no column 'y'"),
        ([], {}, xm.DataError, "nothing to fit"),
        ("data.csv", {}, xm.DataError, "list of tables"),
    ],
)
def test_faults_of_the_call_are_raised(tables, options, error, words):
    with pytest.raises(error, match=words):
        LINE.fit_many(tables, **options)
