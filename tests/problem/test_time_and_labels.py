"""Clocks and labels. The right answers come from least squares on rows paired by hand."""

import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sympy
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import xlsmodel as xm

N = 60
RNG = np.random.default_rng(0)
U = RNG.normal(size=N)
Y = lfilter([0, 1], [1, -0.8], U) + lfilter([1], [1, -0.8], RNG.normal(0, 0.2, N))
SIGMA = RNG.uniform(0.1, 0.4, N)
DAYS = pd.date_range("2021-03-01", periods=N)
DAILY = pd.DataFrame({"date": DAYS, "y": Y, "u": U})
SITES = ["north", "east", "west"]
PANEL = pd.DataFrame(
    {"site": np.repeat(SITES, 20), "year": np.tile(np.arange(2000, 2020), 3), "y": Y, "u": U}
)
ARX = xm.Model("y[t] = a*y[t-1] + b*u[t-1]", parameters="a b")
AR = xm.Model("y[t] = a*y[t-1]", parameters="a")
LINE = xm.Model("y = a + b*u", parameters="a b")
SHUFFLE = RNG.permutation(N)
EVERY_ROW, WITHIN_SITES = np.arange(1, N), np.flatnonzero(np.arange(N) % 20)


def regression(rows=EVERY_ROW, sigma=None):
    """Least squares of these rows on those before them."""
    weights = 1 / (np.ones(N) if sigma is None else sigma)[rows]
    return np.linalg.lstsq(np.c_[Y, U][rows - 1] * weights[:, None], Y[rows] * weights)[0]


def arrays(frame):
    return {name: column.to_numpy() for name, column in frame.items()}


def from_csv(read):
    return lambda frame: read(io.StringIO(frame.to_csv(index=False)))


CONTAINERS = {
    "pandas": lambda frame: frame.reset_index(drop=True),
    "arrow-backed": lambda f: f.reset_index(drop=True).convert_dtypes(dtype_backend="pyarrow"),
    "arrays": arrays,
    "lists": lambda frame: frame.to_dict("list"),
    "polars": pl.from_pandas,
    "pyarrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
    "structured": lambda frame: frame.to_records(index=False),
    "xarray": lambda frame: xr.Dataset.from_dataframe(frame.set_index(frame.columns[0])),
    "pandas csv": from_csv(pd.read_csv),
    "polars csv": from_csv(pl.read_csv),
}
MONTHS = pd.date_range("2015-01-01", periods=N, freq="MS")
HOURS = pd.date_range("2021-03-27", periods=N, freq="h")
CLOCKS = {
    "days": {"when": DAYS},
    "zoned days": {"when": DAYS.tz_localize("Europe/Berlin")},
    "zoned hours": {"when": pd.date_range("2021-10-30", periods=N, freq="h", tz="Europe/Berlin")},
    "working days": {"when": pd.date_range("2021", periods=N, freq="B", tz="Asia/Tokyo")},
    "month ends": {"when": pd.date_range("2015", periods=N, freq="ME")},
    "iso": {"when": DAYS.strftime("%Y-%m-%d")},
    "iso months": {"when": MONTHS.strftime("%Y-%m")},
    "day first": {"when": DAYS.strftime("%d.%m.%Y")},
    "month first": {"when": HOURS.shift(-5, "D").strftime("%m/%d/%Y %I:%M %p")},
    "named months": {"when": MONTHS.strftime("%b %Y")},
    "quarters": {"when": pd.period_range("2000Q1", periods=N, freq="Q").astype(str)},
    "digits": {"Date": DAYS.strftime("%Y%m%d").astype(int)},
    "short digits": {"date": DAYS.strftime("%y%m%d").astype(int)},
    "short years": {"when": DAYS.strftime("%d/%m/%y")},
    "weekdays": {"when": DAYS.strftime("%A, %B %d, %Y")},
    "hinted": {"fiscal_year": np.arange(1950, 1950 + N)},
    "years": {"year": np.arange(1950, 1950 + N)},
    "seconds": {"Time (s)": np.round(np.arange(N) / 3, 2)},
    "t": {"t": np.arange(N) * 0.1},
    "year and month": {"year": MONTHS.year, "month": MONTHS.month},
    "year and its name": {"year": MONTHS.year, "month": MONTHS.strftime("%B")},
    "date and time": {"date": HOURS.strftime("%Y-%m-%d"), "time": HOURS.strftime("%H:%M")},
    "date and hour": {"date": HOURS.normalize(), "hour": HOURS.hour},
}
KEPT = np.delete(np.arange(N), [7, 30, 31])
ACROSS_HOLES = AR.fit({"y": np.where(np.isin(np.arange(N), KEPT), Y, np.nan)}).theta


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("clock", CLOCKS)
def test_each_clock_in_each_container(clock, container):
    frame, build = pd.DataFrame({**CLOCKS[clock], "y": Y, "u": U}), CONTAINERS[container]
    names = list(CLOCKS[clock])
    time = names if len(names) > 1 else names[0]
    assert_allclose(ARX.fit(build(frame)).theta, regression())
    for rows, fault in (np.arange(N)[::-1], "runs backwards"), (KEPT, "has a hole"):
        with pytest.raises(xm.DataError, match=f"{fault}.*Pass time="):
            ARX.fit(build(frame.iloc[rows]))
    assert_allclose(ARX.fit(build(frame.iloc[SHUFFLE]), time=time).theta, regression())
    assert_allclose(AR.fit(build(frame.iloc[KEPT[::-1]]), time=time).theta, ACROSS_HOLES)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.permutations(range(N)), st.sampled_from([*CONTAINERS]))
