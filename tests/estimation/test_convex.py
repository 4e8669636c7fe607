"""The convex solvers against closed forms, general solvers and other libraries."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, signal

import xlsmodel as xm

LINE = xm.Model("y = a + b*x", "a b")
AR = xm.Model("y[t] = a1*y[t-1] + a2*y[t-2]", "a1 a2")
LEVEL = xm.Model("y = level", latent="level")
SIGMA = {"x": 0.2, "y": 0.3}
NOISY_AR = {"sigma": {"y": 0.7}, "equation_sigma": 1.0}
UNITS = [1e-7, 1.0, 1e7]


def points(n=16, seed=0):
    rng, x = np.random.default_rng(seed), np.linspace(0, 5, n)
    return {"x": x + rng.normal(0, 0.2, n), "y": 1 + 0.5 * x + rng.normal(0, 0.3, n)}


def record(n=24, seed=1):
    rng = np.random.default_rng(seed)
    return signal.lfilter([1], [1, -1.2, 0.5], rng.normal(size=n)) + rng.normal(0, 0.7, n)


@np.errstate(over="ignore")
def general(cost, start, inequalities=None, equalities=None):
    """SLSQP's minimum, where inequalities(z) >= 0."""
    kinds = {"ineq": inequalities, "eq": equalities}
    constraints = [{"type": kind, "fun": own} for kind, own in kinds.items() if own]
    options = {"ftol": 1e-13, "maxiter": 2000}
    return optimize.minimize(
        cost, start, method="SLSQP", jac="3-point", constraints=constraints, options=options
    )


def line_errors(z, data):
    x = z[2:]
    return np.r_[(x - data["x"]) / 0.2, (z[0] + z[1] * x - data["y"]) / 0.3]


def ar_errors(z, y):
    s = z[2:]
    return (s - y) / 0.7, s[2:] - z[0] * s[1:-1] - z[1] * s[:-2]


def huber(e, k=1.345):
    return np.where(np.abs(e) < k, e**2, 2 * k * np.abs(e) - k**2).sum()


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("solver", ["acm", xm.ACM(backend="cvxpy"), "cvxpy", "newton"], ids=str)
def test_all_routes_agree_in_any_units(solver, unit):
    data, y = points(), record()
    best = optimize.least_squares(line_errors, np.r_[1, 1, data["x"]], args=(data,), xtol=1e-14)
    scaled = {"x": data["x"] / unit, "y": data["y"] * unit}
    fit = LINE.fit(scaled, {"x": 0.2 / unit, "y": 0.3 * unit}, solver=solver)
    assert_allclose(fit.theta / [unit, unit**2], best.x[:2], rtol=1e-6)

    best = general(lambda z: np.sum(np.hstack(ar_errors(z, y)) ** 2), np.r_[1, 0, y])
    fit = AR.fit({"y": y * unit}, {"y": 0.7 * unit}, unit, criterion="xls", solver=solver)
    assert_allclose(fit.theta, best.x[:2], rtol=2e-6)
    assert_allclose(fit.presumed["y"] / unit, best.x[2:], atol=1e-5)


