"""Pictures of recursions, spectra and joint regions, against closed forms and peers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.dates import date2num
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import xlsmodel as xm
from tests.results.drawn import (  # noqa: F401
    band_of,
    close_figures,
    legend_of,
    line_of,
    lines_of,
)

RNG = np.random.default_rng(0)
U, V, E = RNG.normal(size=(3, 80))
Y = signal.lfilter([1], [1, -1.2, 0.5], np.r_[0, U[:-1]] + 0.3 * E)
DAYS = pd.date_range("2021-03-01", periods=80)
ARX, AR = xm.models.arx(2, 1), xm.Model("y[t] = a*y[t-1]", "a")
CIRCUIT = xm.Model("Z = R0 + R/(1 + 1j*w*tau)", "R0 R tau")


def test_exact_readings_of_a_driven_system_stand_beside_its_free_run():
    fit = ARX.fit({"u": U, "y": Y})
    (a1, a2, b), (main, *_) = fit.theta, fit.plot()
    start = signal.lfiltic([1], [1, -a1, -a2], Y[1::-1])
    expected, _ = signal.lfilter([1], [1, -a1, -a2], b * U[1:-1], zi=start)
    assert_allclose(line_of(main, "free run")[1][2:], expected)
    assert not lines_of(main, "presumed")


def test_a_free_run_that_runs_away_gives_way_to_one_step():
    y, u = np.zeros((2, 80))
    for t in range(1, 80):
        u[t - 1] = U[t] - 1.1 * y[t - 1]
        y[t] = 1.3 * y[t - 1] + u[t - 1] + 0.2 * E[t]
    fit = xm.models.arx(1, 1).fit({"u": u, "y": y})
    assert_allclose(line_of(fit.plot()[0], "one step")[1][1:], np.c_[y, u][:-1] @ fit.theta)


def test_several_exact_series_show_their_predictions():
    y = np.c_[Y, V]
    fit = xm.models.var(1, 2).fit({"gdp": Y, "jobs": V}, columns={"y": ["gdp", "jobs"]})
    *panels, _ = fit.plot()
    assert [panel.get_ylabel() for panel in panels] == ["gdp", "jobs"]
    drawn = np.transpose([line_of(panel, "one step")[1][1:] for panel in panels])
    assert_allclose(drawn, sm.tsa.VAR(y).fit(1).fittedvalues, atol=1e-6)


@pytest.mark.parametrize(
    ("table", "title"),
    [(pd.DataFrame({"y": Y}, DAYS), "time"), ({"y": Y, "day": DAYS.strftime("%Y-%m-%d")}, "day")],
)
def test_dates_are_found_without_being_named(table, title):
    fit = AR.fit(table)
    main, below = fit.plot()
    assert below.get_xlabel() == title
    assert_allclose(line_of(main, "measured"), [date2num(DAYS), Y])
    future = line_of(fit.forecast(3).plot(), "forecast")[0]
    assert_array_equal(future, date2num(DAYS[-1]) + np.arange(1, 4))


def test_a_forecast_continues_its_record():
    records = {"y": Y, "site": np.repeat(["a", "b"], 40), "year": np.tile(np.arange(1981, 2021), 2)}
    fit = AR.fit(records, equation_sigma=1, fixed={"a": 0.8}, by="site", time="year")
    axes, steps = fit.forecast(5, record="a")["y"].plot(), np.arange(1, 6)
    assert_allclose(line_of(axes, "measured"), [records["year"][:40], Y[:40]])
    assert_allclose(line_of(axes, "forecast"), [2020 + steps, Y[39] * 0.8**steps])
    law = stats.norm(Y[39] * 0.8**steps, np.sqrt((1 - 0.64**steps) / 0.36))
    assert_allclose(band_of(axes)[1:], law.interval(0.95))
    with pytest.raises(xm.ModelError, match="neither x nor by"):
        fit.forecast(2).plot(by="site")


def test_predictions_of_shuffled_rows_are_drawn_in_time():
    table = pd.DataFrame({"y": Y, "date": DAYS}).sample(frac=1, random_state=0)
    fit = AR.fit(table, time="date")
    x, y = line_of(fit.predict(table).plot(), "predicted")
    assert_allclose([x[1:], y[1:]], [date2num(DAYS)[1:], fit.theta * Y[:-1]])


def test_a_vector_forecast_has_a_panel_for_each_entry():
    found = xm.models.var(1, 2).fit({"y": np.c_[Y, V]}).forecast(4)["y"]
    drawn = np.transpose([line_of(panel, "forecast")[1] for panel in found.plot()])
    assert_allclose(drawn, sm.tsa.VAR(np.c_[Y, V]).fit(1).forecast(np.c_[Y, V], 4), atol=1e-6)


def spectrum():
    w = np.geomspace(1, 1e5, 40)
    data = {"w": w, "Z": 10 + 100 / (1 + 1e-3j * w) + U[:40] + 1j * V[:40]}
    return data, CIRCUIT.fit(data, real="R0 R tau", start={"R0": 10, "R": 100, "tau": 1e-3})


def test_an_impedance_is_a_semicircle_with_its_capacitive_side_up():
    data, fit = spectrum()
    (plane, below), (offset, diameter, _) = fit.plot(), fit.theta
    assert_allclose(line_of(plane, "measured"), [data["Z"].real, -data["Z"].imag])
    x, y = line_of(plane, "fit")
    assert_allclose(np.hypot(x - offset - diameter / 2, y), diameter / 2)
    assert y.max() == pytest.approx(diameter / 2, 1e-3)
    assert (plane.get_aspect(), below.get_xscale()) == (1, "log")


def test_the_bode_plot_of_a_spectrum():
    data, fit = spectrum()
    (size, phase, _), (offset, diameter, tau) = fit.plot("bode"), fit.theta
    w, drawn = line_of(size, "fit")
    expected = offset + diameter / (1 + 1j * w * tau)
    assert_allclose([drawn, line_of(phase, "fit")[1]], [abs(expected), np.angle(expected, True)])
    assert_allclose(line_of(phase, "measured")[1], np.angle(data["Z"], True))


def test_a_delay_keeps_its_phase_past_half_a_turn_and_a_signal_in_time_is_no_spectrum():
    w = np.linspace(0.1, 12, 40)
    data = {"w": w, "t": w, "H": np.exp(-1j * w + 0.01j * U[:40])}
    options = {"real": "d", "start": {"d": 1}}
    phase = xm.Model("H = exp(-1j*w*d)", "d").fit(data, **options).plot("bode")[1]
    assert_allclose(line_of(phase, "measured")[1], np.degrees(0.01 * U[:40] - w))
    axes = xm.Model("H = exp(-1j*t*d)", "d").fit(data, **options).plot()
    assert [each.get_ylabel() for each in axes[:2]] == ["Re H", "Im H"]


def test_the_response_of_a_recursion_is_that_of_scipy():
    fit = ARX.fit({"u": U, "y": Y})
    (a1, a2, b), (gain, phase) = fit.theta, fit.plot("bode")
    w, decibels = line_of(gain, "u to y")
    _, response = signal.freqz([0, b], [1, -a1, -a2], w)
    assert_allclose(decibels, 20 * np.log10(abs(response)), atol=1e-9)
    assert_allclose(np.radians(line_of(phase, "u to y")[1]), np.unwrap(np.angle(response)))
    assert_allclose(
        line_of(fit.plot("nyquist"), "u to y"), [response.real, response.imag], atol=1e-9
    )
    delay = np.exp(-1j * w)
    slopes = np.c_[response / b, response / b * delay, np.full(len(w), 1 / b)].real
    errors = np.sqrt(np.vecdot(slopes @ fit.cov, slopes)) * 20 / np.log(10)
    assert_allclose(band_of(gain)[2] - decibels, stats.t(fit.dof).ppf(0.975) * errors, 1e-5)


def test_each_input_has_its_own_response():
    model = xm.Model("y[t] = a*y[t-1] + b*u[t-1] + c*v[t]", "a b c")
    fit = model.fit({"u": U, "v": V, "y": Y})
    (a, b, c), (gain, _) = fit.theta, fit.plot("bode")
    assert legend_of(gain)[1][:2] == ["u to y", "v to y"]
    alone = line_of(fit.plot("bode", x="v")[0], "v to y")
    for (w, drawn), size in zip([*lines_of(gain, "fit"), alone], (b, c, c), strict=True):
        assert_allclose(10 ** (drawn / 20), abs(size / (1 - a * np.exp(-1j * w))))


def test_contours_of_a_linear_model_are_where_f_rejects():
    fit = xm.models.hyperplane(2).fit({"x1": U[:15], "x2": U[:15] + V[:15], "y": E[:15]})
    peer = sm.OLS(E[:15], sm.add_constant(np.c_[U, U + V][:15])).fit()
    axes = fit.plot("contour", x="b")
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("b[1]", "b[2]")
    edges = [*lines_of(axes, "by the covariance"), *(patch.get_xy().T for patch in axes.patches)]
    for ellipse, level in zip(edges, (0.68, 0.95) * 2, strict=True):
        for point in ellipse.T[::20]:
            assert peer.f_test((np.eye(3)[1:], point)).pvalue == pytest.approx(1 - level, 1e-4)
    assert len(fit.plot("contour")) == 3


def test_contours_of_a_curve_follow_its_sum_of_squares():
    x = np.linspace(0, 2, 8)
    y = 1 + 3 * np.exp(-2 * x) + 0.3 * E[:8]
    fit = xm.Model("y = c + A*exp(-k*x)", "c A k").fit({"x": x, "y": y}, {"y": 0.3})
    axes = fit.plot("contour", x="A k")
    size, rate = axes.patches[1].get_xy().T
    misses = y - size[:, None] * np.exp(-np.outer(rate, x))
    rises = 8 * misses.var(1) / 0.09 - fit.cost
    assert_allclose(rises, stats.chi2(2).ppf(0.95), 1e-4)
    assert rate.max() > 1.1 * lines_of(axes, "by the covariance")[1][1].max()
    assert axes.get_ylim()[1] > rate.max()


def test_contours_about_a_local_minimum_say_that_it_is_one():
    x, start = np.linspace(-1, 1, 9), {"a": -1, "b": 0}
    model = xm.Model("y = b + a**2*x + a*x**2/10", "a b")
    fit = model.fit({"x": x, "y": x + x**2}, {"y": 1}, start=start)
    assert fit.params["a"] < 0
    assert "a better minimum" in legend_of(fit.plot("contour"))[0]


def test_a_long_nonlinear_recursion_shows_its_right_side():
    y = np.random.default_rng(1).normal(size=5500)
    fit = xm.Model("y[t] = a*tanh(y[t-1])", "a").fit({"y": y})
    assert_allclose(line_of(fit.plot()[0], "fit")[1][1:], fit.theta * np.tanh(y[:-1]), atol=1e-12)