def test_the_order_of_a_panel_does_not_matter(order, container):
    table = CONTAINERS[container](PANEL.assign(s=SIGMA).iloc[order])
    for sigma in "s", SIGMA[order], list(SIGMA[order]):
        fit = ARX.fit(table, equation_sigma=sigma, time="year", by="site")
        assert_allclose(fit.theta, regression(WITHIN_SITES, SIGMA))
    fits = ARX.fit_many(table, equation_sigma=SIGMA[order], time="year", by="site")
    for k, site in enumerate(SITES):
        right = regression(np.arange(1, 20) + 20 * k, SIGMA)
        assert_allclose(fits.to_frame().loc[site, ["a", "b"]].astype(float), right)
        assert_allclose(fit.presumed["y"][fit.labels.index(site)], Y[20 * k : 20 * k + 20])


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_panel_is_refused_with_its_cure(container):
    for frame in PANEL, PANEL.sort_values("year", kind="stable"):
        table = CONTAINERS[container](frame)
        with pytest.raises(xm.DataError, match="pass by='site'"):
            ARX.fit(table)
        with pytest.raises(xm.DataError, match=r"repeats.*pass by='site'"):
            ARX.fit(table, time="year")
        assert_allclose(ARX.fit(table, by="site").theta, regression(WITHIN_SITES))
    with pytest.raises(xm.DataError, match=r"runs backwards.*time='year'"):
        ARX.fit(CONTAINERS[container](PANEL[::-1]), by="site")


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("time", [None, "date"])
def test_totals_are_named_and_blank_rows_are_harmless(read, time):
    text = DAILY.to_csv(index=False)
    with pytest.raises(xm.DataError, match="lacks a time at row 60, which holds 'Total'"):
        ARX.fit(read(io.StringIO(text + "Total,1,2\n")), time=time)
    with pytest.raises(xm.DataError, match="lacks a time at row 60"):
        ARX.fit(read(io.StringIO(text + ",1,2\n")), time=time)
    assert_allclose(ARX.fit(read(io.StringIO(text + ",,\n,,\n")), time=time).theta, regression())