@pytest.mark.parametrize("solver", [xm.ACM(backend="cvxpy"), xm.Convex()], ids=str)
def test_a_solver_asked_for_is_called_even_without_constraints(solver):
    with pytest.raises(xm.ModelError, match=r"no solver 'CLARABLE'\. Did you mean"):
        LINE.fit(points(), SIGMA, solver=type(solver)(**vars(solver) | {"solver": "CLARABLE"}))


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    ("text", "room"),
    [
        ("a + b <= 1.2*U", lambda z: 1.2 - z[0] - z[1]),
        ("a**2 + b**2 <= U**2", lambda z: 1 - z[0] ** 2 - z[1] ** 2),
        ("hypot(a, 2*b) <= U", lambda z: 1 - np.hypot(z[0], 2 * z[1])),
        ("max(a, 3*b) <= U", lambda z: 1 - z[:2] * [1, 3]),
        ("log(a/U) + log(b/U) >= 0", lambda z: z[0] * z[1] - 1),
        ("a + b*x <= 3*U", None),
        ("0.5 <= x <= 4", lambda z: np.r_[z[2:] - 0.5, 4 - z[2:]]),
        ("y[t] >= y[t-1] + 0.1*U", lambda z: z[1] * np.diff(z[2:]) - 0.1),
        ("y[0] + y[1] >= 3*U", lambda z: 2 * z[0] + z[1] * (z[2] + z[3]) - 3),
    ],
)
def test_constrained_line(text, room, unit):
    data, text = points(), text.replace("U", str(unit))
    scaled, sigma = {"x": data["x"], "y": data["y"] * unit}, {"x": 0.2, "y": 0.3 * unit}
    if room is None:  # linear only where x is exact
        with pytest.raises(xm.ModelError, match="not convex"):
            LINE.fit(scaled, sigma, constraints=text)
        assert_allclose(LINE.fit(scaled, constraints=text).presumed["x"], data["x"])
        a, b = LINE.fit(scaled, constraints=text).theta / unit
        assert a + b * data["x"].max() == pytest.approx(3)
        return
    best = general(lambda z: np.sum(line_errors(z, data) ** 2), np.r_[1, 0.5, data["x"]], room)
    fit = LINE.fit(scaled, sigma, constraints=text)
    assert_allclose(fit.theta / unit, best.x[:2], rtol=1e-5)
    assert_allclose(fit.presumed["x"], best.x[2:], atol=1e-5)
    assert fit.cost == pytest.approx(best.fun, rel=1e-7)
    assert fit.objective(fit.params) == pytest.approx(best.fun, rel=1e-7)
    assert fit.uncertainty.active_constraints()[0].startswith(text)


@pytest.mark.parametrize("solver", ["auto", "acm", "cvxpy", xm.Convex(solver="OSQP")], ids=str)
def test_bounds_and_huber_on_a_recursion(solver):
    y = record()
    y[[7, 15]] += [9, -8]

    def cost(z):
        measured, driving = ar_errors(z, y)
        return huber(measured) + driving @ driving

    best = general(cost, np.r_[0.5, 0, y], lambda z: 0.7 - z[0])
    options = {"loss": xm.Huber(), "constraints": "a1 <= 0.7", "criterion": "xls"}
    fit = AR.fit({"y": y}, **NOISY_AR, **options, solver=solver)
    assert_allclose(fit.theta, best.x[:2], atol=1e-5)
    assert fit.cost == pytest.approx(best.fun)
    assert fit.params["a1"] == 0.7 and fit.uncertainty.active_constraints() == ["a1 <= 0.7"]
    assert np.isnan(fit.stderr["a1"]) and fit.stderr["a2"] > 0
    assert (fit.solver == "newton") == (solver == "auto")


@pytest.mark.parametrize("unit", UNITS)
def test_l1_on_a_recursion(unit):
    y, n = record(), 24
    fit = AR.fit({"y": y * unit}, {"y": 0.7 * unit}, unit, loss=xm.L1(), criterion="xls")

    def room(z):
        measured = ar_errors(z[:-n], y)[0]
        return np.r_[z[-n:] - measured, z[-n:] + measured]

    start = np.r_[1.2, -0.5, y, np.ones(n)]
    best = general(lambda z: z[-n:].sum() + np.sum(ar_errors(z[:-n], y)[1] ** 2), start, room)
    assert_allclose(fit.theta, best.x[:2], atol=1e-5)
    assert fit.cost == pytest.approx(best.fun)


