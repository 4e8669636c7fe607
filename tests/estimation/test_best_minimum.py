"""With no start, a fit finds the best minimum, or else says that its search failed."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy import exp, pi, sin, sqrt
from numpy.testing import assert_allclose
from scipy import optimize, signal

import xlsmodel as xm
from xlsmodel.estimation.starts import candidates, search

E = xm.ESTIMATE
PEAKS = xm.Model("y = c + sum(a[k]*exp(-((x - m[k])/s[k])**2) for k in range(6))", "c a m s")
WAVE = xm.Model("y = a*sin(2*pi*(x - p)/T) + c", "a T p c")
DOSE = xm.Model("y = ka/(V*(ka - ke))*(exp(-ke*x) - exp(-ka*x))", "ka ke V")
DECAYS = xm.Model("y = a*exp(-p*x) + b*exp(-q*x)", "a p b q")
AVERAGE = xm.Model("y[t] = e[t] + m*e[t-1]; e[t] = 0", "m", latent="e")
SEASONAL = xm.Model("y[t] = e[t] + m*e[t-1] + M*e[t-4] + m*M*e[t-5]; e[t] = 0", "m M", latent="e")


def assert_near_truth(fit, truth):
    for name, value in truth.items():
        assert abs(fit.params[name] - value) < 4 * fit.stderr[name], name


@pytest.mark.parametrize(("seed", "sign"), [(6, 1), (7, -1)])
def test_six_peaks_or_dips_in_rows_of_any_order(seed, sign):
    rng = np.random.default_rng(seed)
    x, centres = rng.uniform(0, 60, 400), 10 * np.arange(6) + rng.uniform(4, 6, 6)
    shapes = exp(-(((x[:, None] - centres) / rng.uniform(1, 3, 6)) ** 2))
    y = rng.normal(1 + sign * shapes @ rng.uniform(1, 3, 6), 0.05)
    fit = PEAKS.fit({"x": x, "y": y})
    assert_allclose(np.sort([fit.params[f"m[{k}]"] for k in range(6)]), centres, atol=0.15)


@pytest.mark.parametrize("period", [0.7, 2.3, 6.1])
@pytest.mark.parametrize("is_nightly", [False, True])
def test_a_wave_faster_than_the_mean_spacing_of_uneven_times(period, is_nightly):
    rng = np.random.default_rng(0)
    nights = rng.choice(300, 80, replace=False)
    x = 59000 + nights + rng.uniform(0, 0.3 if is_nightly else 1, 80)
    fit = WAVE.fit({"x": x, "y": rng.normal(10 + sin(2 * pi * x / period), 0.1)})
    assert_near_truth(fit, {"T": period})


def test_a_wave_on_a_grid_with_gaps_is_its_slowest_alias():
    rng = np.random.default_rng(0)
    x = 1.0 * rng.choice(400, 80, replace=False)
    fit = WAVE.fit({"x": x, "y": rng.normal(sin(2 * pi * x / 2.7), 0.5)})
    assert_near_truth(fit, {"T": 2.7})


@pytest.mark.parametrize("seed", [0, 11, 25])
def test_a_circuit_with_two_time_constants_and_diffusion(seed):
    rng, s = np.random.default_rng(seed), 2j * pi * np.logspace(-2, 5, 60)
    R0, R1, R2 = 100 * 10 ** rng.uniform(-0.5, 0.5, 3)
    C1, C2, W, T = 10 ** rng.uniform(-4.5, -3.5) / R1, 10 ** rng.uniform(-2, -1) / R2, 200, 20
    diffusion = W / np.tanh(sqrt(s * T)) / sqrt(s * T)
    Z = R0 + 1 / (1 / R1 + s * C1) + 1 / (1 / (R2 + diffusion) + s * C2)
    Z += rng.normal(0, 0.5, (60, 2)) @ [1, 1j]
    truth = {"R0": R0, "R1": R1, "C1": C1, "R2": R2, "C2": C2, "W": W, "T": T}
    slow = "1/(1/(R2 + W*coth(sqrt(1j*w*T))/sqrt(1j*w*T)) + 1j*w*C2)"
    model = xm.Model(f"Z = R0 + 1/(1/R1 + 1j*w*C1) + {slow}", [*truth])
    assert_near_truth(model.fit({"w": s.imag, "Z": Z}, real=[*truth]), truth)


@pytest.mark.parametrize(("b", "c"), [(1.6, -2.6), (-2.0, -0.9)])
def test_loadings_take_their_signs_from_the_data_in_one_run(b, c, monkeypatch):
    monkeypatch.setattr(search, "further_starts", None)
    rng = np.random.default_rng(0)
    s = signal.lfilter([1], [1, -0.8], rng.normal(0, 0.5, 300))
    data = {"x": rng.normal(s, 1), "y": rng.normal(b * s - 24, 0.5), "z": rng.normal(c * s, 0.5)}
    data = {name: np.where(rng.random(300) < 0.3, np.nan, v) for name, v in data.items()}
    text = "s[t] = a*s[t-1]; x[t] = s[t]; y[t] = m + b*s[t]; z[t] = c*s[t]"
    fit = xm.Model(text, "a b c m", latent="s").fit(data, {"x": 1, "y": 0.5, "z": 0.5}, {0: 0.5})
    assert_near_truth(fit, {"a": 0.8, "b": b, "c": c})


# Lag polynomials


def seasonal_record(seed):
    noise = np.random.default_rng(seed).normal(size=150)
    return signal.lfilter(np.convolve([1, 0.5], [1, 0, 0, 0, -0.85]), [1], noise)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("constraints", [None, "-1 <= M <= 1"])
def test_a_seasonal_moving_average_is_the_invertible_one(seed, constraints):
    fit = SEASONAL.fit({"y": seasonal_record(seed)}, equation_sigma={1: E}, constraints=constraints)
    assert np.abs(fit.theta).max() < 0.999
    assert_near_truth(fit, {"m": 0.5, "M": -0.85})


def test_a_start_keeps_the_twin_that_is_not_invertible():
    options = {"data": {"y": seasonal_record(0)}, "equation_sigma": {1: E}}
    m, M = (fit := SEASONAL.fit(**options)).theta
    twin = SEASONAL.fit(**options, start={"m": m, "M": 1 / M})
    assert_allclose([*twin.theta, twin.loglike], [m, 1 / M, fit.loglike], rtol=1e-4)


def output_error_cost(theta, u, y, order):
    """The least over the initial state, by running forwards."""
    a, b = np.r_[1, -theta[:order]], np.r_[0, theta[order:]]
    free = signal.lfilter([1], a, np.eye(len(y), order), axis=0)
    misfit = y - signal.lfilter(b, a, u)
    return misfit - free @ np.linalg.lstsq(free, misfit)[0]


@pytest.mark.parametrize("seed", [18, 52, 55])
def test_an_output_error_model_with_three_resonances(seed):
    rng = np.random.default_rng(seed)
    poles = rng.uniform(0.8, 0.98, 3) * exp(1j * rng.uniform(0.1, 2, 3))
    a, b = np.poly(np.r_[poles, poles.conj()]).real, rng.normal(size=6)
    u = signal.lfilter([1], [1, -0.8], rng.normal(size=400))
    y = signal.lfilter(np.r_[0, b], a, u)
    y = rng.normal(y, 0.2 * y.std())
    peer = optimize.least_squares(output_error_cost, np.r_[-a[1:], b], args=(u, y, 6))
    assert xm.models.arx(6, 6).fit({"u": u, "y": y}, {"y": 1}).cost < 2 * peer.cost * (1 + 1e-6)


@pytest.mark.parametrize("seed", [0, 2, 3, 9])
def test_a_disturbance_at_the_end_of_a_record_does_not_become_a_pole(seed):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=300)
    y = signal.lfilter([0, 1], [1, -0.6], u) + signal.lfilter(
        [1], [1, -0.7], rng.normal(0, 0.2, 300)
    )
    y[-12:] += 4 * 1.25 ** np.arange(-11, 1)
    model, data = xm.models.arx(2, 2), {"u": u, "y": y}
    lowest = model.fit(
        data, {"y": E}, start={"a[1]": 1.85, "a[2]": -0.75, "b[0]": 1, "b[1]": -1.25}
    )
    fit = model.fit(data, {"y": E})
    assert lowest.cost < fit.cost
    forwards = signal.lfilter(np.r_[0, fit.theta[2:]], np.r_[1, -fit.theta[:2]], u)
    assert np.std(y - forwards) < 0.5 * np.std(y)


@pytest.mark.parametrize("colour", [0.0, 0.8])
def test_explosive_data_keep_their_pole(colour):
    rng = np.random.default_rng(0)
    u, noise = rng.normal(size=150), signal.lfilter([1], [1, -colour], rng.normal(0, 0.5, 150))
    y = signal.lfilter([0, 1], [1, -1.08], u) + noise
    assert_allclose(xm.models.arx(1, 1).fit({"u": u, "y": y}, {"y": E}).theta, [1.08, 1], rtol=0.05)


def test_an_unstable_plant_under_feedback_keeps_its_pole():
    rng = np.random.default_rng(0)
    push = rng.normal(size=300)
    y = signal.lfilter([0, 1], [1, -0.5], push)
    data = {"u": push - 0.8 * y, "y": rng.normal(y, 0.5)}
    assert_near_truth(xm.models.arx(1, 1).fit(data, {"y": E}), {"a[1]": 1.3, "b[0]": 1})


# Points of symmetry


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("constraints", ["m >= -1", "m**2 <= 1"])
def test_a_limit_on_a_unit_root_does_not_hold_a_moving_average(constraints):
    y = signal.lfilter([1, -0.7], [1], np.random.default_rng(0).normal(size=100))
    peer = sm.tsa.SARIMAX(y, order=(0, 0, 1)).fit(disp=False)
    fit = AVERAGE.fit({"y": y}, equation_sigma={1: E}, constraints=constraints, start={"m": -1})
    assert_allclose(fit.theta, peer.params[:1], atol=1e-3)


@pytest.mark.parametrize("solver", ["newton", "cvxpy"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_bound_at_zero_does_not_hold_a_square(unit, solver):
    x = np.arange(10.0)
    y = unit * np.random.default_rng(0).normal(1 + 4 * x, 0.1)
    model = xm.Model("y = a + b**2*x", "a b")
    fit = model.fit({"x": x, "y": y}, constraints="b >= 0", start={"a": 0, "b": 0}, solver=solver)
    assert_allclose(fit.params["b"] ** 2, np.polyfit(x, y, 1)[0], rtol=1e-6)


def dose(x, ka, ke, V):
    return ka / (V * (ka - ke)) * (exp(-ke * x) - exp(-ka * x))


@pytest.fixture(scope="module")
def doses():
    x = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
    y = np.random.default_rng(0).normal(dose(x, 1.5, 0.1, 0.5), 0.05)
    return {"x": x, "y": y}, optimize.curve_fit(dose, x, y, [1.5, 0.1, 0.5])[0]


def test_a_constraint_does_not_hold_two_rates_equal(doses):
    data, answer = doses
    fit = DOSE.fit(data, constraints="ka >= ke", start={"ka": 0.3, "ke": 0.3, "V": 0.3})
    assert_allclose(fit.theta, answer, rtol=1e-4)
    assert "equally" not in str(fit.summary())


# Equal minima


@pytest.mark.parametrize("is_swapped", [False, True])
def test_the_summary_gives_the_other_of_two_equal_minima(doses, is_swapped):
    data, (ka, ke, V) = doses
    first, second = [(ka, ke, V), (ke, ka, V * ke / ka)][:: 1 - 2 * is_swapped]
    fit = DOSE.fit(data, start=dict(zip(("ka", "ke", "V"), first, strict=True)))
    note = "equally well: ka = {:.4g}, ke = {:.4g} and V = {:.4g}.".format(*second)
    assert note in " ".join(str(fit.summary()).split())


def test_the_order_of_like_terms_and_the_sign_of_a_width_are_no_second_answer():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 60)
    peak = xm.Model("y = a*exp(-(x - m)**2/s**2)", "a m s")
    for model, y in [(DECAYS, 3 * exp(-2 * x) + exp(-0.2 * x)), (peak, exp(-((x - 4) ** 2)))]:
        assert "equally" not in str(model.fit({"x": x, "y": rng.normal(y, 0.01)}).summary())


# A search that fails


@pytest.fixture
def hopeless_search(monkeypatch):
    """Its only start has a peak far beyond the data."""
    start = np.array([[[1.0, 1e3, 1.0, 0.0]]])
    monkeypatch.setattr(search, "glance", lambda *_: None)
    monkeypatch.setattr(candidates, "survey", lambda *_: start)
    x = np.linspace(0, 10, 50)
    data = {"x": x, "y": np.random.default_rng(0).normal(exp(-((x - 4) ** 2)), 0.01)}
    return xm.Model("y = a*exp(-((x - m)/s)**2) + c", "a m s c"), data


def test_a_failed_search_blames_neither_data_nor_model(hopeless_search):
    model, data = hopeless_search
    with pytest.raises(xm.ConvergenceError, match=r"the search failed.*Give start="):
        model.fit(data)
    assert not model.fit(data, strict=False).converged


@pytest.mark.parametrize("text", ["a*exp(b - c*x)", "exp(-c*(x - a - b))", "(a*x + b*x)**c"])
def test_parameters_that_no_start_could_separate_are_still_named(text):
    x = np.linspace(1, 4, 30)
    data = {"x": x, "y": np.random.default_rng(0).normal(2 * exp(-x), 0.01)}
    with pytest.raises(xm.IdentifiabilityError, match="a and b cannot be told apart"):
        xm.Model(f"y = {text}", "a b c").fit(data)


def test_terms_that_cancel_ever_more_closely_are_given_up_early():
    x = np.linspace(0, 6, 60)
    data = {"x": x, "y": np.random.default_rng(0).normal(exp(-x) * sin(x), 0.001)}
    with pytest.raises(xm.ConvergenceError, match="the search failed") as error:
        DECAYS.fit(data)
    assert len(error.value.fit.history) < 250


@pytest.mark.parametrize("seed", [6, 7])
def test_a_hidden_peak_is_not_taken_for_the_dip_beside_it(seed):
    rng = np.random.default_rng(seed)
    x, centre = rng.uniform(0.3, 3.4, 100), rng.uniform(1, 2.5)
    height = rng.choice([-1, 1]) * rng.uniform(1, 2)
    s = 3 + height * np.exp(-2 * (x - centre) ** 2) + rng.normal(0, 0.3, 100)
    x, y, w = np.array([x, s, 1.5 * s]) + rng.normal(0, [[0.4], [0.3], [0.3]], (3, 100))
    model = xm.Model("s = a + c*exp(-2*(x - b)**2); y = s; w = d*s", "a b c d", latent="s")
    fit = model.fit({"x": x, "y": y, "w": w}, {"x": 0.4}, 0.3, criterion="xls")
    assert fit.params["b"] == pytest.approx(centre, abs=0.3)


@pytest.mark.parametrize("constraint", ["k >= l", "k <= l", "a >= b", "a <= b"])
def test_an_inequality_chooses_the_order_of_like_terms(constraint):
    x = np.linspace(0, 4, 60)
    y = np.random.default_rng(0).normal(3 * np.exp(-5 * x) + np.exp(-0.5 * x), 0.01)
    model = xm.Model("y = a*exp(-k*x) + b*exp(-l*x)", parameters="a k b l")
    fit = model.fit({"x": x, "y": y}, constraints=constraint)
    true = [3, 5, 1, 0.5] if ">" in constraint else [1, 0.5, 3, 5]
    assert np.allclose(fit.theta, true, rtol=0.04)


@pytest.mark.parametrize(
    ("constraint", "true"), [("ka >= ke", [1.5, 0.1, 30]), ("ka <= ke", [0.1, 1.5, 2])]
)
def test_an_inequality_chooses_between_two_equal_answers(constraint, true):
    x = np.geomspace(0.2, 24, 20)
    c = np.random.default_rng(0).normal(15 / 1.4 * (np.exp(-0.1 * x) - np.exp(-1.5 * x)), 0.1)
    model = xm.Model("c = 300*ka/(V*(ka - ke))*(exp(-ke*x) - exp(-ka*x))", parameters="ka ke V")
    assert np.allclose(model.fit({"x": x, "c": c}, constraints=constraint).theta, true, rtol=0.05)


@pytest.mark.parametrize(("noise", "is_even"), [(0.1, True), (8.0, True), (0.5, False)])
def test_a_fast_wave_in_a_long_record(noise, is_even):
    rng = np.random.default_rng(0)
    x = np.arange(20_000.0) if is_even else rng.uniform(0, 20_000, 20_000)
    data = {"x": x, "y": rng.normal(2 * sin(1.3 * x + 0.4), noise)}
    assert_near_truth(xm.Model("y = a*sin(w*x + p)", "a w p").fit(data), {"a": 2, "w": 1.3})


@pytest.mark.parametrize("seed", range(4))
def test_a_narrow_peak_in_a_long_record(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 100, 20_000)
    place = rng.uniform(5, 95)
    data = {"x": x, "y": rng.normal(1 + 3 * exp(-(((x - place) / 0.03) ** 2)), 0.3)}
    fit = xm.Model("y = c + a*exp(-((x - m)/s)**2)", "c a m s").fit(data)
    assert_near_truth(fit, {"c": 1, "a": 3, "m": place})


@pytest.mark.parametrize(("replicates", "times"), [(10, 12), (4, 200)])
def test_replicates_bring_no_alias_of_a_wave(replicates, times):
    x = np.tile(0.1 * np.arange(times), replicates)
    wave = xm.Model("y = a*sin(w*x + p)", parameters="a w p")
    for seed in range(3):
        fit = wave.fit({"x": x, "y": np.random.default_rng(seed).normal(np.sin(7 * x + 1), 0.5)})
        assert fit.params["w"] == pytest.approx(7, abs=0.6)