@pytest.mark.parametrize(
    "columns",
    [
        {"date": DAYS, "updated": pd.Timestamp("2024-01-01")},
        {"date": DAYS, "published": DAYS + pd.to_timedelta(SHUFFLE % 5, "D")},
        {"date": DAYS, "year": DAYS.year, "month": DAYS.month, "day": DAYS.weekday},
        {"year": np.arange(N), "updated": DAYS[SHUFFLE]},
        {"year": MONTHS.year},
        {"month": MONTHS.month},
        {"hour": HOURS.hour},
        {"time": HOURS.strftime("%H:%M")},
        {"day": DAYS.day_name()},
        {"year": 2000 + np.arange(N) // 4, "quarter": np.arange(N) % 4 + 1},
        {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day},
        {"date": DAYS.where(np.arange(N) != 9)},
        {"T": U, "code": [f"{k % 7}.{k % 5}.1" for k in range(N)], "note": [{}] * N},
        {"date": HOURS, "hour": HOURS.hour},
        {"date": DAYS, "time": [f"{k % 24}:30" for k in SHUFFLE]},
        {"day": np.arange(N) // 8, "time": np.arange(N) % 8},
        {"year": 2000 + np.arange(N) // 4, "period": np.arange(N) % 4 + 1},
        {"year": 2000 + np.arange(N) // 4, "season": list("abcd") * 15},
        {"hours": SHUFFLE % 9, "reaction_time": SIGMA, "day_of_year": (340 + np.arange(N)) % 365},
        {"timestamp": 1_600_000_000_000 + 100 * np.arange(N) + SHUFFLE % 5},
    ],
)
def test_rows_in_order_are_not_refused(columns):
    assert_allclose(ARX.fit(pd.DataFrame({**columns, "y": Y, "u": U})).theta, regression())


def test_the_date_of_each_run_does_not_join_the_runs():
    runs = PANEL.rename(columns={"year": "time"}).assign(date=DAYS[np.arange(N) // 20])
    with pytest.raises(xm.DataError, match="pass by='site'"):
        ARX.fit(runs)


def test_a_lone_field_of_the_calendar_may_not_run_backwards():
    for column in {"month": MONTHS.month[::-1]}, {"year": MONTHS.year[::-1]}:
        with pytest.raises(xm.DataError, match="runs backwards"):
            ARX.fit({**column, "y": Y, "u": U})


def test_a_counter_does_not_excuse_dates_that_run_backwards():
    with pytest.raises(xm.DataError, match="'date' runs backwards"):
        ARX.fit(DAILY[::-1].assign(t=np.arange(N)))


def test_a_variable_called_t_need_not_be_a_regular_clock():
    heated = xm.Model("y[k] = a*y[k-1] + b*t[k-1]", parameters="a b")
    assert_allclose(heated.fit({"y": Y, "t": U}).theta, regression())
    drifting, t = xm.Model("y[k] = y[k-1] + b*(t[k] - t[k-1])", parameters="b"), SIGMA.cumsum()
    slope = np.diff(t) @ np.diff(Y) / (np.diff(t) @ np.diff(t))
    assert_allclose(drifting.fit({"y": Y, "t": t}).theta, slope)
    assert_allclose(drifting.fit({"y": Y[SHUFFLE], "t": t[SHUFFLE]}, time="t").theta, slope)


def test_time_false_takes_the_rows_as_they_stand():
    table = DAILY.assign(date=DAYS[SHUFFLE])
    fit = ARX.fit(table, time=False)
    assert_allclose(fit.theta, regression())
    assert fit.times is None
    assert_allclose(fit.predict(table)["y"].value[1:], np.c_[Y, U][:-1] @ regression())
    assert_allclose(ARX.fit_many([table], time=False)[0].theta, regression())
    rows = {"t": SHUFFLE, "y": np.tile(Y, (2, 1)), "u": U}
    assert_allclose(ARX.fit_many(rows, time=False).params["b"], regression()[1])


def test_ambiguous_dates_are_never_guessed():
    frame = pd.DataFrame({"date": MONTHS.strftime("%d/%m/%Y"), "y": Y, "u": U})
    assert_allclose(ARX.fit(frame).theta, regression())  # which leaves the rows as they are
    with pytest.raises(xm.DataError, match="runs backwards"):
        ARX.fit(frame[::-1])
    with pytest.raises(xm.DataError, match="01/02/2015 in row 1 may be 2015-02-01 or 2015-01-02"):
        ARX.fit(frame, time="date")
    with pytest.raises(xm.DataError, match="21/03/01 in row 0 may be 2001-03-21 or 2021-03-01"):
        ARX.fit(frame.assign(date=DAYS.strftime("%y/%m/%d")), time="date")


def test_a_total_in_the_index_is_named():
    with pytest.raises(xm.DataError, match="index lacks a time at row 59, which holds 'Total'"):
        ARX.fit(pd.DataFrame({"y": Y, "u": U}, [*range(59), "Total"]))


def test_a_diagnosis_names_the_time_and_the_label():
    spoilt = PANEL.assign(y=Y + 9 * (np.arange(N) == 25)).iloc[SHUFFLE]
    fit = ARX.fit(spoilt, {"y": 0.1}, 0.2, time="year", by="site")
    assert "y at 2005 of record 'east'" in str(fit.diagnose())


@pytest.mark.parametrize("frequency", ["D", "B", "MS", "ME", "QS", "YE", "15min", "W"])
def test_times_fill_the_holes_and_go_on(frequency):
    times = pd.date_range("2001-01-01", periods=N + 5, freq=frequency).to_numpy()
    fit = AR.fit({"when": times[KEPT], "y": Y[KEPT]}, time="when")
    assert_array_equal(fit.times, times[:N])
    future = pickle.loads(pickle.dumps(fit)).forecast(5)["y"]
    assert_array_equal(future.times, times[N:])
    assert_allclose(future.value, Y[-1] * fit.params["a"] ** np.arange(1, 6))


def test_an_index_can_be_the_clock():
    frame = pd.DataFrame({"y": Y, "u": U}, DAYS)[::-1]
    with pytest.raises(xm.DataError, match=r"The index runs backwards.*time='index'"):
        ARX.fit(frame)
    for time in "index", frame.index:
        assert_allclose(ARX.fit(frame, time=time).theta, regression())
    fit = ARX.fit(frame, time="index")
    assert_allclose(fit.predict(frame)["y"].value[-2::-1], np.c_[Y, U][:-1] @ regression())


def test_a_clock_may_be_a_symbol_or_come_beside_the_table():
    assert_allclose(ARX.fit(DAILY[::-1], time=sympy.Symbol("date")).theta, regression())
    beside = {"time": list(DAYS.astype(str)[::-1]), "by": list(PANEL.site[::-1])}
    assert_allclose(ARX.fit({"y": Y[::-1], "u": U[::-1]}, **beside).theta, regression(WITHIN_SITES))


def test_errors_follow_their_rows_across_holes():
    rows = KEPT[RNG.permutation(len(KEPT))]
    whole = {"y": np.where(np.isin(np.arange(N), KEPT), Y, np.nan)}
    table = {"t": rows, "y": Y[rows], "s": SIGMA[rows]}
    right = AR.fit(whole, {"y": SIGMA}, 1.0).theta
    for sigma in "s", SIGMA[rows]:
        assert_allclose(AR.fit(table, {"y": sigma}, 1.0, time="t").theta, right)
        assert_allclose(AR.fit_many([table], {"y": sigma}, 1.0, time="t").params["a"], right)
    banded = np.diag(SIGMA**2) + 0.002 * (np.eye(N, k=1) + np.eye(N, k=-1))
    fit = AR.fit(table, None, 1.0, covariance={"y": banded[np.ix_(rows, rows)]}, time="t")
    assert_allclose(fit.theta, AR.fit(whole, None, 1.0, covariance={"y": banded}).theta, 1e-6)


def test_values_for_each_label():
    sigmas, before = {"west": 3.0, "north": 1.0, "east": 2.0}, dict.fromkeys(SITES, 0.0)
    right = regression(WITHIN_SITES, np.repeat([1.0, 2.0, 3.0], 20))
    for given_as in sigmas, [1.0, 2.0, 3.0]:
        assert_allclose(ARX.fit(PANEL, equation_sigma=given_as, by="site").theta, right)
    fit = AR.fit(PANEL, by="site", initial={"y": before | {"east": 5.0}})
    earlier = np.where(np.arange(N) % 20, np.roll(Y, 1), 5.0 * (np.arange(N) == 20))
    assert_allclose(fit.theta, earlier @ Y / (earlier @ earlier))
    assert_allclose(fit.predict(PANEL[20:40])["y"].value, fit.params["a"] * earlier[20:40])


def test_new_tables_keep_their_order():
    fit = ARX.fit(PANEL, time="year", by="site")
    expected = np.where(np.arange(N) % 20, np.roll(np.c_[Y, U] @ fit.theta, 1), np.nan)
    prediction = fit.predict(PANEL.iloc[SHUFFLE])["y"]
    assert_allclose(prediction.value, expected[SHUFFLE])
    assert_array_equal(prediction.times, PANEL.year[SHUFFLE])
    score = fit.score(PANEL.iloc[SHUFFLE], sigma={0: SIGMA[SHUFFLE]})
    assert score.cost == pytest.approx(np.nansum(((Y - expected) / SIGMA) ** 2))
    static = LINE.fit(PANEL.iloc[SHUFFLE], time="year", by="site")
    assert_allclose(static.predict(PANEL)["y"].value, np.polyval(np.polyfit(U, Y, 1), U))


def test_a_forecast_continues_the_record_that_is_named():
    fit = ARX.fit(PANEL, time="year", by="site")
    (a, b), inputs = fit.theta, {"year": [2021, 2020], "u": [0.0, 7.0]}
    future = fit.forecast(2, inputs, record="east")["y"]
    assert_allclose(future.value, (a * Y[39] + b * U[39]) * np.array([1, a]) + [0, 7 * b])
    assert_array_equal(future.times, [2020, 2021])
    with pytest.raises(xm.DataError, match="inputs start at 2025"):
        fit.forecast(2, inputs | {"year": [2025, 2026]})
    with pytest.raises(xm.ModelError, match="Did you mean 'east'"):
        fit.forecast(2, inputs, record="eats")


def test_compare_takes_labels_and_still_its_ranking():
    models, table = {"ar": AR, "arx": ARX}, PANEL.iloc[SHUFFLE]
    ranking = xm.compare(models, table, time="year", by="site", rank="aic")
    assert (ranking.best, ranking.by, ranking.rows) == ("arx", "aic", 57)
    assert_allclose(ranking.fits["arx"].theta, regression(WITHIN_SITES))
    assert xm.compare(models, DAILY, by="aic").by == "aic"


def test_simulate_takes_its_inputs_in_order():
    data = ARX.simulate([0.8, 1], DAILY[::-1], time="date", initial=0).data
    assert_allclose(data["y"], lfilter([0, 1], [1, -0.8], U))
    assert_array_equal(data["date"], DAYS)


def test_many_fits_carry_their_labels():
    spoilt = pd.concat([PANEL, PANEL[25:26]]).assign(u=lambda t: t.u.mask(t.site == "west", np.inf))
    fits = ARX.fit_many(spoilt, time="year", by="site")
    assert fits.labels == tuple(SITES) and list(fits.converged) == [True, False, False]
    assert "rows 25 and 60" in str(fits.failures["east"])
    assert "infinite in row 40" in str(fits.failures["west"])
    assert_allclose(fits["north"].theta, regression(np.arange(1, 20)))
    assert_array_equal(fits["north"].times, np.arange(2000, 2020))
    numbered = ARX.fit_many({7: DAILY[:30], 0: pl.from_pandas(DAILY)})
    assert_allclose(numbered[0].theta, regression())
    assert [fit.dof for fit in numbered] == [27, 57]
    with pytest.raises(KeyError, match="no fit 1"):
        numbered[1]


def test_arrays_of_many_fits_have_their_clocks_read():
    rows = {"t": np.array([np.arange(N), SHUFFLE]), "y": [Y, Y[SHUFFLE]], "u": [U, U[SHUFFLE]]}
    assert list(ARX.fit_many(rows | {"notes": {"by": "me"}}).failures) == [1]
    assert_allclose(ARX.fit_many(rows, time="t").params["a"], regression()[0])
    cube = PANEL.set_index(["year", "site"]).to_xarray()
    assert_allclose(ARX.fit(cube, by="site").theta, regression(WITHIN_SITES))
    assert_allclose(ARX.fit_many(cube, by="site")["north"].theta, regression(np.arange(1, 20)))
    with pytest.raises(xm.DataError, match="pass by='site'"):
        ARX.fit_many(cube)


def test_plots_use_times_and_labels():
    fit = ARX.fit(DAILY.iloc[KEPT[::-1]], time="date")
    top, *_, bottom = fit.plot()
    assert_array_equal(top.lines[0].get_xdata(), DAYS)
    assert_array_equal(bottom.lines[-1].get_xdata(), DAYS[1:])
    assert bottom.get_xlabel() == fit.plot("residuals").get_xlabel() == "date"
    top, *_, bottom = ARX.fit(PANEL, by="site").plot()
    assert [text.get_text() for text in top.get_legend().get_texts()][:3] == SITES
    assert_array_equal(top.lines[2].get_xydata(), PANEL[["year", "y"]][40:])
    bottom = ARX.fit(PANEL.drop(columns="year"), by="site").plot()[-1]
    assert [text.get_text() for text in bottom.get_xticklabels()] == SITES
    plt.close("all")


@pytest.mark.parametrize(
    ("table", "options", "error", "words"),
    [
        (DAILY, {"time": "dat"}, xm.DataError, "Did you mean 'date'"),
        (DAILY, {"time": True}, xm.ModelError, "name of a column"),
        (DAILY, {"by": 3}, xm.ModelError, "name of a column"),
        (DAILY, {"time": ["date", "y"]}, xm.DataError, "do not make up one clock"),
        (DAILY[:0], {"time": "date"}, xm.DataError, "no time in any row"),
        (PANEL, {"time": "site"}, xm.DataError, "no clock.*'north'"),
        (PANEL.replace("east", None), {"by": "site"}, xm.DataError, "Row 20 has no label"),
        (PANEL, {"by": "site", "equation_sigma": SIGMA[:9]}, xm.DataError, "table's 60 rows"),
        (PANEL, {"by": "site", "sigma": {"y": {"east": 1}}}, xm.DataError, "no value for 'north'"),
        (DAILY.assign(t=np.arange(N) ** 0.9), {"time": "t"}, xm.DataError, "uneven step"),
        (DAILY.assign(t=np.r_[:59, 10**15]), {"time": "t"}, xm.DataError, "limit.*100,000"),
        (DAILY.assign(t=np.r_[:59, 1e300]), {"time": "t"}, xm.DataError, "limit.*100,000"),
        ([DAILY, DAILY.assign(date=range(N))], {"time": "date"}, xm.DataError, "not in all"),
    ],
)
def test_refusals(table, options, error, words):
    with pytest.raises(error, match=words):
        ARX.fit(table, **options)


@pytest.mark.parametrize(
    ("name", "clock"),
    [
        *(("Date", DAYS.strftime(f)) for f in ("%d%b%Y", "%Y年%m月%d日")),
        ("Date", DAYS.shift(280).strftime("%Y-%j")),
        *(("Date", HOURS.strftime(f)) for f in ("%a %b %d %H:%M:%S %Y", "%Y%m%d_%H%M%S")),
        *(("Date", HOURS.strftime(f)) for f in ("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")),
        ("Date", pd.date_range("2021", periods=N, freq="5min").strftime("%Y-%m-%d_%H-%M")),
        ("Date", MONTHS.strftime("%Y.%m")),
        ("year", [f"{k}-{(k + 1) % 100:02}" for k in range(1960, 2020)]),
        ("time", [f"Day {k}" for k in range(N)]),
        ("time", [f"{k / 2} s" for k in range(-5, N - 5)]),
        ("year", 2000 + np.arange(N) / 10),
        ("unix", 1_701_011_200 + np.arange(N)),
        *((name, 59_000 + np.arange(N)) for name in ("ts", "MJD", "frame")),
    ],
)
def test_rarer_clocks(name, clock):
    frame, build = pd.DataFrame({name: clock, "y": Y, "u": U}), CONTAINERS["pandas csv"]
    assert_allclose(ARX.fit(build(frame)).theta, regression())
    with pytest.raises(xm.DataError, match="runs backwards"):
        ARX.fit(build(frame[::-1]))
    assert_allclose(AR.fit(build(frame.iloc[KEPT[::-1]]), time=name).theta, ACROSS_HOLES)


@pytest.mark.parametrize("name", ["Date", "order_date"])
def test_a_clock_that_cannot_be_read_is_not_ignored(name):
    frame = pd.DataFrame({name: DAYS.strftime("%d de %B de %Y"), "y": Y, "u": U})
    with pytest.raises(xm.DataError, match=r"'01 de March de 2021'.*time=False"):
        ARX.fit(frame)
    assert_allclose(ARX.fit(frame, time=False).theta, regression())
    assert_allclose(ARX.fit(frame.assign(when=DAYS)).theta, regression())
    others = frame.rename(columns={name: "candidate"}).assign(Ts=-np.arange(N), time="noon")
    assert_allclose(ARX.fit(others).theta, regression())


@pytest.mark.parametrize(
    "clock",
    [
        pd.date_range("2021-01-01 12:30", periods=N, freq="min").strftime("%H%M").astype(int),
        pd.date_range("2021-01-01", periods=N, freq="10min").strftime("%H%M").astype(int),
        DAYS.shift(280).strftime("%Y%j").astype(int),
        pd.date_range("2021-06-01", periods=N, freq="W").strftime("%G%V").astype(int),
        2000 + np.arange(N) // 4 + (np.arange(N) % 4 + 1) / 10,
    ],
)
def test_the_carries_of_packed_digits_never_become_gaps(clock):
    with pytest.raises(xm.DataError, match=r"in its digits|uneven step"):
        ARX.fit({"when": clock, "y": Y, "u": U}, time="when")


@pytest.mark.parametrize("step", ["min", "24min"])
def test_a_time_of_day_is_not_sorted_across_midnight(step):
    def table(start):
        times = pd.date_range(f"2021-01-01 {start}", periods=N, freq=step)
        return DAILY.assign(date=times.strftime("%H:%M"))

    for rows in [slice(None), slice(None, None, -1), SHUFFLE][: 2 + (step == "min")]:
        with pytest.raises(xm.DataError, match=r"seems to start again.*time=False"):
            ARX.fit(table("23:30").iloc[rows], time="date")
        assert_allclose(ARX.fit(table("00:00").iloc[rows], time="date").theta, regression())


def test_a_month_is_not_sorted_across_new_year():
    with pytest.raises(xm.DataError, match="start again at row 6, where 1 follows 12"):
        AR.fit({"month": MONTHS.month[6:18], "y": Y[:12]}, time="month")


@pytest.mark.parametrize("container", sorted(CONTAINERS.keys() - {"xarray", "batch"}))
def test_a_row_of_totals_in_a_regression(container):
    body, build = PANEL.assign(y=Y.round(2)).drop(columns="year"), CONTAINERS[container]
    total = pd.DataFrame({"site": ["Grand total"], "y": Y.sum(), "u": U.mean()})
    for parts, row in ([body, total], N), ([total, body], 0):
        for by in None, "site":
            with pytest.raises(xm.DataError, match=f"Row {row} is a row of totals.*'Grand total'"):
                LINE.fit(build(pd.concat(parts)), by=by)
    for sample in total.assign(site="south"), total.assign(y=1.0):  # half of the evidence
        table = pd.concat([body, sample])
        assert_allclose(LINE.fit(build(table)).theta, np.polyfit(table.u, table.y, 1)[::-1])


def test_a_total_in_the_index_of_a_regression():
    table = pd.DataFrame({"y": Y, "u": U}).mask(np.eye(N, 2, dtype=bool))
    fit = LINE.fit(table)
    table.loc["Total"] = table.sum()
    with pytest.raises(xm.DataError, match="Row 60 is a row of totals"):
        LINE.fit(table)
    assert_allclose(fit.predict(table)["y"].value[-1], fit.theta @ [1, table.u["Total"]])


def test_a_list_of_rows_is_one_table():
    rows = DAILY.to_dict("records")
    assert_allclose(ARX.fit(rows).theta, regression())
    with pytest.raises(xm.DataError, match="runs backwards"):
        ARX.fit(rows[::-1])
    fit = ARX.fit(rows[::-1], time="date")
    assert_allclose(fit.predict(rows)["y"].value[1:], np.c_[Y, U][:-1] @ regression())
    assert_allclose(ARX.fit(PANEL.to_dict("records"), by="site").theta, regression(WITHIN_SITES))
    trend = xm.Model("y[t] = a + b*t", parameters="a b").fit(rows)
    assert_allclose(trend.theta, np.polyfit(np.arange(N), Y, 1)[::-1])
    assert_allclose(LINE.fit(rows).theta, np.polyfit(U, Y, 1)[::-1])


@pytest.mark.parametrize(
    "moved", [{"time": "year"}, {"by": "site"}, {"time": "year", "by": "site"}]
)
def test_an_error_names_the_row_of_the_table(moved):
    root, signs = xm.Model("y = a + b*sqrt(u)", parameters="a b"), 1 - 2 * (np.arange(N) == 47)
    table = PANEL.iloc[SHUFFLE].assign(u=signs * SIGMA)
    with pytest.raises(xm.DataError, match="in row 47, where"):
        root.fit(table, **moved)
    with pytest.raises(xm.DataError, match="in row 47 of record 1, where"):
        root.fit([table[:40], table], **moved)
    with pytest.raises(xm.DataError, match=r"negative .* in row 47\."):
        LINE.fit(table, {"y": signs * SIGMA}, **moved)
    (failure,) = root.fit_many(table if "by" in moved else [table], **moved).failures.values()
    assert "in row 47, where" in str(failure)