@pytest.mark.parametrize("unit", UNITS)
def test_l1_regression_with_a_gap(unit):
    from sklearn.linear_model import QuantileRegressor

    data = points(40)
    data["y"][[3, 9]] = [np.nan, 50]
    kept = ~np.isnan(data["y"])
    peer = QuantileRegressor(alpha=0).fit(data["x"][kept, None], data["y"][kept])
    fit = LINE.fit({"x": data["x"], "y": data["y"] * unit}, equation_loss=xm.L1())
    assert_allclose(fit.theta / unit, [peer.intercept_, *peer.coef_], rtol=1e-7)
    assert fit.presumed["y"][3] / unit == pytest.approx(peer.predict([[data["x"][3]]])[0])
    assert 0.2 < fit.equation_sigma[0] / unit < 0.5
    assert np.isnan(fit.cov).all() and "L1" in fit.uncertainty.withheld()


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("rows", [60, 12])
def test_lasso(rows, unit):
    from sklearn.linear_model import Lasso

    rng = np.random.default_rng(2)
    X = rng.normal(size=(rows, 20))
    y = X[:, :3] @ [3, -2, 1] + rng.normal(0, 0.3, rows)
    peer = Lasso(4 / (2 * rows), fit_intercept=False, tol=1e-14, max_iter=10**6).fit(X, y).coef_
    model = xm.Model("y = " + " + ".join(f"b[{k}]*x{k}" for k in range(20)), "b")
    data = {f"x{k}": X[:, k] for k in range(20)} | {"y": y * unit}
    text = f"{4 * unit}*sum(abs(b[k]) for k in range(20))"
    for penalty in (text, lambda v: 4 * unit * cp.norm1(v["b"])):
        fit = model.fit(data, penalty=penalty)
        assert_allclose(fit.theta / unit, peer, atol=1e-7)
        assert list(fit.theta == 0) == list(peer == 0)
        assert fit.cost / unit**2 == pytest.approx(
            np.sum((y - X @ peer) ** 2) + 4 * abs(peer).sum()
        )
        assert fit.dof == rows - np.count_nonzero(peer)
        assert np.isnan(list(fit.stderr.values())).all()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(-3, 3), st.floats(-7, 7))
def test_ridge_has_its_closed_form(seed, strength, exponent):
    data, unit = points(seed=seed), 10**exponent
    X = np.c_[np.ones(16), data["x"]]
    expected = np.linalg.solve(X.T @ X + 10**strength * np.eye(2), X.T @ data["y"])
    fit = LINE.fit(data | {"y": data["y"] * unit}, penalty=f"{10**strength}*(a**2 + b**2)")
    assert_allclose(fit.theta / unit, expected, atol=1e-7)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(-7, 7), st.booleans())
def test_monotone_smoothing_is_isotonic_regression(seed, exponent, has_sigma):
    records, unit = [points(n, seed)["y"] for n in (30, 20)], 10**exponent
    sigma = {"y": 0.3 * unit} if has_sigma else None
    fit = LEVEL.fit([{"y": y * unit} for y in records], sigma, constraints="level[t] >= level[t-1]")
    for y, level in zip(records, fit.presumed["level"], strict=True):
        assert_allclose(level / unit, optimize.isotonic_regression(y).x, atol=1e-6)


@pytest.mark.parametrize("unit", UNITS)
def test_total_variation_against_its_dual(unit):
    y = np.repeat([0.0, 2, 1], 10) + np.random.default_rng(0).normal(0, 0.3, 30)
    D = np.diff(np.eye(30), axis=0)
    expected = y - D.T @ optimize.lsq_linear(D.T, y, (-1, 1), method="bvls").x
    fit = LEVEL.fit({"y": y * unit}, penalty=f"{2 * unit}*abs(level[t] - level[t-1])")
    assert_allclose(fit.presumed["level"] / unit, expected, atol=1e-6)
    assert np.isnan(fit.presumed_stderr["level"]).all()


