"""Other features on differential equations give what they give on the closed form."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import signal
from scipy.special import lambertw

import xlsmodel as xm

T = np.linspace(0, 6, 40)
DECAY = xm.Model("x' = -k*x; x(0) = a", "a k")
CLOSED = xm.Model("x = a*exp(-k*t)", "a k")


def decays(seed=0, t=T):
    return {"t": t, "x": np.random.default_rng(seed).normal(50 * np.exp(-0.5 * t), 0.6)}


def assert_same(fit, closed, errors=0.01):
    for name, value in fit.params.items():
        assert value == approx(closed.params[name], abs=0.02 * closed.stderr[name] + 1e-9), name
        assert fit.stderr[name] == approx(closed.stderr[name], errors, 1e-9, nan_ok=True), name


def with_outliers():
    return decays() | {"x": decays()["x"] + 8 * (np.arange(40) % 13 == 5)}


def counted():
    return {"t": T, "x": np.random.default_rng(0).poisson(50 * np.exp(-0.5 * T))}


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (decays, {}),
        (decays, {"sigma": {"x": 0.3 + 0.1 * T}}),
        (decays, {"sigma": {"x": xm.Relative(0.1)}}),
        (decays, {"sigma": {"x": xm.Relative(xm.ESTIMATE)}}),
        (decays, {"covariance": {"x": 0.36 * 0.5 ** abs(T - T[:, None])}}),
        (decays, {"sigma": {"x": 0.6}, "prior": {"k": (0.45, 0.005)}}),
        (decays, {"constraints": "k <= 0.48"}),
        (decays, {"constraints": "a = 101*k"}),
        (decays, {"fixed": {"a": 50}}),
        (lambda: decays(t=T[::4].repeat(3)), {}),
        (lambda: decays(t=T + 2), {}),
        (with_outliers, {"sigma": {"x": 0.6}, "loss": xm.Huber()}),
        (with_outliers, {"sigma": {"x": 0.6}, "loss": xm.StudentT(4)}),
        (counted, {"sigma": {"x": xm.Poisson()}}),
    ],
)
def test_errors_and_restrictions(table, options):
    assert_same(DECAY.fit(table(), **options), CLOSED.fit(table(), **options))


def test_uncertainty_in_every_form():
    fit, closed = DECAY.fit(decays()), CLOSED.fit(decays(), {"x": xm.ESTIMATE})
    assert fit.conf_int(method="profile")["k"] == approx(
        closed.conf_int(method="profile")["k"], abs=1e-4
    )
    assert fit.covariance("robust") == approx(closed.covariance("robust"), rel=0.01)
    assert fit.derived("log(2)/k").stderr == approx(closed.derived("log(2)/k").stderr, rel=0.01)
    assert fit.presumed_stderr["x"] == approx(closed.presumed_stderr["x"], rel=0.01)
    assert fit.conf_int(method="bootstrap", runs=100, rng=0, n_jobs=1)["k"] == approx(
        closed.conf_int()["k"], abs=closed.stderr["k"]
    )
    assert (fit.dof, fit.aic) == approx((closed.dof, closed.aic), abs=0.02)
    assert pickle.loads(pickle.dumps(fit)).predict({"t": [9]})["x"].value == approx(
        closed.predict({"t": [9]})["x"].value, rel=1e-3
    )


def subjects(count=8, seed=0):
    rng = np.random.default_rng(seed)
    g, t = np.repeat([f"s{k}" for k in range(count)], 8), rng.uniform(0, 6, 8 * count)
    rates = 0.5 * np.exp(rng.normal(0, 0.3, count)).repeat(8)
    return pd.DataFrame({"g": g, "t": t, "x": rng.normal(50 * np.exp(-rates * t), 0.6)})


def test_own_and_shared_parameters():
    fit = xm.Model("x' = -k[g]*x; x(0) = a", "a k").fit(subjects(), by="g")
    assert_same(fit, xm.Model("x = a*exp(-k[g]*t)", "a k").fit(subjects()))


@pytest.mark.slow
def test_a_random_effect():
    table = subjects()
    fit = xm.Model("x' = -k*exp(u[g])*x; x(0) = a", "a k", noise="u").fit(table, by="g")
    closed = xm.Model("x = a*exp(-k*exp(u[g])*t)", "a k", noise="u").fit(table)
    assert_same(fit, closed)
    assert (fit.loglike, fit.sigma["u"]) == approx((closed.loglike, closed.sigma["u"]), abs=0.01)


def test_each_record_has_its_own_unknown_first_state():
    table = subjects()
    fit = xm.Model("x' = -k*x", "k").fit(table, by="g")
    assert_same(fit, xm.Model("x = a[g]*exp(-k*t)", "a k").fit(table))


def test_many_fits_and_their_comparison():
    tables = [decays(seed) for seed in range(3)]
    fits, closed = DECAY.fit_many(tables), CLOSED.fit_many(tables)
    assert fits.params["k"] == approx(closed.params["k"], abs=1e-4)
    assert fits.stderr["k"] == approx(closed.stderr["k"], rel=0.01)
    assert fits[2].params["k"] == fits.params["k"][2]


def test_a_study_and_its_bound():
    design = {"a": 50, "k": 0.5}, {"t": T}, {"x": 0.6}
    bound = CLOSED.cramer_rao(*design).stderr["k"]
    assert DECAY.cramer_rao(*design).stderr["k"] == approx(bound, rel=1e-3)
    study = xm.monte_carlo(DECAY, *design[:2], sigma=design[2], runs=20, rng=0, n_jobs=1)
    (errors,) = study.mse.values()
    assert errors["k"] ** 0.5 == approx(bound, rel=0.45)


def test_an_algebraic_equation_that_no_formula_solves():
    """Michaelis and Menten's elimination, whose solution is Lambert's function."""
    rng = np.random.default_rng(0)
    table = {"t": T, "x": rng.normal(2 * lambertw(5 * np.exp((10 - 3 * T) / 2)).real, 0.1)}
    fit = xm.Model("x' = -v; v*(K + x) = V*x; x(0) = a", "a V K", latent="v").fit(table)
    closed = xm.Model("x = K*lambertw(a/K*exp((a - V*t)/K))", "a V K")
    assert_same(fit, closed.fit(table, start={"a": 10, "V": 3, "K": 2}))


@pytest.mark.parametrize("hold", [None, "u"])
def test_an_input_between_its_samples(hold):
    rng, t = np.random.default_rng(0), 0.5 * np.arange(60)
    u = rng.normal(size=60)
    x = signal.lsim(([3.0], [2.0, 1.0]), u, t, interp=not hold)[1]
    fit = xm.Model("tau*x' + x = K*u", "tau K").fit(
        {"t": t, "u": u, "x": x}, {"x": 1e-3}, hold=hold
    )
    assert fit.theta == approx([2, 3], abs=0.01 * fit.stderr["tau"])
    assert fit.poles == approx([-0.5], abs=1e-5)
    assert signal.lsim(fit.system(), u, t, interp=not hold)[1] == approx(x, abs=1e-4)


def test_a_noisy_input_leaves_no_bias():
    rng, t = np.random.default_rng(0), 0.5 * np.arange(3000)
    u = signal.lfilter([1], [1, -0.6], rng.normal(size=len(t)))
    x = signal.lsim(([3.0], [2.0, 1.0]), u, t)[1]
    table = {"t": t, "u": rng.normal(u, 0.6), "x": rng.normal(x, 0.3)}
    fit = xm.Model("tau*x' + x = K*u", "tau K").fit(table, {"u": 0.6, "x": 0.3})
    assert (fit.theta - [2, 3]) / [*fit.stderr.values()] == approx(0, abs=2.5)


@pytest.mark.parametrize(
    ("drive", "sigma", "options"),
    [
        ("x**2", {"x": 0.5, "y": 0.05}, {}),
        ("x", {"y": 0.3}, {"equation_sigma": 0.5, "loss": xm.Huber(1.0)}),
    ],
)
@pytest.mark.slow
def test_a_bias_of_xls_is_removed(drive, sigma, options):
    model, true = xm.Model(f"y' = a + b*{drive} - c*y; y(0) = 1", "a b c"), [1, 0.8, 0.7]
    table = {"t": 0.5 * np.arange(300), "x": np.random.default_rng(0).normal(size=300)}
    data = model.simulate(true, table, sigma, options.get("equation_sigma"), rng=1).data
    plain, fit = (model.fit(data, sigma, criterion=c, **options) for c in ("xls", "auto"))
    errors = np.array([*fit.stderr.values()])
    assert (abs(fit.theta - true) / errors).max() < 2 < (abs(plain.theta - true) / errors).max()


def test_variables_that_are_read_at_different_times():
    rng, is_even = np.random.default_rng(0), np.arange(40) % 2 == 0
    a = rng.normal(np.exp(-0.8 * T), 0.02)
    b = rng.normal(0.8 / (0.3 - 0.8) * (np.exp(-0.8 * T) - np.exp(-0.3 * T)), 0.05)
    table = {"t": T, "A": np.where(is_even, a, np.nan), "B": np.where(is_even, np.nan, b)}
    fit = xm.Model("A' = -p*A; B' = p*A - q*B; A(0) = 1; B(0) = 0", "p q").fit(table)
    closed = xm.Model("A = exp(-p*t); B = p/(q - p)*(exp(-p*t) - exp(-q*t))", "p q")
    assert_same(fit, closed.fit(table, {"A": xm.ESTIMATE, "B": xm.ESTIMATE}), 0.03)


def test_an_infusion_that_stops_between_readings():
    x = 4 * (1 - np.exp(-0.5 * np.minimum(T, 2.22))) * np.exp(-0.5 * np.maximum(T - 2.22, 0))
    table = {"t": T, "x": np.random.default_rng(0).normal(x, 0.02), "stop": 2.22}
    text = "x = r/k*(1 - exp(-k*min(t, stop)))*exp(-k*max(t - stop, 0))"
    fit = xm.Model("x' = where(t < stop, r, 0) - k*x; x(0) = 0", "r k").fit(table)
    assert_same(fit, xm.Model(text, "r k").fit(table))
    fit = xm.Model("x' = r*expit((stop - t)/0.01) - k*x; x(0) = 0", "r k stop")
    del table["stop"]
    assert_same(fit.fit(table), xm.Model(text, "r k stop").fit(table))


def test_dates_and_an_index_are_clocks():
    frame = pd.DataFrame(decays())
    dates = pd.Timestamp("2020-02-28") + pd.to_timedelta(T, "D")
    closed, dated = CLOSED.fit(frame), DECAY.fit(frame.assign(t=dates))
    assert 86400 * dated.params["k"] == approx(closed.params["k"], abs=1e-4)
    assert dated.predict({"t": dates[[3]]})["x"].value == approx(dated.presumed["x"][3])
    assert_same(DECAY.fit(frame.set_index("t").rename_axis("hours")), closed)


def test_a_vector_of_states():
    rng = np.random.default_rng(0)
    A = np.array([[-0.2, 1.0], [-2.0, -0.4]])
    x = signal.lsim((A, np.zeros((2, 1)), np.eye(2), np.zeros((2, 1))), 0 * T, T, [1, 0])[2]
    table = {"t": T, "x": rng.normal(x, 1e-3)}
    fit = xm.Model("x' = A @ x", "A", shapes={"x": 2, "A": (2, 2)}).fit(table)
    assert fit.params["A"] == approx(A, abs=0.01)


def test_a_function_of_the_user():
    own = xm.Model("x' = -rate(k, x); x(0) = a", "a k", functions={"rate": np.multiply})
    assert_same(own.fit(decays()), CLOSED.fit(decays()))


def test_a_noise_term_on_a_sensor():
    fit = xm.Model("s' = -k*s; s(0) = a; x = s*exp(e)", "a k", latent="s", noise="e").fit(decays())
    assert_same(fit, xm.Model("x = a*exp(-k*t)*exp(e)", "a k", noise="e").fit(decays()), 0.04)


def test_readings_with_an_unknown_correlation():
    shared, own = np.random.default_rng(0).normal(0, 0.02, (2, len(T)))
    table = {"t": T, "A": np.exp(-T) + shared, "B": 1 - np.exp(-T) + shared + own}
    model = xm.Model("A' = -k*A; B' = k*A; A(0) = 1; B(0) = 0", "k")
    fit = model.fit(table, correlation=xm.ESTIMATE)
    closed = xm.Model("A = exp(-k*t); B = 1 - exp(-k*t)", "k").fit(table, correlation=xm.ESTIMATE)
    assert_same(fit, closed, 0.03)
    assert fit.correlation["A", "B"] == approx(closed.correlation[0, 1], abs=0.01)