def test_nonlinear_model_with_limits_on_true_values():
    data = points()
    data["y"] = 3 * np.exp(-0.8 * np.linspace(0, 5, 16)) + 0.3 * (data["y"] - 1 - 0.5 * data["x"])

    def cost(z):
        curve = z[0] * np.exp(-z[1] * z[2:])
        return np.sum(((z[2:] - data["x"]) / 0.2) ** 2 + ((curve - data["y"]) / 0.1) ** 2)

    best = general(cost, np.r_[3, 1, data["x"]], lambda z: np.r_[z[2:] - 0.3, 4.5 - z[0] - z[1]])
    limits = ["x >= 0.3", "a + k <= 4.5"]
    fit = xm.Model("y = a*exp(-k*x)", "a k").fit(data, {"x": 0.2, "y": 0.1}, constraints=limits)
    assert_allclose(fit.theta, best.x[:2], rtol=1e-5)


@pytest.mark.parametrize("criterion", ["ml", "debiased"])
@pytest.mark.parametrize("sigma", [0.7, xm.ESTIMATE])
def test_an_equality_is_a_substitution(criterion, sigma):
    data, options = {"y": record(300)}, {"sigma": {"y": sigma}, "equation_sigma": 1.0}
    short = xm.Model("y[t] = a1*y[t-1] + (0.6 - a1)*y[t-2]", "a1")
    expected = short.fit(data, **options, criterion=criterion)
    fit = AR.fit(data, **options, criterion=criterion, constraints="a1 + a2 == 0.6")
    assert fit.params["a1"] == pytest.approx(
        expected.params["a1"], rel=2e-3 if sigma != 0.7 else 1e-5
    )
    assert_allclose(list(fit.stderr.values()), expected.stderr["a1"], rtol=1e-2)
    assert fit.dof == expected.dof and fit.uncertainty.withheld() is None


def test_slack_limits_on_true_values_change_nothing():
    data = {"y": record(100)}
    free, fit = (
        AR.fit(data, **NOISY_AR, constraints=c, start={"a1 a2": 0.1}) for c in (None, "y <= 99")
    )
    assert_allclose(fit.theta, free.theta, atol=1e-5)
    assert_allclose(fit.cov, free.cov, rtol=1e-3)
    assert_allclose(fit.presumed_stderr["y"], free.presumed_stderr["y"], rtol=1e-3)


def test_a_constraint_scales_a_homogeneous_model():
    data = points()
    fit = xm.Model("a*x + b*y + c = 0", "a b c").fit(data, SIGMA, constraints="a + b == 1")
    expected = xm.Model("a*x + (1 - a)*y + c = 0", "a c").fit(data, SIGMA, start={"a c": -1})
    assert_allclose(fit.theta[[0, 2]], expected.theta, rtol=1e-6)
    assert_allclose(fit.cov[::2, ::2], expected.cov, rtol=1e-4)


def test_a_constraint_separates_what_the_data_cannot():
    model, data = xm.Model("y = a + c + b*x", "a b c"), points()
    fit, plain = model.fit(data, constraints="a == 2*c"), LINE.fit(data)
    assert fit.stderr["c"] == pytest.approx(plain.stderr["a"] / 3)
    for options in ({"constraints": "a + c == 2*b"}, {"penalty": "b**2"}):
        with pytest.raises(xm.IdentifiabilityError, match="a and c cannot be told apart"):
            model.fit(data, **options)


def test_a_complex_gain_of_limited_size():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 30)) + 1j * rng.normal(size=(2, 30))
    y = (1 + 2j) * x + 0.1 * noise
    model, free = xm.Model("y = g*x", "g"), np.vdot(x, y) / np.vdot(x, x)
    fit = model.fit({"x": x, "y": y}, constraints="abs(g) <= 2")
    assert fit.params["g"] == pytest.approx(2 * free / abs(free))
    with pytest.raises(xm.ModelError, match="is complex"):
        model.fit({"x": x, "y": y}, constraints="g <= 2")


def test_a_batch_is_its_members():
    tables = [points(seed=seed) for seed in range(3)]
    for options in ({"constraints": "a + b <= 1.5"}, {"constraints": "x <= 4.9"}):
        many = LINE.fit_many(tables, SIGMA, **options)
        singly = [LINE.fit(table, SIGMA, **options) for table in tables]
        assert_allclose(many.params["b"], [fit.params["b"] for fit in singly], rtol=1e-6)
        assert_allclose(many.stderr["b"], [fit.stderr["b"] for fit in singly], rtol=1e-4)
    assert pickle.loads(pickle.dumps(singly[0])).params == singly[0].params


@pytest.mark.parametrize("solver", ["newton", "cvxpy", "acm"])
def test_huber_with_an_estimated_level(solver):
    import statsmodels.api as sm

    data = points(60)
    data["y"][::12] += 4
    scale = sm.robust.scale.HuberScale(d=1.345, tol=1e-12, maxiter=500)
    peer = sm.RLM(data["y"], sm.add_constant(data["x"])).fit(
        scale_est=scale, tol=1e-13, maxiter=500
    )
    fit = LINE.fit(data, equation_loss=xm.Huber(), solver=solver)
    assert_allclose(fit.theta, peer.params, rtol=1e-4)
    assert fit.equation_sigma[0] == pytest.approx(peer.scale, rel=1e-4)


def test_robust_errors_cover():
    rng, x = np.random.default_rng(0), np.tile(np.linspace(0, 5, 50), (600, 1))
    y = 1 + 0.5 * x + rng.normal(size=x.shape) * np.where(rng.random(x.shape) < 0.1, 3, 0.3)
    fits = LINE.fit_many({"x": x, "y": y}, equation_loss=xm.Huber())
    assert 0.93 < np.mean(abs(fits.params["b"] - 0.5) < 2.011 * fits.stderr["b"]) < 0.97


@pytest.mark.parametrize(
    ("options", "term"),
    [
        ({"constraints": "a*b + a <= 1"}, "a*b"),
        ({"constraints": "a + b**2 >= 1"}, "b**2"),
        ({"constraints": "a + abs(b) == 1"}, "abs(b)"),
        ({"constraints": "a**3 + b <= 1"}, "a**3"),
        ({"penalty": "a**2 + sin(b)"}, "sin(b)"),
        ({"penalty": "a**2 - abs(y[t] - y[t-1])"}, "abs(y[t] - y[t-1])"),
    ],
)
def test_a_term_that_is_not_convex_is_marked(options, term):
    with pytest.raises(xm.ModelError, match="not convex") as caught:
        LINE.fit(points(), SIGMA, **options)
    assert caught.value.term == term


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"constraints": ["a + b <= 1", "a - b <= 7", "a <= 9", "a >= 1", "b >= 1"]},
            xm.InfeasibleError,
            r"satisfies a >= 1, b >= 1 and a \+ b <= 1\.",
        ),
        ({"constraints": ["y >= 1", "a <= 9", "y <= 0"]}, xm.InfeasibleError, "y >= 1 and y <= 0"),
        ({"constraints": "x >= 1", "sigma": {"y": 1}}, xm.InfeasibleError, "exact data"),
        ({"constraints": "a + b <= 1", "fixed": {"a b": 1}}, xm.InfeasibleError, "fixed values"),
        ({"constraints": "y[99] <= 1"}, xm.DataError, "beyond the end"),
        ({"constraints": lambda v: [v["c"] >= 0]}, xm.ModelError, "'c' is not in the model"),
        ({"constraints": lambda v: [True]}, xm.ModelError, "must be a cvxpy constraint"),
        ({"constraints": lambda v: [v["a"] ** 2 >= 1]}, xm.ModelError, "not convex"),
        ({"constraints": lambda v: [v["a"] >= cp.Variable()]}, xm.ModelError, "of its own"),
        ({"penalty": lambda v: -cp.abs(v["a"])}, xm.ModelError, "not convex"),
        ({"penalty": "-99*a", "equation_loss": xm.L1(), "sigma": None}, xm.ModelError, "limit"),
        ({"penalty": "hypot(a, b)", "solver": xm.Convex(solver="OSQP")}, xm.ModelError, "cannot"),
        ({"constraints": "x <= 3", "solver": xm.Convex(1)}, xm.ConvergenceError, "iterations"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        LINE.fit(points(), **{"sigma": SIGMA} | options)


def test_an_inaccurate_solve_is_no_result(monkeypatch):
    from xlsmodel.estimation.solvers.convex import subproblem

    monkeypatch.setitem(subproblem._OPTIONS, "CLARABEL", {"max_iter": 2})
    with pytest.raises(xm.ConvergenceError, match="no accurate answer"):
        LINE.fit(points(), SIGMA, constraints="x <= 3")
    assert not LINE.fit(points(), SIGMA, constraints="x <= 3", strict=False).converged


def test_half_steps_are_the_two_least_squares_problems():
    y = record()
    fit = AR.fit({"y": y}, **NOISY_AR, criterion="xls")
    step = fit.x_step({"a1": 0.9, "a2": -0.2})
    step.problem.solve("CLARABEL")
    T = np.eye(24)[2:] - 0.9 * np.eye(24)[1:-1] + 0.2 * np.eye(24)[:-2]
    smoothed = np.linalg.solve(np.eye(24) + 0.49 * T.T @ T, y)
    assert_allclose(step.symbols["y"].value, smoothed, atol=1e-7)
    assert step.problem.value / step.weight == pytest.approx(fit.objective({"a1": 0.9, "a2": -0.2}))

    step = fit.theta_step({"y": smoothed})
    step.problem.solve("CLARABEL")
    theta = np.linalg.lstsq(np.c_[smoothed[1:-1], smoothed[:-2]], smoothed[2:])[0]
    assert_allclose([step.symbols["a1"].value, step.symbols["a2"].value], theta, atol=1e-7)
    cp.Problem(step.problem.objective, [*step.problem.constraints, step.symbols["a2"] == 0]).solve()
    assert step.symbols["a1"].value == pytest.approx(
        smoothed[1:-1] @ smoothed[2:] / np.sum(smoothed[1:-1] ** 2), rel=1e-4
    )


def test_far_is_not_infeasible_and_narrow_is():
    data = points()
    X = np.c_[np.ones(16), data["x"]]
    toward = np.linalg.solve(X.T @ X, [1, 1])
    fit = LINE.fit(data, constraints="a + b >= 1e10")
    assert_allclose(fit.theta, 1e10 * toward / toward.sum(), rtol=1e-6)
    with pytest.raises(xm.InfeasibleError):
        LINE.fit(data, constraints=["a + b >= 1.0001", "a + b <= 1"])


def test_acm_with_weights_that_tie_equations_to_measurements():
    data, rng = points(6), np.random.default_rng(0)
    root = np.eye(18) + 0.1 * rng.normal(size=(18, 18))

    def errors(z):
        x, y = z[2:8], z[8:]
        return root @ np.r_[y - z[0] - z[1] * x, data["x"] - x, data["y"] - y]

    best = optimize.least_squares(errors, np.r_[1, 1, data["x"], data["y"]], xtol=1e-14, ftol=1e-14)
    fit = LINE.fit(data, weights=xm.Weights(joint=root.T @ root), solver=xm.ACM(backend="cvxpy"))
    assert_allclose(fit.theta, best.x[:2], rtol=1e-5)


@pytest.mark.slow
def test_robust_errors_of_a_recursion_match_the_scatter():
    y = np.array([record(300, seed) for seed in range(300)])
    fits = AR.fit_many({"y": y}, **NOISY_AR, loss=xm.Huber(), criterion="xls", progress=False)
    assert fits.stderr["a1"].mean() == pytest.approx(fits.params["a1"].std(), rel=0.15)


def test_exact_equations_beyond_the_reach_of_cvxpy_give_no_answer():
    x = np.linspace(0, 1, 20_000)
    y = 1 + x - x**2 + 0.1 * np.random.default_rng(0).normal(size=len(x))
    parabola = xm.Model("y[t] - 3*y[t-1] + 3*y[t-2] - y[t-3] = 0")
    with pytest.raises(xm.ConvergenceError, match="ill-conditioned"):
        parabola.fit({"y": y}, {"y": 0.1}, constraints="y >= 0")
